//! What a queue remembers of its posts: the tagged ones, and all that had not succeeded on return.

use std::collections::VecDeque;

use crate::transport::request::Failure;
use crate::transport::{Ticket, Transport};

struct Entry {
    /// Counts the entries of the queue.
    number: u64,
    ticket: Ticket,
}

struct Untagged {
    entry: Entry,
    /// Where its slots lie among all untagged slots that the queue has ever given out.
    first_slot: u64,
    slots: u32,
}

#[derive(Default)]
pub struct RequestLog {
    tagged: VecDeque<(u64, Entry)>,
    untagged: VecDeque<Untagged>,
    /// Slots that belong to tagged posts, some of which may still be on their way into the log.
    pub tagged_slots: u32,
    /// How many untagged slots have been freed. It only has to be right while there are entries.
    pub freed_slots: u64,
    last_number: u64,
    /// The entries that later posts must not overtake by a plain copy.
    ordering: u32,
    /// The first failure that no call has reported.
    pub failure: Option<Failure>,
}

/// Asks for an entry's outcome, and keeps it.
#[inline]
fn settle(
    entry: &mut Entry,
    transport: &Transport,
    ordering: &mut u32,
    first: &mut Option<Failure>,
) -> Option<Result<(), Failure>> {
    if let Ticket::Settled(outcome) = entry.ticket {
        return Some(outcome);
    }
    let outcome = transport.take_outcome(entry.ticket)?;
    *ordering -= u32::from(entry.ticket.blocks_direct_copies());
    entry.ticket = Ticket::Settled(outcome);
    *first = first.or(outcome.err());
    Some(outcome)
}

impl RequestLog {
    /// Whether a wait has nothing to do here.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.untagged.is_empty() && self.tagged.is_empty() && self.failure.is_none()
    }

    #[inline]
    pub fn blocks_direct_copies(&self) -> bool {
        self.ordering > 0
    }

    pub fn last_number(&self) -> u64 {
        self.last_number
    }

    #[inline]
    fn entry(&mut self, ticket: Ticket) -> Entry {
        self.last_number += 1;
        self.ordering += u32::from(ticket.blocks_direct_copies());
        if let Ticket::Settled(Err(failure)) = ticket {
            self.failure.get_or_insert(failure);
        }
        Entry { number: self.last_number, ticket }
    }

    pub fn push_tagged(&mut self, tag: u64, ticket: Ticket) {
        let entry = self.entry(ticket);
        self.tagged.push_back((tag, entry));
    }

    /// `ahead` untagged slots were taken when the post took its own.
    #[inline]
    pub fn push_untagged(&mut self, ahead: u32, slots: u32, ticket: Ticket) {
        let (entry, first_slot) = (self.entry(ticket), self.freed_slots + u64::from(ahead));
        self.untagged.push_back(Untagged { entry, first_slot, slots });
    }

    /// Whether the entries up to `number` are complete, apart from those that a mark speaks for.
    pub fn settle_unmarked(&mut self, transport: &Transport, number: u64) -> bool {
        let tagged = self.tagged.iter_mut().map(|(_, entry)| entry);
        let entries = self.untagged.iter_mut().map(|post| &mut post.entry).chain(tagged);
        entries
            .filter(|entry| entry.number <= number && !entry.ticket.is_covered_by_marks())
            .all(|entry| settle(entry, transport, &mut self.ordering, &mut self.failure).is_some())
    }

    /// Drops the untagged entries up to `number`, which are complete.
    pub fn forget_untagged(&mut self, number: u64) {
        let count = self.untagged.partition_point(|post| post.entry.number <= number);
        self.untagged.drain(..count);
    }

    /// Drops everything, and gives the number of tagged entries.
    pub fn clear(&mut self) -> u32 {
        self.untagged.clear();
        (self.ordering, self.failure) = (0, None);
        self.tagged.drain(..).count() as u32
    }

    /// Takes out up to `limit` tagged posts that are complete, in any order, and gives their number.
    pub fn take_tagged(
        &mut self,
        transport: &Transport,
        limit: u32,
        mut hand_out: impl FnMut(u64, bool),
    ) -> u32 {
        let (mut index, mut count) = (0, 0);
        while let Some((tag, entry)) = self.tagged.get_mut(index).filter(|_| count < limit) {
            match settle(entry, transport, &mut self.ordering, &mut self.failure) {
                Some(outcome) => {
                    hand_out(*tag, outcome.is_ok());
                    self.tagged.remove(index);
                    count += 1;
                }
                None => index += 1,
            }
        }
        count
    }

    /// Takes out the oldest of `taken` untagged slots, as far as they are complete and fared alike, and
    /// at most `limit`. Gives their number, and whether they succeeded.
    pub fn take_untagged(&mut self, transport: &Transport, taken: u32, limit: u32) -> (u32, bool) {
        let logged = self.untagged.iter().take(taken as usize).map(|post| post.slots);
        let Some(oldest) = self.untagged.front() else { return (taken.min(limit), true) };
        // Slots with no entry succeeded in their post. A post that raced with a wait has too high a place.
        let ahead = oldest.first_slot.saturating_sub(self.freed_slots).min(limit.into()) as u32;
        let ahead = if ahead > 0 { ahead.min(taken.saturating_sub(logged.sum())) } else { 0 };
        if ahead > 0 {
            return (ahead, true);
        }
        let oldest = &mut self.untagged[0];
        let Some(outcome) =
            settle(&mut oldest.entry, transport, &mut self.ordering, &mut self.failure)
        else {
            return (0, true);
        };
        let count = oldest.slots.min(limit);
        oldest.slots -= count;
        if oldest.slots == 0 {
            self.untagged.pop_front();
        }
        (count, outcome.is_ok())
    }

    /// After failures have been handed out: a wait reports only those that are still in the log.
    pub fn recount_failures(&mut self, transport: &Transport) {
        let tagged = self.tagged.iter_mut().map(|(_, entry)| entry);
        let entries = self.untagged.iter_mut().map(|post| &mut post.entry).chain(tagged);
        let outcomes =
            entries.filter_map(|entry| settle(entry, transport, &mut self.ordering, &mut None));
        self.failure = outcomes.fold(None, |first, outcome| first.or(outcome.err()));
    }
}
