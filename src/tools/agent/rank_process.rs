//! One rank on this host: the process that the agent started, and the one that calls GASPI. They
//! differ when the program is a wrapper.

use std::os::fd::{AsFd, BorrowedFd};
use std::rc::Rc;
use std::time::{Duration, Instant};

use super::connection::Connection;
use super::uplink::Uplink;
use crate::Rank;
use crate::bootstrap::frame;
use crate::bootstrap::protocol::{FromRank, HELLO_BYTES_MAX, RECORD_BYTES_MAX, ToRank};
use crate::diagnostics::wait_table::{self, WaitingThread};
use crate::tools::messages::{Exit, RankStatus, Report};
use crate::tools::processes::Process;

/// How long a program that a wrapper has left in the background has to begin its init.
const BACKGROUND_TIMEOUT: Duration = Duration::from_secs(2);

pub struct RankProcess {
    pub rank: Rank,
    /// The process that was started, until it is reaped.
    pub child: Option<i32>,
    /// The process that last began an init, until it is reaped.
    caller: Option<Caller>,
    pub connection: Option<Connection>,
    attempt: u32,
    awaits_answer: bool,
    /// How the child ended, or the caller if it outlived a child that succeeded.
    ending: Option<Exit>,
    /// The child has exited, but until this time a process that it left in the background may still
    /// call init and become the rank.
    pub background_until: Option<Instant>,
    pub has_ended: bool,
    /// Its last connection closed without `gaspi_proc_term`.
    has_vanished: bool,
}

/// The process that called init. Its start time is kept because a wrapper may reap it, after which
/// another process can get its pid.
#[derive(Clone, Copy)]
struct Caller {
    pid: i32,
    started: u64,
}

impl Caller {
    fn new(pid: i32) -> Self {
        Self { pid, started: Process::find(pid).map_or(0, |process| process.started) }
    }

    fn find(self) -> Option<Process> {
        Process::find(self.pid).filter(|process| process.started == self.started)
    }
}

impl RankProcess {
    pub fn new(rank: Rank, child: i32) -> Self {
        Self {
            rank,
            child: Some(child),
            caller: None,
            connection: None,
            attempt: 0,
            awaits_answer: false,
            ending: None,
            background_until: None,
            has_ended: false,
            has_vanished: false,
        }
    }

    /// The process that a user would call this rank.
    pub fn pid(&self) -> Option<i32> {
        self.running_caller().or(self.child)
    }

    fn running_caller(&self) -> Option<i32> {
        let caller = self.caller?;
        caller.find().filter(|process| !process.has_ended()).map(|_| caller.pid)
    }

    pub fn join(&mut self, connection: Connection, uplink: &mut Uplink) {
        self.serve(uplink);
        let rank = self.rank;
        if self.has_ended {
            return connection.refuse(format!("gaspi_run has seen rank {rank} end already"));
        }
        if self.connection.is_some()
            && let Some(holder) = self.running_caller().filter(|pid| *pid != connection.pid)
        {
            return connection.refuse(format!("process {holder} is rank {rank} already"));
        }
        self.disconnect(false, uplink);
        self.attempt += 1;
        self.has_vanished = false;
        (self.caller, self.background_until) = (Some(Caller::new(connection.pid)), None);
        self.connection = Some(connection);
        uplink.send(&Report::Joined { rank, attempt: self.attempt });
        self.serve(uplink);
    }

    /// Handles all that the rank has sent, and sends what it can take.
    pub fn serve(&mut self, uplink: &mut Uplink) {
        while let Some(connection) = &mut self.connection {
            match connection.receive(RECORD_BYTES_MAX + HELLO_BYTES_MAX) {
                Ok(None) => return connection.flush(),
                Ok(Some(FromRank::Record { record })) if !self.awaits_answer => {
                    self.awaits_answer = true;
                    uplink.send(&Report::Record { rank: self.rank, record });
                }
                Ok(Some(FromRank::WaitTable)) => {}
                Ok(Some(FromRank::FailureHandled { rank })) => {
                    uplink.send(&Report::FailureHandled { rank });
                }
                Ok(Some(FromRank::WatchesFailures)) => {
                    uplink.send(&Report::WatchesFailures { rank: self.rank });
                }
                Ok(Some(FromRank::HasDataToSave)) => connection.has_data_to_save = true,
                Ok(Some(FromRank::Saved)) => connection.has_data_to_save = false,
                Ok(Some(FromRank::Abort { status })) => uplink.send(&Report::Aborted { status }),
                Ok(Some(FromRank::Observed { observation })) => {
                    uplink.send(&Report::Observed { rank: self.rank, observation });
                }
                Ok(Some(FromRank::Goodbye)) => self.disconnect(true, uplink),
                Ok(Some(_)) | Err(_) => self.disconnect(false, uplink),
            }
        }
    }

    fn disconnect(&mut self, orderly: bool, uplink: &mut Uplink) {
        self.awaits_answer = false;
        if self.connection.take().is_some() {
            self.has_vanished = !orderly;
            uplink.send(&Report::Disconnected { rank: self.rank, orderly });
        }
    }

    pub fn answer(&mut self, attempt: u32, frame: &Rc<[u8]>) {
        if let Some(connection) = &mut self.connection
            && self.awaits_answer
            && self.attempt == attempt
        {
            self.awaits_answer = false;
            connection.unsent.push(Rc::clone(frame));
            connection.flush();
        }
    }

    /// Takes note of a reaped process, if it is one of this rank's.
    pub fn reaped(&mut self, pid: i32, ending: Exit, uplink: &mut Uplink) {
        let is_caller = self.caller.is_some_and(|caller| caller.pid == pid);
        if is_caller {
            // A process that it forked may hold the connection open.
            self.serve(uplink);
            self.disconnect(false, uplink);
            self.caller = None;
            if self.ending == Some(Exit::SUCCESS) {
                (self.ending, self.background_until) = (Some(ending), None);
            }
        }
        if self.child == Some(pid) {
            (self.child, self.ending) = (None, Some(ending));
            if !is_caller && ending == Exit::SUCCESS {
                self.background_until = Some(Instant::now() + BACKGROUND_TIMEOUT);
            }
        }
    }

    /// The rank's exit status, once it is certain. It is returned only once.
    pub fn take_exit(&mut self, uplink: &mut Uplink) -> Option<Exit> {
        let ending = self.ending.filter(|_| !self.has_ended && self.background_until.is_none())?;
        // A caller that has ended counts until it is reaped, since that gives its status.
        if ending == Exit::SUCCESS && self.caller.and_then(Caller::find).is_some() {
            return None;
        }
        self.serve(uplink);
        self.disconnect(false, uplink);
        self.has_ended = true;
        Some(ending)
    }

    /// Whether the rank has ended or died, even if its wrapper still runs.
    pub fn is_gone(&self) -> bool {
        self.has_ended || self.has_vanished
    }

    /// Asks the rank to write out its trace and statistics, if it has any.
    pub fn ask_to_save(&mut self) {
        if let Some(connection) = self.connection.as_mut().filter(|it| it.has_data_to_save) {
            connection.unsent.push(frame::encode(&ToRank::Save));
            connection.flush();
        }
    }

    pub fn has_data_to_save(&self) -> bool {
        self.connection.as_ref().is_some_and(|connection| connection.has_data_to_save)
    }

    fn wait_table(&self) -> Option<BorrowedFd<'_>> {
        Some(self.connection.as_ref()?.wait_table.as_ref()?.as_fd())
    }

    pub fn waits(&self) -> Vec<WaitingThread> {
        self.wait_table().map(wait_table::read).unwrap_or_default()
    }

    pub fn status(&self) -> Option<RankStatus> {
        Some(RankStatus::read(self.rank, self.pid()?, self.wait_table()))
    }
}
