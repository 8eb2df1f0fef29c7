//! Allgathers in which a rank can fail instead of giving its card, so that all ranks fail together.

use super::frame::Blob;
use super::protocol::VERSION;
use super::source::Source;
use crate::error::{ensure, error};
use crate::wire::{Wire, wire_enum};
use crate::{Error, ErrorKind, Result};

wire_enum! {
    /// Its form never changes, so that different versions can tell each other so.
    pub(super) enum Card {
        0 => Given { version: String, content: Blob },
        1 => Failed { reason: String },
        /// The rank failed only because another one did, whose reason is the better one.
        2 => Stranded { reason: String },
    }
}

pub struct Rounds {
    pub source: Box<dyn Source>,
    pub version: &'static str,
    /// Whether this rank's failure follows from another's.
    pub stranded: bool,
    /// A round has failed. It did for every rank, so nobody takes part in another.
    failure: Option<Error>,
}

impl Rounds {
    pub fn new(source: Box<dyn Source>) -> Self {
        Self { source, version: VERSION, stranded: false, failure: None }
    }

    pub fn allgather(&mut self, content: &[u8]) -> Result<Vec<Vec<u8>>> {
        self.exchange(Card::Given { version: self.version.into(), content: Blob(content.to_vec()) })
    }

    /// The last round. A failure of this rank meets whichever round the others have come to.
    pub fn close<T>(&mut self, outcome: Result<T>) -> Result<T> {
        let error = match outcome {
            Ok(value) => return self.allgather(&[]).map(|_| value),
            Err(error) => error,
        };
        let reason = error.cause().map_or_else(|| error.to_string(), str::to_owned);
        if self.stranded {
            return Err(self.exchange(Card::Stranded { reason }).err().unwrap_or(error));
        }
        let _ = self.exchange(Card::Failed { reason });
        Err(error)
    }

    fn exchange(&mut self, card: Card) -> Result<Vec<Vec<u8>>> {
        if let Some(failure) = &self.failure {
            return Err(failure.clone());
        }
        let cards = match self.source.size() {
            1 => Ok(vec![card.to_bytes()]),
            _ => self.source.allgather(&card.to_bytes()),
        };
        let contents = cards.and_then(|cards| self.open(cards));
        contents.inspect_err(|error| self.failure = Some(error.clone()))
    }

    fn open(&self, cards: Vec<Vec<u8>>) -> Result<Vec<Vec<u8>>> {
        let (count, size) = (cards.len(), usize::from(self.source.size()));
        ensure!(count == size, Environment, "the launcher knows {count} ranks, not {size}");
        let failed = |rank, reason| error!(General, "rank {rank} failed to start: {reason}");
        let (mut contents, mut stranded) = (Vec::with_capacity(size), None);
        for (rank, card) in cards.into_iter().enumerate() {
            match Card::from_bytes(&card) {
                Some(Card::Given { version, content }) => {
                    ensure!(
                        version == self.version,
                        Environment,
                        "rank {rank} runs gaspi-rs {version} and this rank {}; all ranks of a job \
                         need the same version",
                        self.version
                    );
                    contents.push(content.0);
                }
                Some(Card::Failed { reason }) => return Err(failed(rank, reason)),
                Some(Card::Stranded { reason }) => {
                    stranded.get_or_insert_with(|| failed(rank, reason));
                }
                None => return Err(malformed(rank)),
            }
        }
        stranded.map_or(Ok(contents), Err)
    }
}

pub fn malformed(rank: usize) -> Error {
    Error::new(ErrorKind::Control, format_args!("rank {rank} sent a malformed start-up message"))
}
