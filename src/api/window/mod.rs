//! Windows: distributed arrays that are accessed between fences or under locks.

mod guards;
mod lock;
mod parts;

use std::fmt;

use bytemuck::Pod;

pub use guards::{LocalGuard, LockGuard};

use self::lock::Mode;
use self::parts::Parts;
use super::agreement::all_agree;
use super::group::Group;
use super::local::Local;
use super::number::{Number, Operation};
use super::time_left::time_left;
use crate::error::{ensure, error};
use crate::observe::{Event, Kind, function};
use crate::timeout::Deadline;
use crate::{Error, Rank, Result, Timeout, runtime};

/// An array with a part on each member of a group, which all of them can access.
///
/// It is always in one of two modes, the same on all members:
///
/// | Mode | Starts with | Other parts | This rank's part |
/// |---|---|---|---|
/// | locks | creation, [`final_fence`](Self::final_fence) | [`lock_shared`](Self::lock_shared), [`lock_exclusive`](Self::lock_exclusive) | [`lock_local`](Self::lock_local) |
/// | fence epoch | [`fence`](Self::fence) | [`put`](Self::put), [`get`](Self::get), [`accumulate`](Self::accumulate) | [`local`](Self::local) |
///
/// A call in the wrong mode gives an error. The target of an access makes no call.
///
/// Dropping a window frees this rank's part at once, so call `final_fence` first if other members
/// may still need it.
///
/// ```
/// use gaspi_rs::{Job, Timeout, Window};
///
/// let job = Job::init(Timeout::BLOCK)?;
/// let mut window = Window::from_vec(&job.world(), vec![40u64], Timeout::BLOCK)?;
///
/// let guard = window.lock_exclusive(0, Timeout::BLOCK)?;
/// let mut count = [0];
/// guard.get(0, &mut count)?;
/// guard.put(0, &[count[0] + 1])?;
/// guard.unlock()?;
///
/// window.final_fence(Timeout::BLOCK)?;
/// if job.rank() == 0 {
///     assert_eq!(window.lock_local(Timeout::BLOCK)?[0], 40 + u64::from(job.size()));
/// }
/// # Ok::<(), gaspi_rs::Error>(())
/// ```
///
/// # Locks
///
/// Requests are served in order of arrival, so nobody starves, and a waiter sleeps. A lock belongs
/// to the rank: asking for one that any of its threads holds or awaits gives an error. After a
/// timeout the request is withdrawn.
///
/// If a holder dies, or leaves the job without releasing, every request that conflicts with
/// its lock gives an error from then on. So does every request after a panic under an exclusive lock.
pub struct Window<'job, T: Pod> {
    parts: Parts<'job, T>,
    phase: Phase,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Phase {
    Locks,
    Epoch,
    /// In a fence that has timed out. The other members may have got through it.
    Fencing {
        last: bool,
    },
    /// A fence has failed, so the other members may be in either mode.
    Broken,
}

impl<'job, T: Pod> Window<'job, T> {
    /// Collective: allocates `len` zeroed elements here. Members may differ in `len`.
    pub fn new(group: &Group<'job>, len: usize, timeout: impl Into<Timeout>) -> Result<Self> {
        Self::create(group, len, &[], timeout.into())
    }

    /// As [`Window::new`], with the elements of a `Vec`. They move into memory that the ranks of
    /// this node can map. [`Window::from_slice`] leaves them with the caller for another try.
    pub fn from_vec(
        group: &Group<'job>,
        values: Vec<T>,
        timeout: impl Into<Timeout>,
    ) -> Result<Self> {
        Self::from_slice(group, &values, timeout)
    }

    /// As [`Window::new`], with a copy of `values`.
    pub fn from_slice(
        group: &Group<'job>,
        values: &[T],
        timeout: impl Into<Timeout>,
    ) -> Result<Self> {
        Self::create(group, values.len(), values, timeout.into())
    }

    /// Frees this rank's part, and gives its elements. It does not wait for other ranks: they have
    /// finished with the part after a [`Window::final_fence`].
    pub fn into_vec(self) -> Vec<T> {
        self.parts.local().to_vec()
    }

    /// The number of elements of a member.
    pub fn len_of(&self, rank: Rank) -> Result<usize> {
        self.parts.memory.len_of(rank)
    }

    /// Collective: completes all members' accesses, and starts an epoch.
    pub fn fence(&mut self, timeout: impl Into<Timeout>) -> Result<()> {
        function!("Window::fence")
            .observe(|_| Event::new(Kind::Collective), || self.synchronise(false, timeout.into()))
    }

    /// Collective: completes all members' accesses, and starts no epoch, so that locks can be taken.
    pub fn final_fence(&mut self, timeout: impl Into<Timeout>) -> Result<()> {
        function!("Window::final_fence")
            .observe(|_| Event::new(Kind::Collective), || self.synchronise(true, timeout.into()))
    }

    /// In an epoch: copies `values` to the elements of `rank` from `index` on. The slice is free
    /// again at once, and the values have arrived after the next fence.
    #[inline]
    pub fn put(&self, rank: Rank, index: usize, values: &[T]) -> Result<()> {
        self.check_phase(Phase::Epoch)?;
        self.parts.put(rank, index, values, None)
    }

    /// In an epoch: fills `values` with the elements of `rank` from `index` on, after this rank's
    /// earlier puts. It waits for them for as long as `rank` lives.
    #[inline]
    pub fn get(&self, rank: Rank, index: usize, values: &mut [T]) -> Result<()> {
        self.check_phase(Phase::Epoch)?;
        self.parts.get(rank, index, values)
    }

    /// As [`Window::put`], but combines each value with the element, atomically against all other
    /// accumulates.
    #[inline]
    pub fn accumulate(
        &self,
        rank: Rank,
        index: usize,
        values: &[T],
        operation: Operation,
    ) -> Result<()>
    where
        T: Number,
    {
        self.check_phase(Phase::Epoch)?;
        self.parts.put(rank, index, values, Some(operation.on::<T>()))
    }

    /// In an epoch: this rank's part, which the other members may be writing.
    pub fn local(&self) -> Result<Local<'_, T>> {
        self.check_phase(Phase::Epoch).map(|()| self.parts.local())
    }

    /// Outside an epoch: locks the part of `rank` against exclusive holders.
    pub fn lock_shared(&self, rank: Rank, timeout: impl Into<Timeout>) -> Result<LockGuard<'_, T>> {
        self.lock(rank, Mode::Shared, timeout.into())
    }

    /// Outside an epoch: locks the part of `rank` against all other access.
    pub fn lock_exclusive(
        &self,
        rank: Rank,
        timeout: impl Into<Timeout>,
    ) -> Result<LockGuard<'_, T>> {
        self.lock(rank, Mode::Exclusive, timeout.into())
    }

    /// Outside an epoch: locks this rank's part against all other access, and lends it as a slice.
    pub fn lock_local(&self, timeout: impl Into<Timeout>) -> Result<LocalGuard<'_, T>> {
        self.check_phase(Phase::Locks)?;
        LocalGuard::new(&self.parts, timeout.into())
    }

    fn create(group: &Group<'job>, len: usize, initial: &[T], timeout: Timeout) -> Result<Self> {
        Ok(Self { parts: Parts::new(group, len, initial, timeout)?, phase: Phase::Locks })
    }

    fn lock(&self, rank: Rank, mode: Mode, timeout: Timeout) -> Result<LockGuard<'_, T>> {
        self.check_phase(Phase::Locks)?;
        LockGuard::new(&self.parts, rank, mode, timeout)
    }

    fn synchronise(&mut self, last: bool, timeout: Timeout) -> Result<()> {
        let deadline = Deadline::new(timeout);
        match self.phase {
            Phase::Locks | Phase::Epoch => self.parts.flush(time_left(&deadline))?,
            phase if phase == (Phase::Fencing { last }) => {}
            phase => return Err(wrong_phase(phase)),
        }
        let agreed = runtime::with(|runtime| {
            all_agree(runtime, self.parts.group.id, last.into(), time_left(&deadline))
        });
        self.phase = match &agreed {
            Ok(true) if last => Phase::Locks,
            Ok(true) => Phase::Epoch,
            Err(error) if error.is_timeout() => Phase::Fencing { last },
            _ => Phase::Broken,
        };
        ensure!(agreed?, Group, "some members called fence and others final_fence");
        Ok(())
    }

    #[inline]
    fn check_phase(&self, needed: Phase) -> Result<()> {
        if self.phase == needed { Ok(()) } else { Err(wrong_phase(self.phase)) }
    }
}

/// These are atomic against each other, from any rank, but not against puts or accumulates, and
/// they may overtake those. They wait for as long as the target lives.
impl Window<'_, u64> {
    /// In an epoch: adds to an element of `rank`, wrapping, and gives its old value.
    #[inline]
    pub fn fetch_add(&self, rank: Rank, index: usize, amount: u64) -> Result<u64> {
        self.check_phase(Phase::Epoch)?;
        self.parts.fetch_add(rank, index, amount)
    }

    /// In an epoch: stores `new` in an element of `rank` if it holds `expected`, and gives its old
    /// value.
    #[inline]
    pub fn compare_swap(&self, rank: Rank, index: usize, expected: u64, new: u64) -> Result<u64> {
        self.check_phase(Phase::Epoch)?;
        self.parts.compare_swap(rank, index, expected, new)
    }
}

/// Why a call cannot be made in this phase.
#[cold]
fn wrong_phase(phase: Phase) -> Error {
    match phase {
        Phase::Locks => error!(General, "the window is in no epoch: call fence, or take a lock"),
        Phase::Epoch => {
            error!(General, "the window is in an epoch: call final_fence before a lock")
        }
        Phase::Fencing { last } => {
            let name = if last { "final_fence" } else { "fence" };
            error!(ActiveCollective, "the window's {name} has timed out and has to finish first")
        }
        Phase::Broken => error!(General, "an earlier fence of the window failed"),
    }
}

impl<T: Pod> Drop for Window<'_, T> {
    fn drop(&mut self) {
        // The next window with this id must not inherit a failure.
        let _ = self.parts.flush(Timeout::BLOCK);
    }
}

impl<T: Pod> fmt::Debug for Window<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (ranks, phase) = (self.parts.group.ranks(), self.phase);
        f.debug_struct("Window")
            .field("ranks", &ranks)
            .field("phase", &phase)
            .finish_non_exhaustive()
    }
}
