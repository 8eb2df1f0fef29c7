//! The launcher's stdout and stderr, on which lines of different writers never mix.

use std::fmt::Display;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Mutex;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;

use crate::Rank;
use crate::tools::messages::Stream;

/// A rank's stream, or `None` for the launcher.
type Writer = Option<(Rank, Stream)>;

pub struct Console {
    tag: bool,
    /// For each stream, the writer whose last line is unfinished.
    unfinished: [Mutex<Writer>; 2],
    /// Both streams go to the same place, so they share the first lock.
    merged: bool,
}

impl Console {
    pub fn new(tag: bool) -> Self {
        Self { tag, unfinished: Default::default(), merged: streams_are_merged() }
    }

    pub fn say(&self, message: impl Display) {
        let _ = self.write(None, Stream::Error, format!("gaspi_run: {message}\n").as_bytes());
    }

    pub fn relay(&self, rank: Rank, stream: Stream, text: &[u8]) -> io::Result<()> {
        self.write(Some((rank, stream)), stream, text)
    }

    fn write(&self, writer: Writer, stream: Stream, text: &[u8]) -> io::Result<()> {
        let lock = &self.unfinished[usize::from(stream == Stream::Error && !self.merged)];
        let mut unfinished = lock.lock().expect("a panic aborts");
        let text = compose(&mut unfinished, writer, self.tag, text);
        match stream {
            Stream::Out => write_all(io::stdout().as_fd(), &text),
            Stream::Error => write_all(io::stderr().as_fd(), &text),
        }
    }
}

/// Whether stdout is a pipe whose reader has gone.
pub fn stdout_is_broken() -> bool {
    let stdout = io::stdout();
    let mut watched = [PollFd::new(&stdout, PollFlags::OUT)];
    poll(&mut watched, Some(&Default::default())).is_ok()
        && watched[0].revents().contains(PollFlags::ERR)
}

/// Whether stdout and stderr lead to the same place.
pub fn streams_are_merged() -> bool {
    let place = |file| rustix::fs::fstat(file).map(|file| (file.st_dev, file.st_ino));
    let (out, error) = (io::stdout(), io::stderr());
    place(out.as_fd()) == place(error.as_fd())
}

fn compose(unfinished: &mut Writer, writer: Writer, tag: bool, text: &[u8]) -> Vec<u8> {
    let tag = writer.filter(|_| tag).map_or(String::new(), |(rank, _)| format!("[{rank}] "));
    let mut composed = Vec::with_capacity(text.len());
    if unfinished.take_if(|other| Some(*other) != writer).is_some() {
        composed.push(b'\n');
    }
    for line in text.split_inclusive(|byte| *byte == b'\n') {
        if unfinished.is_none() {
            composed.extend_from_slice(tag.as_bytes());
        }
        composed.extend_from_slice(line);
        *unfinished = writer.filter(|_| !line.ends_with(b"\n"));
    }
    composed
}

/// Another process may have made the shared stream non-blocking.
fn write_all(file: BorrowedFd<'_>, mut text: &[u8]) -> io::Result<()> {
    while !text.is_empty() {
        match rustix::io::write(file, text) {
            Ok(length) => text = &text[length..],
            Err(Errno::AGAIN | Errno::INTR) => {
                let _ = poll(&mut [PollFd::new(&file, PollFlags::OUT)], None);
            }
            Err(error) => return Err(error.into()),
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_unfinished_line_goes_on_only_for_its_writer() {
        let pieces = [(0, "a\nb"), (0, "c"), (1, "d\n"), (0, "e\n\n")];
        let mut unfinished = None;
        let composed = pieces.map(|(rank, text)| {
            compose(&mut unfinished, Some((rank, Stream::Out)), true, text.as_bytes())
        });
        assert_eq!(composed.concat(), b"[0] a\n[0] bc\n[1] d\n[0] e\n[0] \n");
    }
}
