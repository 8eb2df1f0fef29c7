//! Who is still in the job: the state vector, ping and kill.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use rustix::process::{Signal, kill_process};

use super::am::message::ActiveMessage;
use super::am::rpc::Rpc;
use super::am::send::am_send;
use super::context::Context;
use super::wait;
use crate::error::{ensure, error};
use crate::os::thread::is_stopped;
use crate::peer_state::PeerState;
use crate::sync::lock;
use crate::timeout::Deadline;
use crate::transport::request::Failure;
use crate::transport::shm::node::WaitChannel;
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

/// What this rank knows and does about the others' lives.
pub struct Health {
    context: Arc<Context>,
    rpc: Arc<Rpc>,
}

impl Health {
    pub fn new(context: &Arc<Context>, rpc: &Arc<Rpc>) -> Self {
        Self { context: Arc::clone(context), rpc: Arc::clone(rpc) }
    }

    /// Every call connects on demand, so this only checks the rank.
    pub fn connect(&self, rank: Rank) -> Result<()> {
        self.context.check_rank(rank)?;
        if self.context.transport.peer_state(rank) == PeerState::Dead {
            Err(Failure::Dead(rank).into())
        } else {
            Ok(())
        }
    }

    /// Connections stay until term, so this only checks the rank.
    pub fn disconnect(&self, rank: Rank) -> Result<()> {
        self.context.check_rank(rank)
    }

    /// Calls `visit` with every rank and whether it is known to be dead.
    pub fn states(&self, mut visit: impl FnMut(Rank, bool)) -> Result<()> {
        for rank in 0..self.context.identity.size {
            let dead = self.context.transport.peer_state(rank) == PeerState::Dead;
            if dead {
                self.acknowledge_end(rank);
            }
            visit(rank, dead);
        }
        Ok(())
    }

    /// Fails if the rank is dead. One that has left through term is not.
    pub fn ping(&self, rank: Rank, timeout: Timeout) -> Result<()> {
        self.context.check_rank(rank)?;
        let mut outcome = Ok(());
        if self.context.transport.map.local_rank(rank).is_none()
            && self.context.transport.is_present(rank)
        {
            // A rank that is silent for longer and still not dead is stopped, and its host answers.
            let patience = settings::LINK_TIMEOUT.get()?.saturating_add(DEATH_NEWS);
            outcome = self.rpc.send_confirmed(
                rank,
                (0, &ActiveMessage::Ping),
                ("ping", patience),
                &Deadline::new(timeout),
            );
        }
        if self.context.transport.peer_state(rank) == PeerState::Dead {
            self.acknowledge_end(rank);
            return Err(Failure::Dead(rank).into());
        }
        outcome
    }

    /// Ends another rank with exit status 255, and returns once it has gone.
    pub fn kill(&self, rank: Rank, timeout: Timeout) -> Result<()> {
        self.context.check_rank(rank)?;
        ensure!(rank != self.context.identity.rank, Rank, "rank {rank} cannot kill itself");
        self.acknowledge_end(rank);
        match self.context.transport.map.local_rank(rank) {
            Some(member) => {
                let victim = &self.context.transport.node.ranks()[member];
                // RcuPtr by the event's fence.
                victim.kill_requested.store(1, Relaxed);
                victim.event(WaitChannel::Service).wake();
            }
            // Unlike the fabric's own order, a message passes a firewall that drops datagrams.
            None => am_send(&self.context, rank, &ActiveMessage::Kill, &[])?,
        }
        wait::until(
            &self.context,
            self.context.transport.event(WaitChannel::Progress),
            &Deadline::new(timeout),
            |poll| {
                poll.describe(|| format!("proc_kill: rank {rank} has not ended"));
                Ok((!self.context.transport.is_present(rank)
                    || (poll.check_failures && self.press_kill(rank)))
                .then_some(()))
            },
        )
    }

    /// Makes a rank that does not end by itself do so. True if it has, though it is still present.
    fn press_kill(&self, rank: Rank) -> bool {
        let Some(member) = self.context.transport.map.local_rank(rank) else {
            return self.context.transport.fabric().kill(rank);
        };
        let thread = self.context.transport.node.thread_of(member);
        if let Some(thread) = thread.filter(|thread| is_stopped(thread.as_raw_nonzero().get())) {
            // A stopped rank has to run to end. If it has ended already, all is well.
            let _ = kill_process(thread, Signal::CONT);
        }
        false
    }

    /// Tells the launcher that the program knows of this rank's end.
    fn acknowledge_end(&self, rank: Rank) {
        if let Some(launcher) = &*lock(&self.context.launcher) {
            launcher.failure_handled(rank);
        }
    }
}
