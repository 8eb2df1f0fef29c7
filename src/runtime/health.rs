//! Who is still in the job: the state vector, ping and kill.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use super::am::message::ActiveMessage;
use super::am::rpc::Rpc;
use super::am::send::am_send;
use super::context::Context;
use super::wait;
use crate::error::{ensure, error};
use crate::failure_detector::Order;
use crate::os::thread::continue_process_of;
use crate::peer_state::PeerState;
use crate::sync::lock;
use crate::timeout::Deadline;
use crate::transport::request::Failure;
use crate::transport::shm::node::WaitChannel;
use crate::{Error, Rank, Result, Timeout, settings};

/// The longest that the failure detector takes to tell all nodes of a death.
const DEATH_REPORT_TIME: Duration = Duration::from_secs(2);

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::Dead(rank) => {
                error!(General, "rank {rank} is dead").with_peer(rank, PeerState::Dead)
            }
            Failure::Unserved(rank) => {
                error!(General, "rank {rank} has left the job or deleted the segment")
                    .with_peer(rank, PeerState::Present)
            }
        }
    }
}

/// The calls that ask whether other ranks are alive, and the one that ends them.
pub struct Health {
    context: Arc<Context>,
    rpc: Arc<Rpc>,
    /// It only saves repeated notices, so it orders nothing.
    has_asked: AtomicBool,
}

impl Health {
    pub fn new(context: &Arc<Context>, rpc: &Arc<Rpc>) -> Self {
        Self {
            context: Arc::clone(context),
            rpc: Arc::clone(rpc),
            has_asked: AtomicBool::new(false),
        }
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
        self.note_question();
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
        self.note_question();
        let mut outcome = Ok(());
        if self.context.transport.map.local_rank(rank).is_none()
            && self.context.transport.is_present(rank)
        {
            // A rank that is silent for longer and still not dead is stopped, and its host answers.
            let silence_limit = settings::LINK_TIMEOUT.get()?.saturating_add(DEATH_REPORT_TIME);
            outcome = self.rpc.send_confirmed(
                rank,
                (0, &ActiveMessage::Ping),
                ("ping", silence_limit),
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
            Some(local) => {
                let victim = &self.context.transport.node.ranks()[local];
                victim.order_end(Order::Die);
                victim.event(WaitChannel::Service).wake();
            }
            // A firewall may drop the failure detector's datagram, but passes an active message.
            None => am_send(&self.context, rank, &ActiveMessage::Kill, &[])?,
        }
        wait::until(
            &self.context,
            self.context.transport.event(WaitChannel::Progress),
            &Deadline::new(timeout),
            |poll| {
                poll.describe(|| format!("proc_kill: rank {rank} has not ended"));
                Ok((!self.context.transport.is_present(rank)
                    || (poll.check_failures && self.force_kill(rank)))
                .then_some(()))
            },
        )
    }

    /// Ends a rank that has not reacted, perhaps because it is stopped. True if it is known to have
    /// ended, although its state does not show that yet.
    fn force_kill(&self, rank: Rank) -> bool {
        let Some(local) = self.context.transport.map.local_rank(rank) else {
            return self.context.transport.fabric().kill(rank);
        };
        if let Some(thread) = self.context.transport.node.thread_of(local) {
            // A stopped rank has to run to end.
            continue_process_of(thread);
        }
        false
    }

    /// Tells the launcher that the program asks about failures, and so may recover from them.
    fn note_question(&self) {
        if !self.has_asked.load(Relaxed)
            && !self.has_asked.swap(true, Relaxed)
            && let Some(launcher) = &*lock(&self.context.launcher)
        {
            launcher.watches_failures();
        }
    }

    /// Tells the launcher that the program knows of this rank's end.
    fn acknowledge_end(&self, rank: Rank) {
        if let Some(launcher) = &*lock(&self.context.launcher) {
            launcher.failure_handled(rank);
        }
    }
}
