//! The lock of one part of a window: a fair reader-writer lock in that part's header.
//!
//! Exclusion rests on the word `STATE` alone, which changes only by atomics. Each member also has a
//! slot, which only it writes. The slots order the waiters, tell a releaser whom to wake, and name
//! the holders, so that a waiter can see that one has died. They are read in one copy, which may
//! be stale or torn; at worst a waiter is served out of turn, or sleeps for one more
//! `FAILURE_CHECK_INTERVAL`.
//!
//! A waiter writes its slot and then reads `STATE`, while a releaser changes `STATE` and then reads
//! the slots. So at least one of them sees the other, and no wake-up is lost.

use std::sync::atomic::{Ordering::SeqCst, fence};
use std::time::Duration;

use crate::api::bounce_buffer::Address;
use crate::api::group::Group;
use crate::api::memory::{Memory, not_a_member};
use crate::api::owned_segment::PAGE;
use crate::error::{ensure, error};
use crate::peer_state::PeerState;
use crate::runtime::{self, ReportedWait, Runtime};
use crate::timeout::Deadline;
use crate::{ErrorKind, Rank, Result, Timeout};

// The words of the header.
const STATE: usize = 0;
const TICKETS: usize = 1;
/// Counts the waiters' attempts to take the lock.
const ATTEMPTS: usize = 2;
const SLOTS: usize = 8;

// The fields of `STATE`.
const READER: u64 = 1;
const WRITER: u64 = 1 << 16;
const POISONED: u64 = 1 << 17;
const WAITER: u64 = 1 << 32;

/// A holder's death wakes nobody, so a waiter checks for one this often.
const FAILURE_CHECK_INTERVAL: Duration = Duration::from_millis(250);

pub(super) fn header_bytes(members: usize) -> usize {
    (8 * (SLOTS + members)).next_multiple_of(PAGE)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Mode {
    Shared,
    Exclusive,
}

impl Mode {
    /// What a holder adds to the state.
    fn weight(self) -> u64 {
        if self == Self::Shared { READER } else { WRITER }
    }

    fn fits(self, state: u64) -> bool {
        let holders = state % WAITER;
        if self == Self::Shared { holders < WRITER } else { holders == 0 }
    }
}

/// A member's request, or 0.
#[derive(Clone, Copy)]
struct Slot(u64);

impl Slot {
    const EXCLUSIVE: u64 = 1;
    /// Set from just before the member takes the lock until just after it has released it.
    const HOLDS: u64 = 2;

    /// The ticket is 0 for a member that does not wait.
    fn new(mode: Mode, ticket: u64, holds: bool) -> Self {
        let exclusive = if mode == Mode::Exclusive { Self::EXCLUSIVE } else { 0 };
        Self(ticket << 2 | if holds { Self::HOLDS } else { 0 } | exclusive)
    }

    fn ticket(self) -> u64 {
        self.0 >> 2
    }

    fn is_exclusive(self) -> bool {
        self.0 & Self::EXCLUSIVE != 0
    }

    fn holds_against(self, mode: Mode) -> bool {
        self.0 & Self::HOLDS != 0 && (self.is_exclusive() || mode == Mode::Exclusive)
    }
}

/// This rank's request for the lock of one part.
pub(super) struct Lock<'a> {
    group: &'a Group<'a>,
    memory: &'a Memory,
    pub target: Rank,
    mode: Mode,
    /// The word of this rank's slot, and what it holds.
    word: usize,
    slot: Slot,
}

impl<'a> Lock<'a> {
    pub fn acquire(
        group: &'a Group<'a>,
        memory: &'a Memory,
        target: Rank,
        mode: Mode,
        timeout: Timeout,
    ) -> Result<Self> {
        memory.len_of(target)?;
        let rank = group.job.identity.rank;
        let word = SLOTS + group.ranks().binary_search(&rank).map_err(|_| not_a_member(rank))?;
        let slot = Slot::new(mode, 0, true);
        ensure!(
            memory.compare_swap(target, word, 0, slot.0)? == 0,
            General,
            "rank {rank} already holds or awaits the lock of rank {target}"
        );
        let mut lock = Self { group, memory, target, mode, word, slot };
        if lock.enter(0, false)? {
            return Ok(lock);
        }
        lock.add(STATE, WAITER)?;
        if let Err(error) = runtime::with(|runtime| lock.wait(runtime, &Deadline::new(timeout))) {
            // If this fails too, the target has gone, and its lock with it.
            let _ = lock.give_up();
            return Err(error);
        }
        lock.publish(slot)?;
        Ok(lock)
    }

    /// With `poison`, nobody gets the lock again.
    pub fn release(&mut self, poison: bool) -> Result<()> {
        let change = if poison { POISONED } else { self.mode.weight().wrapping_neg() };
        let state = self.add(STATE, change)?;
        self.publish(Slot(0))?;
        if state >= WAITER { self.wake_next() } else { Ok(()) }
    }

    fn give_up(&mut self) -> Result<()> {
        self.publish(Slot(0))?;
        self.add(STATE, WAITER.wrapping_neg())?;
        self.wake_next()
    }

    fn add(&self, word: usize, amount: u64) -> Result<u64> {
        // These order the data and the slots around the atomic, and pair with the other members'.
        fence(SeqCst);
        let old = self.memory.fetch_add(self.target, word, amount);
        fence(SeqCst);
        old
    }

    fn publish(&mut self, slot: Slot) -> Result<()> {
        self.add(self.word, slot.0.wrapping_sub(self.slot.0))?;
        self.slot = slot;
        Ok(())
    }

    /// Takes the lock if it is free. `state` is a guess at `STATE`, for the first compare-and-swap.
    /// A rank that is not `waiting` yet does not overtake those that are.
    fn enter(&self, mut state: u64, waiting: bool) -> Result<bool> {
        while self.mode.fits(state) && (waiting || state < WAITER) {
            let new = state + self.mode.weight() - if waiting { WAITER } else { 0 };
            let old = self.memory.compare_swap(self.target, STATE, state, new)?;
            if old == state {
                // Pairs with the fence before the last holder's release, in `add`.
                fence(SeqCst);
                return Ok(true);
            }
            state = old;
        }
        Ok(false)
    }

    fn wait(&mut self, runtime: &Runtime, deadline: &Deadline) -> Result<()> {
        let (target, rank) = (self.target, self.group.job.identity.rank);
        let ticket = self.add(TICKETS, 1)? + 1;
        let (window, signal) = (self.memory.segment.id, u32::from(target));
        self.publish(Slot::new(self.mode, ticket, false))?;
        let mut wait = ReportedWait::new(runtime, deadline);
        loop {
            runtime.notifications.reset(window, signal)?;
            let state = self.add(STATE, 0)?;
            ensure!(
                state & POISONED == 0,
                General,
                "a rank panicked while it held the lock of rank {target}"
            );
            let (present, gone) = self.requests()?;
            if !self.mode.fits(state) {
                if self.suspects(&present, &gone).next().is_some() {
                    self.check_holders()?;
                }
            } else if next_in_line(&present).any(|next| next == rank) {
                self.publish(Slot::new(self.mode, ticket, true))?;
                self.add(ATTEMPTS, 1)?;
                if self.enter(state, true)? {
                    return Ok(());
                }
                self.publish(Slot::new(self.mode, ticket, false))?;
                continue;
            }
            if deadline.expired() {
                return Err(ErrorKind::Timeout.into());
            }
            wait.step((window, signal), FAILURE_CHECK_INTERVAL, || self.describe(&present))?;
        }
    }

    /// Names a member that this rank waits for.
    fn describe(&self, present: &[Request]) -> String {
        let holder = present.iter().find(|request| request.slot.holds_against(self.mode));
        let cause = match (holder, next_in_line(present).next()) {
            (Some(holder), _) => format!(": rank {} holds it", holder.rank),
            (None, Some(first)) => format!(": rank {first} is first in line"),
            (None, None) => String::new(),
        };
        format!("the lock of rank {}'s part of a window{cause}", self.target)
    }

    /// The requests of the members that are in the job, and of those that have died or left.
    fn requests(&self) -> Result<(Requests, Requests)> {
        let mut slots = vec![0u64; self.group.ranks().len()];
        let from = Address { window: self.memory.segment.id, rank: self.target, offset: 8 * SLOTS };
        self.group.job.bounce_buffer.get(from, bytemuck::cast_slice_mut(&mut slots))?;
        let requests = self.group.ranks().iter().zip(slots).enumerate();
        let requests = requests.filter(|(_, (_, slot))| *slot != 0).map(|(place, (rank, slot))| {
            Request { rank: *rank, word: SLOTS + place, slot: Slot(slot) }
        });
        runtime::with(|runtime| Ok(requests.partition(|request| runtime.is_present(request.rank))))
    }

    /// The dead or departed members whose slots say that they hold the lock. There are none while a
    /// live member's slot says so too, since that explains the wait.
    fn suspects<'r>(
        &self,
        present: &[Request],
        gone: &'r [Request],
    ) -> impl Iterator<Item = &'r Request> + use<'r> {
        let mode = self.mode;
        let is_explained = present.iter().any(|request| request.slot.holds_against(mode));
        gone.iter().filter(move |request| !is_explained && request.slot.holds_against(mode))
    }

    /// Fails if a dead or departed member holds the lock. A member that died while only trying for
    /// the lock leaves the same slot, so the lock must also be taken with no live member holding it.
    /// While this rank waits only waiters can get the lock, so a live holder would show in the slots
    /// or would have changed `ATTEMPTS`.
    fn check_holders(&self) -> Result<()> {
        let (target, attempts) = (self.target, self.add(ATTEMPTS, 0)?);
        let (present, gone) = self.requests()?;
        for &Request { rank, word, .. } in self.suspects(&present, &gone) {
            // It may have released the lock and left since the slots were read.
            if Slot(self.add(word, 0)?).holds_against(self.mode) {
                let has_moved_on =
                    self.mode.fits(self.add(STATE, 0)?) || self.add(ATTEMPTS, 0)? != attempts;
                if !has_moved_on {
                    let error = error!(
                        General,
                        "rank {rank} died or left the job while it held the lock of rank {target}"
                    );
                    // `runtime::with` finds out which of the two it was.
                    return Err(error.with_peer(rank, PeerState::Present));
                }
            }
        }
        Ok(())
    }

    fn wake_next(&self) -> Result<()> {
        let (buffer, window) = (&self.group.job.bounce_buffer, self.memory.segment.id);
        // It fails if the target has dropped the window since, which its waiters find out anyway.
        let (present, _) = self.requests().unwrap_or_default();
        next_in_line(&present).try_for_each(|rank| buffer.signal(window, rank, self.target.into()))
    }
}

struct Request {
    rank: Rank,
    word: usize,
    slot: Slot,
}

type Requests = Vec<Request>;

/// The first waiter if that is a writer, or else the readers before the first writer.
fn next_in_line(requests: &[Request]) -> impl Iterator<Item = Rank> {
    let waiters = || requests.iter().filter(|request| request.slot.ticket() != 0);
    let tickets = |writers_only: bool| {
        let slots = waiters().map(|request| request.slot);
        slots.filter(move |slot| slot.is_exclusive() || !writers_only).map(Slot::ticket)
    };
    let (first, first_writer) = (tickets(false).min(), tickets(true).min().unwrap_or(u64::MAX));
    waiters()
        .filter(move |Request { slot, .. }| {
            Some(slot.ticket()) == first || slot.ticket() < first_writer
        })
        .map(|request| request.rank)
}

#[cfg(test)]
mod tests {
    use super::Mode::{Exclusive, Shared};
    use super::*;

    fn next(line: &[(Mode, u64)]) -> Vec<Rank> {
        let request = |(rank, &(mode, ticket))| Request {
            rank,
            word: 0,
            slot: Slot::new(mode, ticket, ticket == 0),
        };
        next_in_line(&(0..).zip(line).map(request).collect::<Vec<_>>()).collect()
    }

    #[test]
    fn waiters_go_by_ticket_and_readers_together() {
        assert_eq!(next(&[(Exclusive, 0)]), []);
        assert_eq!(next(&[(Shared, 0), (Shared, 9), (Exclusive, 8)]), [2]);
        assert_eq!(next(&[(Shared, 4), (Exclusive, 5), (Shared, 3), (Shared, 6)]), [0, 2]);
        assert_eq!(next(&[(Exclusive, 7), (Exclusive, 2)]), [1]);
    }
}
