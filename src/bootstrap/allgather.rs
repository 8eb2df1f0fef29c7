//! Allgathers in which a rank can give an error in place of its data, so that all ranks fail together.

use std::net::IpAddr;

use super::backend::{Backend, Records};
use super::frame::Blob;
use super::protocol::VERSION;
use super::slow_start;
use crate::error::{ensure, error};
use crate::wire::{Wire, wire_enum};
use crate::{Error, ErrorKind, Rank, Result};

wire_enum! {
    /// Its form never changes, so that ranks of different versions can report the mismatch.
    pub(super) enum Record {
        0 => Given { version: String, content: Blob },
        1 => Failed { reason: String },
    }
}

pub struct Allgather {
    backend: Box<dyn Backend>,
    pub version: &'static str,
}

impl Allgather {
    pub fn new(backend: Box<dyn Backend>) -> Self {
        Self { backend, version: VERSION }
    }

    pub fn rank(&self) -> Rank {
        self.backend.rank()
    }

    pub fn size(&self) -> Rank {
        self.backend.size()
    }

    pub fn address(&self) -> Option<IpAddr> {
        self.backend.address()
    }

    pub fn serves_once(&self) -> bool {
        self.backend.serves_once()
    }

    /// Gives this rank's data or error, and waits for all ranks. Only a failure of the launcher is
    /// an error here; another rank's shows when its record is read.
    pub fn run(&mut self, own: Result<Vec<u8>, &Error>) -> Result<Gathered> {
        let (size, version) = (self.size(), self.version);
        let record = match own {
            Ok(content) => Record::Given { version: version.into(), content: Blob(content) },
            Err(error) => Record::Failed { reason: reason(error) },
        };
        slow_start::waiting(format!(
            "in {} for the other ranks; each must call gaspi_proc_init, and one may have exited",
            self.backend.name()
        ));
        let records = match size {
            1 => Records::Delivered(vec![record.to_bytes()]),
            _ => self.backend.allgather(&record.to_bytes())?,
        };
        if let Records::Delivered(all) = &records {
            let count = all.len();
            ensure!(
                count == size.into(),
                Environment,
                "the launcher has {count} ranks, not {size}"
            );
        }
        slow_start::waiting("while it sets up shared memory and the network");
        Ok(Gathered { records, size, version })
    }
}

/// The result of an allgather. Under PMI and PMIx each read asks the launcher.
pub struct Gathered {
    records: Records,
    size: Rank,
    version: &'static str,
}

impl Gathered {
    pub fn get(&self, rank: Rank) -> Result<Vec<u8>> {
        let record = match &self.records {
            Records::Delivered(all) => Record::from_bytes(&all[usize::from(rank)]),
            Records::AtLauncher(fetch) => Record::from_bytes(&fetch(rank)?),
        };
        match record.ok_or_else(|| malformed(rank.into()))? {
            Record::Given { version, content } if version == self.version => Ok(content.0),
            Record::Given { version, .. } => Err(error!(
                Environment,
                "rank {rank} runs gaspi-rs {version} and this node {}; all ranks of a job need the \
                 same version",
                self.version
            )),
            Record::Failed { reason } => Err(error!(General, "{}", failed(rank, &reason))),
        }
    }

    /// Every rank's data, or the error of the first rank that gave one.
    pub fn all(&self) -> Result<Vec<Vec<u8>>> {
        (0..self.size).map(|rank| self.get(rank)).collect()
    }

    pub fn decode_all<T: Wire>(&self) -> Result<Vec<T>> {
        let decode =
            |(rank, bytes): (_, Vec<u8>)| T::from_bytes(&bytes).ok_or_else(|| malformed(rank));
        self.all()?.into_iter().enumerate().map(decode).collect()
    }
}

pub fn reason(error: &Error) -> String {
    error.cause().map_or_else(|| error.to_string(), str::to_owned)
}

pub fn failed(rank: Rank, reason: &str) -> String {
    format!("rank {rank} failed to start: {reason}")
}

pub fn malformed(rank: usize) -> Error {
    Error::new(ErrorKind::Control, format_args!("rank {rank} sent a malformed start-up message"))
}
