//! Who is still in the job: the state vector, ping and kill.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use rustix::process::{Signal, kill_process};

use super::Runtime;
use super::letters::Letter;
use crate::control::Presence;
pub(super) use crate::control::mesh::die;
use crate::error::{ensure, error};
use crate::os::thread::is_stopped;
use crate::sync::lock;
use crate::timeout::Deadline;
use crate::transport::request::Failure;
use crate::transport::shm::node::Topic;
use crate::{Error, Rank, Result, Timeout, settings};

/// The longest that news of a death takes between nodes.
const DEATH_NEWS: Duration = Duration::from_secs(2);

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::Dead(rank) => error!(General, "rank {rank} is dead"),
            Failure::Unserved(rank) => {
                error!(General, "rank {rank} has left the job or deleted the segment")
            }
        }
    }
}

impl Runtime {
    #[inline]
    pub(super) fn presence(&self, rank: Rank) -> Presence {
        match self.map.member(rank) {
            Some(member) => self.node.members()[member].life.presence(),
            None => self.fabric().presence(rank),
        }
    }

    /// Whether a rank of the job has neither died nor left.
    #[inline]
    pub fn is_present(&self, rank: Rank) -> bool {
        self.presence(rank) == Presence::Present
    }

    /// Every call connects on demand, so this only checks the rank.
    pub fn connect(&self, rank: Rank) -> Result<()> {
        self.check_rank(rank)?;
        if self.presence(rank) == Presence::Dead { Err(Failure::Dead(rank).into()) } else { Ok(()) }
    }

    /// Connections stay until term, so this only checks the rank.
    pub fn disconnect(&self, rank: Rank) -> Result<()> {
        self.check_rank(rank)
    }

    /// Calls `visit` with every rank and whether it is known to be dead.
    pub fn states(&self, mut visit: impl FnMut(Rank, bool)) -> Result<()> {
        for rank in 0..self.identity.size {
            let dead = self.presence(rank) == Presence::Dead;
            if dead {
                self.acknowledge_end(rank);
            }
            visit(rank, dead);
        }
        Ok(())
    }

    /// Fails if the rank is dead. One that has left through term is not.
    pub fn ping(&self, rank: Rank, timeout: Timeout) -> Result<()> {
        self.check_rank(rank)?;
        let mut outcome = Ok(());
        if self.map.member(rank).is_none() && self.is_present(rank) {
            // A rank that is silent for longer and still not dead is stopped, and its host answers.
            let patience = settings::LINK_TIMEOUT.get()?.saturating_add(DEATH_NEWS);
            outcome = self.send_confirmed(
                rank,
                (0, &Letter::Ping),
                ("ping", patience),
                &Deadline::new(timeout),
            );
        }
        if self.presence(rank) == Presence::Dead {
            self.acknowledge_end(rank);
            return Err(Failure::Dead(rank).into());
        }
        outcome
    }

    /// Ends another rank with exit status 255, and returns once it has gone.
    pub fn kill(&self, rank: Rank, timeout: Timeout) -> Result<()> {
        self.check_rank(rank)?;
        ensure!(rank != self.identity.rank, Rank, "rank {rank} cannot kill itself");
        self.acknowledge_end(rank);
        match self.map.member(rank) {
            Some(member) => {
                let victim = &self.node.members()[member];
                // Published by the bell's fence.
                victim.doomed.store(1, Relaxed);
                victim.bell(Topic::Service).ring();
            }
            // Unlike the fabric's own order, a letter passes a firewall that drops datagrams.
            None => self.send_letter(rank, &Letter::Kill, &[])?,
        }
        self.wait_for(self.bell(Topic::Progress), &Deadline::new(timeout), |look| {
            look.describe(|| format!("proc_kill: rank {rank} has not ended"));
            Ok((!self.is_present(rank) || (look.thorough && self.press_kill(rank))).then_some(()))
        })
    }

    /// Makes a rank that does not end by itself do so. True if it has, though it is still present.
    fn press_kill(&self, rank: Rank) -> bool {
        let Some(member) = self.map.member(rank) else { return self.fabric().kill(rank) };
        let thread = self.node.thread_of(member);
        if let Some(thread) = thread.filter(|thread| is_stopped(thread.as_raw_nonzero().get())) {
            // A stopped rank has to run to end. If it has ended already, all is well.
            let _ = kill_process(thread, Signal::CONT);
        }
        false
    }

    /// Tells the launcher that the program knows of this rank's end.
    fn acknowledge_end(&self, rank: Rank) {
        if let Some(launcher) = &*lock(&self.launcher) {
            launcher.failure_handled(rank);
        }
    }
}
