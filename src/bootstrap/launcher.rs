//! Start-up under `gaspi_run`, and the connection to it that a running rank keeps.

use std::net::{IpAddr, Shutdown};
use std::os::fd::BorrowedFd;
use std::os::unix::net::UnixStream;
use std::path::{self, Path};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;
use std::{env, io, process};

use super::backend::{Backend, Records};
use super::frame::{self, Blob, Decoder};
use super::protocol::{FromRank, Observation, RECORD_BYTES_MAX, REVISION, Ticket, ToRank, VERSION};
use crate::error::{ensure, error};
use crate::os::unix_socket::{self, Peer};
use crate::{Error, ErrorKind, Rank, Result, os};

/// How long a notice waits for room in the socket, which fills only if the agent is stopped.
const NOTICE_PATIENCE: Duration = Duration::from_secs(1);

pub fn connect() -> Result<(Box<dyn Backend>, LauncherLink)> {
    let text = env::var_os(Ticket::VARIABLE).unwrap_or_default();
    let ticket = text.to_str().and_then(Ticket::parse).ok_or_else(|| {
        error!(Environment, "{} was not set by a gaspi_run of version {VERSION}", Ticket::VARIABLE)
    })?;
    let agent = AgentConnection::open(&ticket).map_err(|error| {
        let doing = "reaching the gaspi_run that started this process, which must still run and \
                     share its network namespace";
        Error::os(ErrorKind::Environment, doing, error)
    })?;
    let agent = Arc::new(agent);
    let link = LauncherLink { agent: Some(Arc::clone(&agent)) };
    Ok((Box::new(GaspiRun { ticket, agent, decoder: Decoder::default() }), link))
}

struct AgentConnection {
    stream: UnixStream,
    /// A forked child shares the socket but does not speak for the rank.
    process: u32,
    /// By rank, whether `FailureHandled` has been sent. It only saves repeats, so it orders nothing.
    handled: Box<[AtomicBool]>,
}

impl AgentConnection {
    fn open(ticket: &Ticket) -> io::Result<Self> {
        let stream = unix_socket::connect(&ticket.socket)?;
        if !Peer::of(&stream)?.is_this_user_or_root() {
            return Err(io::Error::other("another user holds its socket"));
        }
        let handled = (0..ticket.size).map(|_| AtomicBool::new(false)).collect();
        let agent = Self { stream, process: process::id(), handled };
        let (token, rank) = (ticket.token, ticket.rank);
        agent.send(&FromRank::Hello {
            revision: REVISION,
            version: VERSION.into(),
            token,
            rank,
        })?;
        Ok(agent)
    }

    fn send(&self, message: &FromRank) -> io::Result<()> {
        unix_socket::send(&self.stream, &frame::encode(message), &[])
    }

    /// Sends a message whose loss does no harm. It is short, so it is sent whole or not at all.
    fn send_notice(&self, message: &FromRank, files: &[BorrowedFd<'_>]) {
        if self.process == process::id() {
            let _ = self.stream.set_write_timeout(Some(NOTICE_PATIENCE));
            let _ = unix_socket::send(&self.stream, &frame::encode(message), files);
            let _ = self.stream.set_write_timeout(None);
        }
    }
}

impl Drop for AgentConnection {
    fn drop(&mut self) {
        if self.process == process::id() {
            self.send_notice(&FromRank::Goodbye, &[]);
            let _ = self.stream.shutdown(Shutdown::Both);
        }
    }
}

struct GaspiRun {
    ticket: Ticket,
    agent: Arc<AgentConnection>,
    decoder: Decoder,
}

impl Backend for GaspiRun {
    fn rank(&self) -> Rank {
        self.ticket.rank
    }

    fn size(&self) -> Rank {
        self.ticket.size
    }

    fn name(&self) -> &'static str {
        "gaspi_run"
    }

    fn allgather(&mut self, record: &[u8]) -> Result<Records> {
        let length = record.len();
        ensure!(
            length <= RECORD_BYTES_MAX,
            General,
            "a start-up record of {length} bytes is too long"
        );
        // An agent that has refused this rank has hung up, and its reason is still to be read.
        let _ = self.agent.send(&FromRank::Record { record: Blob(record.to_vec()) });
        match self.decoder.read(&self.agent.stream) {
            Ok(Some(ToRank::Records { records })) => {
                Ok(Records::Delivered(records.into_iter().map(|record| record.0).collect()))
            }
            Ok(Some(ToRank::Failed { reason })) => Err(error!(General, "{reason}")),
            Ok(None | Some(ToRank::Save)) => {
                Err(error!(Environment, "gaspi_run has ended, or does not know this rank"))
            }
            Err(error) => Err(Error::os(ErrorKind::Environment, "listening to gaspi_run", error)),
        }
    }

    fn address(&self) -> Option<IpAddr> {
        self.ticket.address
    }
}

/// What a running rank tells `gaspi_run`. No call fails, or waits for another rank. Once the last
/// link is dropped, the rank counts as having left.
#[derive(Clone, Default)]
pub struct LauncherLink {
    agent: Option<Arc<AgentConnection>>,
}

impl LauncherLink {
    /// False under any other launcher.
    pub fn is_connected(&self) -> bool {
        self.agent.is_some()
    }

    /// Has a thread run `save` before the launcher ends the job. Start-up must be over, since the
    /// thread reads the connection until that is closed.
    pub fn before_end(&self, save: fn()) -> Result<()> {
        let Some(agent) = &self.agent else { return Ok(()) };
        let stream = agent.stream.try_clone();
        let stream = stream
            .map_err(|error| Error::os(ErrorKind::General, "listening to gaspi_run", error))?;
        let connection = Arc::downgrade(agent);
        os::thread::spawn("gaspi-save", move || {
            if let Ok(Some(ToRank::Save)) = Decoder::default().read(&stream) {
                save();
                connection.upgrade().inspect(|agent| agent.send_notice(&FromRank::Saved, &[]));
            }
        })?;
        agent.send_notice(&FromRank::HasDataToSave, &[]);
        Ok(())
    }

    /// Says that the program has asked whether ranks are alive.
    pub fn watches_failures(&self) {
        if let Some(agent) = &self.agent {
            agent.send_notice(&FromRank::WatchesFailures, &[]);
        }
    }

    /// Hands over the file that [`crate::diagnostics::wait_table::read`] reads.
    pub fn publish_wait_table(&self, table: BorrowedFd<'_>) {
        if let Some(agent) = &self.agent {
            agent.send_notice(&FromRank::WaitTable, &[table]);
        }
    }

    /// Says that the program has called `gaspi_rs_abort`.
    pub fn abort(&self, status: u8) {
        if let Some(agent) = &self.agent {
            agent.send_notice(&FromRank::Abort { status }, &[]);
        }
    }

    /// Says where this rank writes its trace.
    pub fn announce_trace(&self, folder: &Path) {
        let folder = path::absolute(folder).unwrap_or_else(|_| folder.into());
        self.send_observation(Observation::Trace { folder: folder.to_string_lossy().into() });
    }

    /// False if the launcher is not `gaspi_run`.
    pub fn send_profile(&self, bytes: Vec<u8>) -> bool {
        self.send_observation(Observation::Profile { bytes: Blob(bytes) });
        self.agent.is_some()
    }

    fn send_observation(&self, observation: Observation) {
        if let Some(agent) = &self.agent {
            agent.send_notice(&FromRank::Observed { observation }, &[]);
        }
    }

    /// Says that the program knows of this rank's end, or asked for it.
    pub fn failure_handled(&self, rank: Rank) {
        if let Some(agent) = &self.agent
            && agent.handled.get(usize::from(rank)).is_some_and(|told| !told.swap(true, Relaxed))
        {
            agent.send_notice(&FromRank::FailureHandled { rank }, &[]);
        }
    }
}
