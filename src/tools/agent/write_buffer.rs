//! Buffers output for a non-blocking descriptor, so that the agent never blocks on a write.

use std::collections::VecDeque;
use std::io::{self, Write};
use std::rc::Rc;

#[derive(Default)]
pub struct WriteBuffer {
    pieces: VecDeque<Rc<[u8]>>,
    /// How much of the first piece has been written.
    sent: usize,
    length: usize,
}

impl WriteBuffer {
    pub fn push(&mut self, piece: impl Into<Rc<[u8]>>) {
        let piece = piece.into();
        self.length += piece.len();
        self.pieces.push_back(piece);
    }

    pub fn len(&self) -> usize {
        self.length
    }

    pub fn is_empty(&self) -> bool {
        self.length == 0
    }

    /// Writes what a non-blocking `target` takes. After an error the rest is dropped.
    pub fn flush(&mut self, mut target: impl Write) -> io::Result<()> {
        while let Some(piece) = self.pieces.front() {
            match target.write(&piece[self.sent..]) {
                Ok(length) => {
                    self.sent += length;
                    self.length -= length;
                    if self.sent == piece.len() {
                        self.pieces.pop_front();
                        self.sent = 0;
                    }
                }
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => break,
                Err(error) => {
                    *self = Self::default();
                    return Err(error);
                }
            }
        }
        Ok(())
    }
}
