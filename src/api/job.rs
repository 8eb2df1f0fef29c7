//! Joining and leaving the job, and the health of its ranks.

use std::fmt;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};

use super::group::Group;
use super::observed::observed;
use super::options::JobOptions;
use super::state::JobState;
use crate::error::ensure;
use crate::observe::{Event, Kind, function};
use crate::{Rank, Result, Timeout, runtime};

/// Whether a `Job` exists. The runtime's own state cannot tell, since C code may end the job while
/// the `Job` lives on.
static CLAIMED: AtomicBool = AtomicBool::new(false);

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
    pub(super) state: JobState,
    /// Dropped last, since the state still needs the runtime to free its segments.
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
        // Pairs with the swap in `init_with`.
        CLAIMED.store(false, Release);
    }
}

impl Job {
    /// Joins the job, and returns once every rank has. A process has one job at a time, and may
    /// join again after dropping it.
    pub fn init(timeout: impl Into<Timeout>) -> Result<Self> {
        Self::init_with(&JobOptions::new(), timeout)
    }

    /// As [`Job::init`], with other limits.
    pub fn init_with(options: &JobOptions, timeout: impl Into<Timeout>) -> Result<Self> {
        let (config, timeout) = (options.config()?, timeout.into());
        ensure!(!CLAIMED.swap(true, Acquire), AlreadyInitialized, "this process has a Job already");
        let mut membership = Membership { joined: false };
        runtime::init(config, timeout)?;
        membership.joined = true;
        Ok(Self { state: runtime::with(JobState::new)?, _membership: membership })
    }

    /// This process's number, from 0.
    #[inline]
    pub fn rank(&self) -> Rank {
        self.state.identity.rank
    }

    /// The number of ranks.
    #[inline]
    pub fn size(&self) -> Rank {
        self.state.identity.size
    }

    /// This process's number among the ranks of its host.
    pub fn local_rank(&self) -> Rank {
        self.state.identity.local_rank
    }

    /// The number of ranks on this host.
    pub fn local_size(&self) -> Rank {
        self.state.identity.local_size
    }

    /// The group of all ranks.
    pub fn world(&self) -> Group<'_> {
        Group::world(&self.state)
    }

    /// Makes a group. Each of `ranks`, which may come in any order, calls this with the same set.
    pub fn group(
        &self,
        ranks: impl IntoIterator<Item = Rank>,
        timeout: impl Into<Timeout>,
    ) -> Result<Group<'_>> {
        let mut ranks: Vec<_> = ranks.into_iter().collect();
        ranks.sort_unstable();
        let members = ranks.into();
        let create = || self.state.creations.group(&members, timeout.into());
        let id = function!("Job::group").observe(|_| Event::new(Kind::Collective), create)?;
        Ok(Group { job: &self.state, id, members })
    }

    /// Fails if `rank` is dead. One that has dropped its `Job` is not.
    pub fn ping(&self, rank: Rank, timeout: impl Into<Timeout>) -> Result<()> {
        let timeout = timeout.into();
        observed(
            function!("Job::ping"),
            |_| Event::new(Kind::Other).peer(rank),
            |runtime| runtime.health.ping(rank, timeout),
        )
    }

    /// Ends another rank's process, and returns once it has gone.
    pub fn kill(&self, rank: Rank, timeout: impl Into<Timeout>) -> Result<()> {
        let timeout = timeout.into();
        runtime::with(|runtime| runtime.health.kill(rank, timeout))
    }

    /// Ends every rank of the job with this exit status, under any launcher. It flushes this rank's
    /// stdout, and no rank runs destructors or exit handlers.
    pub fn abort(&self, status: u8) -> ! {
        let _ = std::io::Write::flush(&mut std::io::stdout());
        runtime::abort(status)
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
        self.state.fmt(f)
    }
}
