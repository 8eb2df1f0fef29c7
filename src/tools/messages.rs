//! What `gaspi_run` and its agents say to each other.

use std::ffi::OsString;
use std::os::fd::BorrowedFd;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::time::Duration;

use super::processes::Process;
use crate::Rank;
use crate::bootstrap::frame::Blob;
use crate::bootstrap::protocol::{Observation, REVISION, ToRank, VERSION};
use crate::diagnostics::wait_table;
use crate::wire::{Wire, wire_enum, wire_struct};

/// How long every rank has to be blocked before the job counts as stuck.
pub const BLOCKED_AFTER: Duration = Duration::from_secs(10);

/// Begins the line that ends whatever a login shell prints. Frames follow that line.
pub const GREETING_START: &str = "gaspi-rs agent ";

pub fn greeting() -> String {
    format!("{GREETING_START}{VERSION}/{REVISION}\n")
}

impl Wire for OsString {
    fn put(&self, out: &mut Vec<u8>) {
        Blob(self.as_bytes().to_vec()).put(out);
    }
    fn take(input: &mut &[u8]) -> Option<Self> {
        Blob::take(input).map(|bytes| Self::from_vec(bytes.0))
    }
}

wire_struct! {
    #[derive(Clone, Debug, PartialEq)]
    pub struct Variable {
        pub name: OsString,
        pub value: OsString,
    }
}

wire_struct! {
    /// One host's part of a job.
    #[derive(Clone, Debug, Default, PartialEq)]
    pub struct Plan {
        /// The host's name in the machine file. `None` if the job has no other host.
        pub host: Option<String>,
        pub ranks: Vec<Rank>,
        pub size: Rank,
        pub program: OsString,
        /// Rank 0's program, if it has its own.
        pub first_program: Option<OsString>,
        pub arguments: Vec<OsString>,
        /// `None` keeps the agent's.
        pub directory: Option<OsString>,
        /// Laid over the agent's environment.
        pub environment: Vec<Variable>,
        /// The text for `GASPI_MFILE`, where the user gave no file.
        pub machines: Option<String>,
        /// Output goes through the launcher, not straight to the streams of the agent.
        pub relay_output: bool,
        /// A rank's stdout and stderr end in one place, so one pipe keeps them in order.
        pub merge_output: bool,
        pub relay_input: bool,
        pub binding: Binding,
        pub debug: bool,
    }
}

wire_enum! {
    /// How a host's cores are given to its ranks.
    #[derive(Clone, Copy, Debug, Default, PartialEq)]
    pub enum Binding {
        #[default]
        0 => None,
        /// One core each. Ranks share cores if there are too few.
        1 => RoundRobin,
        2 => Exclusive { cores: u16 },
    }
}

wire_enum! {
    /// From the launcher to an agent.
    #[derive(Debug, PartialEq)]
    pub enum Order {
        /// Check that the plan can work, and start nothing yet.
        0 => Prepare { plan: Plan },
        1 => Launch,
        /// For the ranks that wait in their init number `attempt`.
        2 => Answer { attempt: u32, answer: ToRank },
        /// For rank 0. Empty at the end of the input.
        3 => Input { bytes: Blob },
        /// Asks for [`Report::Status`].
        4 => QueryStatus,
        /// Pass a signal to the ranks.
        5 => Signal { signal: i32 },
        /// Send every process `signal`, if any, and kill those that then stay.
        6 => End { signal: Option<i32> },
        /// Every rank of the job has ended.
        7 => Finish,
        /// Stop every process, and answer with [`Report::Suspended`].
        8 => Suspend,
        9 => Resume,
    }
}

wire_enum! {
    /// From an agent to the launcher.
    #[derive(Debug, PartialEq)]
    pub enum Report {
        0 => Ready,
        /// The host cannot run its ranks.
        1 => Fatal { reason: String },
        /// The rank has begun an init. They are counted from 1.
        2 => Joined { rank: Rank, attempt: u32 },
        3 => Record { rank: Rank, record: Blob },
        /// The rank has closed its connection: `orderly` after term or a failed init, else it died.
        4 => Disconnected { rank: Rank, orderly: bool },
        5 => FailureHandled { rank: Rank },
        6 => Ended { rank: Rank, ending: Exit },
        7 => Output { rank: Rank, stream: Stream, bytes: Blob },
        8 => InputTaken,
        9 => Status { statuses: Vec<RankStatus> },
        10 => Heartbeat,
        /// Nothing of the job is left on the host.
        11 => Done,
        12 => Suspended,
        13 => Aborted { status: u8 },
        14 => Observed { rank: Rank, observation: Observation },
        /// The rank has asked for the state vector or pinged.
        15 => WatchesFailures { rank: Rank },
        /// Whether all ranks that the host has left have been blocked for [`BLOCKED_AFTER`]. It is
        /// sent when that changes.
        16 => Blocked { is_blocked: bool },
    }
}

wire_enum! {
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub enum Stream {
        0 => Out,
        1 => Error,
    }
}

wire_enum! {
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub enum Exit {
        0 => Exited { status: i32 },
        1 => Killed { signal: i32 },
        2 => Lost,
    }
}

impl Exit {
    pub const SUCCESS: Self = Self::Exited { status: 0 };
}

impl From<std::process::ExitStatus> for Exit {
    fn from(status: std::process::ExitStatus) -> Self {
        use std::os::unix::process::ExitStatusExt;
        match (status.code(), status.signal()) {
            (Some(status), _) => Self::Exited { status },
            (None, Some(signal)) => Self::Killed { signal },
            (None, None) => Self::Lost,
        }
    }
}

impl std::fmt::Display for Exit {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match *self {
            Self::Exited { status } => write!(f, "exited with status {status}"),
            Self::Killed { signal } => write!(f, "was killed by {}", super::signals::name(signal)),
            Self::Lost => f.write_str("was lost with its host"),
        }
    }
}

wire_struct! {
    /// A running rank, as its agent sees it.
    #[derive(Clone, Debug, PartialEq)]
    pub struct RankStatus {
        pub rank: Rank,
        pub pid: i32,
        pub stopped: bool,
        /// It has sent the agent its wait table, which it does during init.
        pub has_wait_table: bool,
        pub waits: Vec<Wait>,
    }
}

impl RankStatus {
    /// The status of a process on this host.
    pub fn read(rank: Rank, pid: i32, table: Option<BorrowedFd<'_>>) -> Self {
        let waits = table.map(wait_table::read).unwrap_or_default().into_iter().map(|entry| Wait {
            thread: entry.thread,
            milliseconds: entry.waited().as_millis() as u64,
            text: entry.text,
        });
        let stopped = Process::find(pid).is_some_and(Process::is_stopped);
        Self { rank, pid, stopped, has_wait_table: table.is_some(), waits: waits.collect() }
    }
}

wire_struct! {
    #[derive(Clone, Debug, PartialEq)]
    pub struct Wait {
        pub thread: u32,
        pub milliseconds: u64,
        pub text: String,
    }
}

#[cfg(any(test, fuzzing))]
pub fn fuzz(bytes: &[u8]) {
    crate::bootstrap::frame::frames_encode_back::<Order>(bytes);
    crate::bootstrap::frame::frames_encode_back::<Report>(bytes);
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn what_decodes_encodes_the_same(
            tag in 0..17u8,
            rest in prop::collection::vec(prop_oneof![4 => Just(0), 2 => 0..3u8, 1 => any::<u8>()], 0..40),
        ) {
            for length in 0..=rest.len() {
                let bytes = [&[tag], &rest[..length]].concat();
                let order = Order::from_bytes(&bytes).map(|message| message.to_bytes());
                let report = Report::from_bytes(&bytes).map(|message| message.to_bytes());
                prop_assert!(order.iter().chain(&report).all(|again| *again == bytes));
            }
        }

        #[test]
        fn any_arguments_survive(arguments: Vec<Vec<u8>>) {
            let arguments = arguments.into_iter().map(OsString::from_vec).collect();
            let order = Order::Prepare { plan: Plan { arguments, ..Plan::default() } };
            prop_assert_eq!(Order::from_bytes(&order.to_bytes()), Some(order));
        }
    }
}
