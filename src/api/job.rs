//! Joining and leaving the job, and the health of its ranks.

use std::fmt;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Arc, Mutex};

use super::Group;
use super::making::{Making, Purpose, make};
use super::queue::Queues;
use super::window::Courier;
use crate::error::ensure;
use crate::runtime::{self, Identity};
use crate::{Config, Rank, Result, Timeout};

/// Whether a `Job` exists. The core cannot tell, since C code may end the job under it.
static CLAIMED: AtomicBool = AtomicBool::new(false);

const CONFIG: Config = Config {
    // Queue 0 is left to C code. A `Queue` creates its own.
    queue_num: 1,
    // Each window has a group.
    group_max: 255,
    allreduce_buf_size: 64 << 10,
    ..Config::DEFAULT
};

/// This process's part in its job. Dropping it leaves the job, without waiting for the other ranks.
///
/// ```
/// use std::time::Duration;
///
/// let job = gaspi_rs::Job::init(Duration::from_secs(60))?;
/// println!("rank {} of {}", job.rank(), job.size());
/// job.world().barrier(Duration::from_secs(60))?;
/// # Ok::<(), gaspi_rs::Error>(())
/// ```
pub struct Job {
    identity: Identity,
    pub(super) everyone: Arc<[Rank]>,
    /// The makings that have timed out.
    pub(super) unfinished: Mutex<Vec<Making>>,
    pub(super) queues: Queues,
    pub(super) courier: Courier,
    _membership: Membership,
}

/// The claim to be the process's one job, which also undoes an init that fails half way.
struct Membership {
    joined: bool,
}

impl Drop for Membership {
    fn drop(&mut self) {
        if self.joined {
            // It fails only if C code has left the job already.
            let _ = runtime::term(Timeout::BLOCK);
        }
        // Pairs with the swap in `init`.
        CLAIMED.store(false, Release);
    }
}

impl Job {
    /// Joins the job, and returns once every rank has. A process has one job at a time, and may
    /// join again after dropping it.
    pub fn init(timeout: impl Into<Timeout>) -> Result<Self> {
        let timeout = timeout.into();
        ensure!(!CLAIMED.swap(true, Acquire), AlreadyInitialized, "this process has a Job already");
        let mut membership = Membership { joined: false };
        runtime::init(&CONFIG, timeout)?;
        membership.joined = true;
        let (identity, courier) =
            runtime::with(|runtime| Ok((runtime.identity(), Courier::new(runtime)?)))?;
        Ok(Self {
            identity,
            everyone: (0..identity.size).collect(),
            unfinished: Mutex::default(),
            queues: Queues::default(),
            courier,
            _membership: membership,
        })
    }

    /// This process's number, from 0.
    #[inline]
    pub fn rank(&self) -> Rank {
        self.identity.rank
    }

    /// The number of ranks.
    #[inline]
    pub fn size(&self) -> Rank {
        self.identity.size
    }

    /// This process's number among the ranks of its host.
    pub fn local_rank(&self) -> Rank {
        self.identity.local_rank
    }

    /// The number of ranks on this host.
    pub fn local_size(&self) -> Rank {
        self.identity.local_size
    }

    /// The group of all ranks.
    pub fn world(&self) -> Group<'_> {
        Group::world(self)
    }

    /// Makes a group. Each of `ranks`, which may come in any order, calls this with the same set.
    pub fn group(
        &self,
        ranks: impl IntoIterator<Item = Rank>,
        timeout: impl Into<Timeout>,
    ) -> Result<Group<'_>> {
        let mut ranks: Vec<_> = ranks.into_iter().collect();
        ranks.sort_unstable();
        let made = make(self, ranks.into(), (Purpose::Group, 0), |_| Ok(()), timeout.into());
        made.map(|(group, _)| group)
    }

    /// Fails if `rank` is dead. One that has dropped its `Job` is not.
    pub fn ping(&self, rank: Rank, timeout: impl Into<Timeout>) -> Result<()> {
        let timeout = timeout.into();
        runtime::with(|runtime| runtime.health.ping(rank, timeout))
    }

    /// Ends another rank's process, and returns once it has gone.
    pub fn kill(&self, rank: Rank, timeout: impl Into<Timeout>) -> Result<()> {
        let timeout = timeout.into();
        runtime::with(|runtime| runtime.health.kill(rank, timeout))
    }

    /// The ranks that are known to be dead, ascending. `gaspi_run` takes a death that this or
    /// [`Job::ping`] has reported as one that the program deals with.
    pub fn dead_ranks(&self) -> Result<Vec<Rank>> {
        let mut ranks = Vec::new();
        runtime::with(|runtime| {
            runtime.health.states(|rank, dead| ranks.extend(dead.then_some(rank)))
        })?;
        Ok(ranks)
    }
}

impl fmt::Debug for Job {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (rank, size) = (self.rank(), self.size());
        f.debug_struct("Job").field("rank", &rank).field("size", &size).finish_non_exhaustive()
    }
}
