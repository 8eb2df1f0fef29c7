//! The agent's connection to the launcher.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, OwnedFd};

use rustix::event::{PollFd, PollFlags, poll};

use super::write_buffer::WriteBuffer;
use crate::bootstrap::frame::{self, Decoder, LENGTH_MAX};
use crate::tools::messages::{self, Order, Report};

/// With this much unsent, the ranks' output is left in their pipes, which holds them back.
const BACKLOG_MAX: usize = 1 << 20;

pub struct Uplink {
    input: File,
    output: File,
    decoder: Decoder,
    unsent: WriteBuffer,
}

impl Uplink {
    pub fn over_standard_streams() -> io::Result<Self> {
        let (input, output) = (io::stdin(), io::stdout());
        Self::over(input.as_fd().try_clone_to_owned()?, output.as_fd().try_clone_to_owned()?)
    }

    pub fn over_socket(socket: OwnedFd) -> io::Result<Self> {
        Self::over(socket.try_clone()?, socket)
    }

    fn over(input: OwnedFd, output: OwnedFd) -> io::Result<Self> {
        rustix::io::ioctl_fionbio(&input, true)?;
        rustix::io::ioctl_fionbio(&output, true)?;
        let mut unsent = WriteBuffer::default();
        unsent.push(format!("\n{}", messages::greeting()).into_bytes());
        Ok(Self { input: input.into(), output: output.into(), decoder: Decoder::default(), unsent })
    }

    pub fn send(&mut self, report: &Report) {
        self.unsent.push(frame::encode(report));
    }

    pub fn is_congested(&self) -> bool {
        self.unsent.len() > BACKLOG_MAX
    }

    pub fn flush(&mut self) -> io::Result<()> {
        self.unsent.flush(&self.output)
    }

    /// What to wait for before the next `receive` and `flush`.
    pub fn watched(&self) -> impl Iterator<Item = PollFd<'_>> {
        let writable = (!self.unsent.is_empty()).then(|| PollFd::new(&self.output, PollFlags::OUT));
        [PollFd::new(&self.input, PollFlags::IN)].into_iter().chain(writable)
    }

    /// The next order if one has arrived, or an error if the launcher has gone.
    pub fn receive(&mut self) -> io::Result<Option<Order>> {
        let mut buffer = [0; 16 << 10];
        loop {
            if let Some(order) = self.decoder.next(LENGTH_MAX)? {
                return Ok(Some(order));
            }
            match self.input.read(&mut buffer) {
                Ok(0) => return Err(io::ErrorKind::UnexpectedEof.into()),
                Ok(length) => self.decoder.push(&buffer[..length]),
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Ok(None),
                Err(error) => return Err(error),
            }
        }
    }

    /// Waits for the next order.
    pub fn await_order(&mut self) -> io::Result<Order> {
        loop {
            self.flush()?;
            if let Some(order) = self.receive()? {
                return Ok(order);
            }
            self.wait()?;
        }
    }

    /// Sends all that is left, unless the launcher goes.
    pub fn close(mut self) -> io::Result<()> {
        self.send(&Report::Done);
        self.flush()?;
        while !self.unsent.is_empty() {
            self.wait()?;
            while self.receive()?.is_some() {}
            self.flush()?;
        }
        Ok(())
    }

    fn wait(&self) -> io::Result<()> {
        let mut watched: Vec<_> = self.watched().collect();
        rustix::io::retry_on_intr(|| poll(&mut watched, None))?;
        Ok(())
    }
}
