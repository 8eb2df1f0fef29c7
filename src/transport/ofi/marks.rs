//! Answering whether requests are complete, and hurrying those that someone waits for.

use std::sync::atomic::Ordering::Release;

use super::engine::Engine;
use super::port::LETTERS;
use super::{Mark, QUEUES};
use crate::Rank;
use crate::transport::request::Failure;

/// What a mark waits for among the posts up to its number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    Nothing,
    /// The completion of one queue's posts.
    Queue(usize),
    /// The arrival of every write and notification.
    Writes,
}

/// The ranks whose requests count, ascending. `None` is every rank.
pub type Targets<'a> = Option<&'a [Rank]>;

impl Engine {
    pub fn mark(&mut self, scope: Scope, targets: Targets<'_>) -> Mark {
        self.port.epoch = self.port.epoch.wrapping_add(1);
        let mut mark = Mark { scope, number: self.posts };
        self.reached(&mut mark, targets);
        mark
    }

    pub fn reached(&mut self, mark: &mut Mark, targets: Targets<'_>) -> bool {
        let number = mark.number;
        let reached = match mark.scope {
            Scope::Nothing => true,
            Scope::Queue(queue) => self.queue_reached(queue, number, false, targets),
            // Every queue is asked, so that their acknowledgements come together.
            Scope::Writes => {
                (0..QUEUES)
                    .filter(|&queue| !self.queue_reached(queue, number, true, targets))
                    .count()
                    == 0
            }
        };
        if reached {
            mark.scope = Scope::Nothing;
        }
        reached
    }

    fn queue_reached(
        &mut self,
        queue: usize,
        mark: u64,
        arrived: bool,
        targets: Targets<'_>,
    ) -> bool {
        // Purged requests still travel, and must not land after a collective with their target.
        let purged = if targets.is_some() { 0 } else { self.port.queues[queue].purged };
        let (mut reached, mut index) = (true, 0);
        while let Some(&rank) = self.port.queues[queue].active.get(index) {
            let (peer, port) = self.peer(rank);
            let lane = peer.lane(queue);
            let lane = &mut peer.lanes[lane];
            if lane.is_idle() {
                lane.listed = false;
                port.queues[queue].active.swap_remove(index);
                self.publish_if_idle(queue);
                continue;
            }
            let counts = targets.is_none_or(|ranks| ranks.binary_search(&rank).is_ok());
            if counts && lane.posted.min(mark) > purged {
                reached &= self.lane_reached(queue, rank, mark, arrived);
            }
            index += 1;
        }
        reached
    }

    fn lane_reached(&mut self, queue: usize, rank: Rank, mark: u64, arrived: bool) -> bool {
        let (peer, _) = self.peer(rank);
        let index = peer.lane(queue);
        let (lane, link) = (&peer.lanes[index], &mut peer.link);
        if lane.is_behind(mark) {
            return false;
        }
        let end = lane.arrival_end(mark, arrived);
        link.await_acknowledgement(end);
        let in_place = end == 0;
        link.expects_wait |= !in_place && !arrived && queue != LETTERS;
        // A refused packet is tried again by each pass.
        if link.has_cargo() && !link.blocked {
            self.flush(rank);
        }
        let (peer, _) = self.peer(rank);
        if arrived { in_place } else { peer.lanes[index].first_incomplete(peer.link.next) > mark }
    }

    pub fn outcome(
        &mut self,
        queue: usize,
        rank: Rank,
        number: u64,
    ) -> Option<Result<(), Failure>> {
        let (peer, _) = self.peer(rank);
        let index = peer.lane(queue);
        let complete = peer.lanes[index].first_incomplete(peer.link.next) > number
            || self.lane_reached(queue, rank, number, false);
        complete.then(|| self.peer(rank).0.lanes[index].result(number, rank))
    }

    pub fn take_failure(&mut self, queue: usize) -> Option<Failure> {
        let failure = self.port.queues[queue].failure.take();
        self.publish_if_idle(queue);
        failure
    }

    pub fn purge(&mut self, queue: usize) {
        self.port.queues[queue].purged = self.posts;
        self.take_failure(queue);
    }

    fn publish_if_idle(&self, queue: usize) {
        let record = &self.port.queues[queue];
        if record.active.is_empty() && record.failure.is_none() {
            self.published.busy_queues.fetch_and(!(1 << queue), Release);
        }
    }
}
