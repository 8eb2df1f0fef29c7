//! Posting writes, reads and notifications: the checks, and the slots that they take.

mod delivery;

use std::iter;

use super::notifications::no_such_notification;
use super::queues::Queue;
use super::{Notification, Runtime};
use crate::error::{ensure, error};
use crate::sync::epoch::Pin;
use crate::transport::request::Direction;
use crate::{Rank, Result};

/// A range of one of this rank's segments, and as long a range of a segment of the target.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Transfer {
    pub local_segment: u8,
    pub local_offset: u64,
    pub remote_segment: u8,
    pub remote_offset: u64,
    pub size: u64,
}

/// What all elements of one post share. A read sets its notification here, a write at the target.
#[derive(Clone, Copy)]
struct Post {
    direction: Direction,
    rank: Rank,
    notification: Option<Notification>,
    queue: u8,
}

/// The steps of the longest list, with its notification.
const LIST_STEPS: usize = 256;

fn check_value(notification: Option<Notification>) -> Result<()> {
    let unset = notification.is_some_and(|notification| notification.value == 0);
    ensure!(!unset, NotificationValue, "a notification's value must not be 0");
    Ok(())
}

impl Runtime {
    /// Copies to `rank`. The source may be reused after [`Runtime::wait`].
    pub fn write(&self, rank: Rank, transfer: &Transfer, queue: u8) -> Result<()> {
        self.post_one(
            Post { direction: Direction::Write, rank, notification: None, queue },
            transfer,
        )
    }

    /// Copies from `rank`. The bytes are in place after [`Runtime::wait`].
    pub fn read(&self, rank: Rank, transfer: &Transfer, queue: u8) -> Result<()> {
        self.post_one(
            Post { direction: Direction::Read, rank, notification: None, queue },
            transfer,
        )
    }

    /// Writes, then sets a notification of the remote segment.
    pub fn write_notify(
        &self,
        rank: Rank,
        transfer: &Transfer,
        id: u32,
        value: u32,
        queue: u8,
    ) -> Result<()> {
        let notification = Some(Notification { segment: transfer.remote_segment, id, value });
        self.post_one(Post { direction: Direction::Write, rank, notification, queue }, transfer)
    }

    /// Reads, then sets a notification of the local segment to 1.
    pub fn read_notify(&self, rank: Rank, transfer: &Transfer, id: u32, queue: u8) -> Result<()> {
        let notification = Some(Notification { segment: transfer.local_segment, id, value: 1 });
        self.post_one(Post { direction: Direction::Read, rank, notification, queue }, transfer)
    }

    /// Sets a notification at `rank`, after the earlier writes to it on this queue.
    pub fn notify(&self, rank: Rank, notification: Notification, queue: u8) -> Result<()> {
        self.check_known(notification.segment)?;
        self.check_rank(rank)?;
        let post =
            Post { direction: Direction::Write, rank, notification: Some(notification), queue };
        let slots = self.queue(queue)?;
        check_value(post.notification)?;
        self.accept::<1>(&Pin::new(), post, iter::empty(), slots, 1)
    }

    /// Writes every element, then sets the notification at `rank`.
    pub fn write_list(
        &self,
        rank: Rank,
        list: impl ExactSizeIterator<Item = Transfer> + Clone,
        notification: Option<Notification>,
        queue: u8,
    ) -> Result<()> {
        check_value(notification)?;
        self.post_list(Post { direction: Direction::Write, rank, notification, queue }, list)
    }

    /// Reads every element, then sets the notification here to 1.
    pub fn read_list(
        &self,
        rank: Rank,
        list: impl ExactSizeIterator<Item = Transfer> + Clone,
        notification: Option<Notification>,
        queue: u8,
    ) -> Result<()> {
        let notification =
            notification.map(|notification| Notification { value: 1, ..notification });
        self.post_list(Post { direction: Direction::Read, rank, notification, queue }, list)
    }

    fn post_one(&self, post: Post, transfer: &Transfer) -> Result<()> {
        let pin = Pin::new();
        self.check_ends(&pin, post.rank, transfer)?;
        let queue = self.queue(post.queue)?;
        self.check_size(transfer.size)?;
        check_value(post.notification)?;
        let slots = u32::from(transfer.size > 0 || post.notification.is_some());
        self.accept::<2>(&pin, post, iter::once(*transfer), queue, slots)
    }

    fn post_list(
        &self,
        post: Post,
        list: impl ExactSizeIterator<Item = Transfer> + Clone,
    ) -> Result<()> {
        let queue = self.queue(post.queue)?;
        let (length, limit) = (list.len(), self.config.rw_list_elem_max as usize);
        ensure!(
            length <= limit,
            Count,
            "a list of {length} is longer than rw_list_elem_max ({limit})"
        );
        let pin = Pin::new();
        let mut slots = u32::from(post.notification.is_some());
        for transfer in list.clone() {
            self.check_ends(&pin, post.rank, &transfer)?;
            self.check_size(transfer.size)?;
            slots += u32::from(transfer.size > 0);
        }
        self.check_rank(post.rank)?;
        self.accept::<LIST_STEPS>(&pin, post, list, queue, slots)
    }

    #[inline]
    fn check_ends(&self, pin: &Pin, rank: Rank, transfer: &Transfer) -> Result<()> {
        self.check_local(pin, transfer.local_segment, transfer.local_offset, transfer.size)?;
        self.check_remote(
            pin,
            (transfer.remote_segment, rank),
            transfer.remote_offset,
            transfer.size,
        )?;
        Ok(())
    }

    #[inline]
    pub(super) fn check_size(&self, size: u64) -> Result<()> {
        let limit = self.config.transfer_size_max;
        ensure!(size <= limit, TransferSize, "{size} bytes exceed transfer_size_max ({limit})");
        Ok(())
    }

    fn check_notification(&self, pin: &Pin, post: Post) -> Result<()> {
        let Some(Notification { segment, id, .. }) = post.notification else { return Ok(()) };
        let rank = if post.direction == Direction::Read { self.identity.rank } else { post.rank };
        let view = self.remote_view(pin, segment, rank)?;
        let count = view.map_or(self.config.notification_num, |view| view.descriptor.notifications);
        if id >= count {
            return Err(no_such_notification(id, count as usize));
        }
        view.map(drop).ok_or_else(|| {
            error!(Segment, "segment {segment} of rank {rank} is not available here")
        })
    }

    /// The last checks, then the work: at most `STEPS` elements and notifications.
    #[inline]
    fn accept<const STEPS: usize>(
        &self,
        pin: &Pin,
        post: Post,
        list: impl Iterator<Item = Transfer>,
        queue: &Queue,
        slots: u32,
    ) -> Result<()> {
        self.check_notification(pin, post)?;
        self.reserve(queue, slots)?;
        if slots == 0 {
            return Ok(());
        }
        let list = list.filter(|transfer| transfer.size > 0);
        match self.map.member(post.rank) {
            Some(member) => {
                if let Err(failure) = self.deliver_near(pin, post, member, list)? {
                    queue.fail(failure);
                }
            }
            None => {
                queue.use_network();
                self.deliver_far::<STEPS>(pin, post, list);
            }
        }
        Ok(())
    }
}
