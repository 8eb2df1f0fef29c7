//! The standard streams of ranks, where they pass through the launcher.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsRawFd, OwnedFd};
use std::time::{Duration, Instant};

use super::uplink::Uplink;
use super::write_buffer::WriteBuffer;
use crate::Rank;
use crate::bootstrap::frame::Blob;
use crate::tools::messages::{Plan, Report, Stream};

/// A longer line is passed on in pieces.
const LINE_MAX: usize = 1 << 20;
/// After this, an unfinished line of rank 0 is taken for a prompt and passed on.
const PROMPT_DELAY: Duration = Duration::from_secs(1);

fn non_blocking(pipe: impl Into<OwnedFd>) -> io::Result<File> {
    let pipe = pipe.into();
    rustix::io::ioctl_fionbio(&pipe, true)?;
    Ok(pipe.into())
}

/// What a rank gets as stdin, stdout and stderr, where that is not what the agent has.
pub struct RankStreams([Option<OwnedFd>; 3]);

impl RankStreams {
    /// Leaves the agent's ends of any pipes in `input` and `outputs`.
    pub fn open(
        plan: &Plan,
        rank: Rank,
        input: &mut Option<InputPipe>,
        outputs: &mut Vec<OutputPipe>,
    ) -> io::Result<Self> {
        let (mut stdin, mut stdout, mut stderr) = (None, None, None);
        if rank != 0 {
            stdin = Some(File::open("/dev/null")?.into());
        } else if plan.relay_input {
            let (theirs, ours) = io::pipe()?;
            (stdin, *input) = (Some(theirs.into()), Some(InputPipe::new(ours)?));
        }
        if plan.relay_output && !(plan.debug && rank == 0) {
            let mut pipe = |stream| {
                let (ours, theirs) = io::pipe()?;
                outputs.push(OutputPipe::new(rank, stream, ours)?);
                io::Result::Ok(OwnedFd::from(theirs))
            };
            let out = stdout.insert(pipe(Stream::Out)?);
            stderr = Some(if plan.merge_output { out.try_clone()? } else { pipe(Stream::Error)? });
        }
        Ok(Self([stdin, stdout, stderr]))
    }

    /// For the rank's process, before it runs its program. It makes only system calls.
    pub fn install(&self) -> io::Result<()> {
        for (stream, number) in self.0.iter().zip(0..) {
            // SAFETY: the stream is open, and nothing here owns the standard one that it replaces.
            if stream.as_ref().is_some_and(|it| unsafe { libc::dup2(it.as_raw_fd(), number) } < 0) {
                return Err(io::Error::last_os_error());
            }
        }
        Ok(())
    }
}

pub struct OutputPipe {
    pub rank: Rank,
    stream: Stream,
    /// `None` once it has ended.
    pub pipe: Option<File>,
    unfinished: Vec<u8>,
    pub prompt_at: Option<Instant>,
}

impl OutputPipe {
    fn new(rank: Rank, stream: Stream, pipe: impl Into<OwnedFd>) -> io::Result<Self> {
        let pipe = Some(non_blocking(pipe)?);
        Ok(Self { rank, stream, pipe, unfinished: Vec::new(), prompt_at: None })
    }

    /// Passes on the whole lines that one read completes, and says how much it read.
    pub fn relay(&mut self, uplink: &mut Uplink) -> usize {
        let mut buffer = [0; 64 << 10];
        let length = match self.pipe.as_ref().map(|mut pipe| pipe.read(&mut buffer)) {
            Some(Err(error)) if error.kind() == io::ErrorKind::WouldBlock => return 0,
            Some(Ok(length @ 1..)) => length,
            _ => {
                self.pipe = None;
                self.flush(uplink);
                return 0;
            }
        };
        let whole = buffer[..length].iter().rposition(|byte| *byte == b'\n').map_or(0, |at| at + 1);
        self.unfinished.extend_from_slice(&buffer[..whole]);
        if whole > 0 || self.unfinished.len() >= LINE_MAX {
            self.flush(uplink);
        }
        self.unfinished.extend_from_slice(&buffer[whole..length]);
        if self.rank == 0 && !self.unfinished.is_empty() {
            self.prompt_at.get_or_insert_with(|| Instant::now() + PROMPT_DELAY);
        }
        length
    }

    /// Passes on what the pipe holds now, however fast a process goes on writing.
    pub fn drain(&mut self, uplink: &mut Uplink) {
        let held = self.pipe.as_ref().and_then(|pipe| rustix::io::ioctl_fionread(pipe).ok());
        let mut left = held.unwrap_or(0) as usize;
        while left > 0
            && let length @ 1.. = self.relay(uplink)
        {
            left = left.saturating_sub(length);
        }
        self.flush(uplink);
    }

    pub fn flush(&mut self, uplink: &mut Uplink) {
        self.prompt_at = None;
        if !self.unfinished.is_empty() {
            let bytes = Blob(std::mem::take(&mut self.unfinished));
            uplink.send(&Report::Output { rank: self.rank, stream: self.stream, bytes });
        }
    }
}

/// Rank 0's stdin. The launcher sends one piece at a time.
pub struct InputPipe {
    pub pipe: File,
    pub unsent: WriteBuffer,
}

impl InputPipe {
    fn new(pipe: impl Into<OwnedFd>) -> io::Result<Self> {
        Ok(Self { pipe: non_blocking(pipe)?, unsent: WriteBuffer::default() })
    }

    /// Fails if the rank has closed its end.
    pub fn flush(&mut self, uplink: &mut Uplink) -> io::Result<()> {
        if !self.unsent.is_empty() {
            self.unsent.flush(&self.pipe)?;
            if self.unsent.is_empty() {
                uplink.send(&Report::InputTaken);
            }
        }
        Ok(())
    }
}
