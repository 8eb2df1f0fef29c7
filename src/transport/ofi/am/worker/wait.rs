//! Finding out whether a queue's posts are complete, and how they ended.

use std::sync::atomic::Ordering::Release;

use super::Worker;
use crate::Rank;
use crate::transport::ofi::backlog::{PutWatch, limit_after_purge};
use crate::transport::request::Failure;

impl Worker {
    /// The caller starts to wait. Gives the number of the latest post.
    #[inline(always)]
    pub fn begin_wait(&mut self) -> u64 {
        self.waits = self.waits.wrapping_add(1);
        self.posts
    }

    /// Whether a queue's posts up to `number` are complete, or with `arrived` whether their writes
    /// and notifications have been applied. Only posts to `targets` count, if it is given.
    pub fn queue_reached(
        &mut self,
        queue: usize,
        number: u64,
        arrived: bool,
        targets: Option<&[Rank]>,
    ) -> bool {
        // Purged requests still travel, and must not land after a collective with their target.
        let purged = if targets.is_some() { 0 } else { self.resources.status[queue].purged() };
        let (mut reached, mut index) = (true, 0);
        while let Some(&rank) = self.active[queue].get(index) {
            let tx = self.peer(rank).sender.tx(queue);
            if tx.unlist_if_idle() {
                self.active[queue].swap_remove(index);
                self.clear_busy_if_idle(queue);
                continue;
            }
            let counts = targets.is_none_or(|ranks| ranks.binary_search(&rank).is_ok());
            if counts && tx.posted().min(number) > purged {
                reached &= self.await_posts(queue, rank, number, arrived);
            }
            index += 1;
        }
        reached
    }

    #[inline]
    fn await_posts(&mut self, queue: usize, rank: Rank, number: u64, arrived: bool) -> bool {
        let sender = &mut self.peers.get(&mut self.resources, rank).sender;
        let reached = sender.await_posts(&mut self.resources, queue, number, arrived);
        if sender.connection.must_retry() {
            self.follow_up(rank, true);
        }
        reached
    }

    pub fn outcome(
        &mut self,
        queue: usize,
        rank: Rank,
        number: u64,
    ) -> Option<Result<(), Failure>> {
        let sender = &mut self.peer(rank).sender;
        let left = sender.connection.next();
        let is_complete = sender.tx(queue).first_incomplete(left) > number
            || self.await_posts(queue, rank, number, false);
        is_complete.then(|| self.peer(rank).sender.tx(queue).result(number, rank))
    }

    pub fn take_failure(&mut self, queue: usize) -> Option<Failure> {
        let failure = self.resources.status[queue].take_failure();
        self.clear_busy_if_idle(queue);
        failure
    }

    pub fn purge(&mut self, queue: usize, discard: bool) {
        let earlier = self.resources.status[queue].purge(self.posts);
        for &rank in &self.active[queue] {
            let backlog = &mut self.peers.get(&mut self.resources, rank).sender.tx(queue).backlog;
            let mut watch = PutWatch::default();
            backlog.retain(|waiting| watch.keeps(waiting.op()));
            if discard {
                limit_after_purge(backlog, rank, |waiting| waiting.number > earlier);
            }
        }
        self.clear_busy_if_idle(queue);
    }

    fn clear_busy_if_idle(&self, queue: usize) {
        if self.active[queue].is_empty() && !self.resources.status[queue].has_failure() {
            self.busy.0.fetch_and(!(1 << queue), Release);
        }
    }
}
