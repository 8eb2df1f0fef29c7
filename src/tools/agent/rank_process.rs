//! One rank on this host: the process that the agent started, and the one that calls GASPI. They
//! differ when the program is a wrapper.

use std::os::fd::AsFd;
use std::rc::Rc;
use std::time::{Duration, Instant};

use super::connection::Connection;
use super::uplink::Uplink;
use crate::Rank;
use crate::bootstrap::protocol::{FromRank, HELLO_BYTES_MAX, RECORD_BYTES_MAX};
use crate::diagnostics::wait_table;
use crate::tools::messages::{Exit, RankStatus, Report, Wait};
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

    pub fn status(&self) -> Option<RankStatus> {
        let pid = self.pid()?;
        let wait_table =
            self.connection.as_ref().and_then(|connection| connection.wait_table.as_ref());
        let entries =
            wait_table.map(|wait_table| wait_table::read(wait_table.as_fd())).unwrap_or_default();
        let waits = entries.into_iter().map(|entry| Wait {
            thread: entry.thread,
            milliseconds: entry.waited.as_millis() as u64,
            text: entry.text,
        });
        let stopped = Process::find(pid).is_some_and(Process::is_stopped);
        let has_wait_table = wait_table.is_some();
        Some(RankStatus { rank: self.rank, pid, stopped, has_wait_table, waits: waits.collect() })
    }
}
