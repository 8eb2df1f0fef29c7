//! Allgathers in which a rank can fail instead of giving its record, so that all ranks fail together.

use super::backend::Backend;
use super::frame::Blob;
use super::protocol::VERSION;
use crate::error::{ensure, error};
use crate::wire::{Wire, wire_enum};
use crate::{Error, ErrorKind, Result};

wire_enum! {
    /// Its form never changes, so that different versions can tell each other so.
    pub(super) enum Record {
        0 => Given { version: String, content: Blob },
        1 => Failed { reason: String },
        /// The rank failed only because another one did, whose reason is the better one.
        2 => PeerFailed { reason: String },
    }
}

pub struct Allgather {
    pub backend: Box<dyn Backend>,
    pub version: &'static str,
    /// Whether this rank's failure follows from another's.
    pub peer_failed: bool,
    /// A round has failed. It did for every rank, so nobody takes part in another.
    failure: Option<Error>,
}

impl Allgather {
    pub fn new(backend: Box<dyn Backend>) -> Self {
        Self { backend, version: VERSION, peer_failed: false, failure: None }
    }

    pub fn allgather(&mut self, content: &[u8]) -> Result<Vec<Vec<u8>>> {
        self.exchange(Record::Given {
            version: self.version.into(),
            content: Blob(content.to_vec()),
        })
    }

    /// The last round. A failure of this rank meets whichever round the others have come to.
    pub fn close<T>(&mut self, outcome: Result<T>) -> Result<T> {
        let error = match outcome {
            Ok(value) => return self.allgather(&[]).map(|_| value),
            Err(error) => error,
        };
        let reason = error.cause().map_or_else(|| error.to_string(), str::to_owned);
        if self.peer_failed {
            return Err(self.exchange(Record::PeerFailed { reason }).err().unwrap_or(error));
        }
        let _ = self.exchange(Record::Failed { reason });
        Err(error)
    }

    fn exchange(&mut self, record: Record) -> Result<Vec<Vec<u8>>> {
        if let Some(failure) = &self.failure {
            return Err(failure.clone());
        }
        let records = match self.backend.size() {
            1 => Ok(vec![record.to_bytes()]),
            _ => self.backend.allgather(&record.to_bytes()),
        };
        let contents = records.and_then(|records| self.open(records));
        contents.inspect_err(|error| self.failure = Some(error.clone()))
    }

    fn open(&self, records: Vec<Vec<u8>>) -> Result<Vec<Vec<u8>>> {
        let (count, size) = (records.len(), usize::from(self.backend.size()));
        ensure!(count == size, Environment, "the launcher knows {count} ranks, not {size}");
        let failed = |rank, reason| error!(General, "rank {rank} failed to start: {reason}");
        let (mut contents, mut peer_failed) = (Vec::with_capacity(size), None);
        for (rank, record) in records.into_iter().enumerate() {
            match Record::from_bytes(&record) {
                Some(Record::Given { version, content }) => {
                    ensure!(
                        version == self.version,
                        Environment,
                        "rank {rank} runs gaspi-rs {version} and this rank {}; all ranks of a job \
                         need the same version",
                        self.version
                    );
                    contents.push(content.0);
                }
                Some(Record::Failed { reason }) => return Err(failed(rank, reason)),
                Some(Record::PeerFailed { reason }) => {
                    peer_failed.get_or_insert_with(|| failed(rank, reason));
                }
                None => return Err(malformed(rank)),
            }
        }
        peer_failed.map_or(Ok(contents), Err)
    }
}

pub fn malformed(rank: usize) -> Error {
    Error::new(ErrorKind::Control, format_args!("rank {rank} sent a malformed start-up message"))
}
