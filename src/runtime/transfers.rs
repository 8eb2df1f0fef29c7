//! Posting writes, reads and notifications: the checks, and the slots that they take.

mod delivery;

use std::iter;

use super::notifications::no_such_notification;
use super::queues::Queue;
use super::{Notification, Runtime};
use crate::error::{ensure, error};
use crate::sync::epoch::Pin;
use crate::sync::lock;
use crate::transport::combine::{Combine, Datatype};
use crate::transport::fabric::Ticket;
use crate::transport::request::{Direction, Failure};
use crate::transport::shm::node::Topic;
use crate::{ErrorKind, Rank, Result, report};

/// A range of one of this rank's segments, and as long a range of a segment of the target.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Transfer {
    pub local_segment: u8,
    pub local_offset: u64,
    pub remote_segment: u8,
    pub remote_offset: u64,
    pub size: u64,
}

impl Transfer {
    /// Whether both ranges are made of whole elements.
    #[inline(always)]
    pub(super) fn is_aligned_for(&self, datatype: Datatype) -> bool {
        (self.local_offset | self.remote_offset | self.size) & (datatype.size() as u64 - 1) == 0
    }
}

/// What all elements of one post share. A read sets its notification here, a write at the target.
#[derive(Clone, Copy)]
pub(crate) struct Post {
    pub direction: Direction,
    pub rank: Rank,
    pub notification: Option<Notification>,
    pub queue: u8,
    pub mode: Mode,
}

#[derive(Clone, Copy)]
pub(crate) enum Mode {
    Plain,
    Accumulate(Combine),
    /// It takes one slot, whatever it holds. With a tag, a wait leaves its completion alone.
    Submitted {
        tag: Option<u64>,
    },
}

impl Post {
    #[inline]
    fn plain(
        direction: Direction,
        rank: Rank,
        notification: Option<Notification>,
        queue: u8,
    ) -> Self {
        Self { direction, rank, notification, queue, mode: Mode::Plain }
    }

    #[inline]
    fn accumulating(rank: Rank, how: Combine, queue: u8) -> Self {
        Self { mode: Mode::Accumulate(how), ..Self::plain(Direction::Write, rank, None, queue) }
    }
}

/// The steps of the longest list, with its notification.
const LIST_STEPS: usize = 256;

fn check_value(notification: Option<Notification>) -> Result<()> {
    let unset = notification.is_some_and(|notification| notification.value == 0);
    ensure!(!unset, NotificationValue, "a notification's value must not be 0");
    Ok(())
}

#[inline]
fn check_alignment(mode: Mode, transfer: &Transfer) -> Result<()> {
    let Mode::Accumulate(Combine { datatype, .. }) = mode else { return Ok(()) };
    let Transfer { local_offset, remote_offset, size, .. } = *transfer;
    ensure!(
        transfer.is_aligned_for(datatype),
        Unaligned,
        "offsets {local_offset} and {remote_offset} and size {size} are not all multiples of {}",
        datatype.size()
    );
    Ok(())
}

impl Runtime {
    /// Copies to `rank`. The source may be reused after [`Runtime::wait`].
    pub fn write(&self, rank: Rank, transfer: &Transfer, queue: u8) -> Result<()> {
        self.post_one(Post::plain(Direction::Write, rank, None, queue), transfer)
    }

    /// Copies from `rank`. The bytes are in place after [`Runtime::wait`].
    pub fn read(&self, rank: Rank, transfer: &Transfer, queue: u8) -> Result<()> {
        self.post_one(Post::plain(Direction::Read, rank, None, queue), transfer)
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
        self.post_one(Post::plain(Direction::Write, rank, notification, queue), transfer)
    }

    /// Reads, then sets a notification of the local segment to 1.
    pub fn read_notify(&self, rank: Rank, transfer: &Transfer, id: u32, queue: u8) -> Result<()> {
        let notification = Some(Notification { segment: transfer.local_segment, id, value: 1 });
        self.post_one(Post::plain(Direction::Read, rank, notification, queue), transfer)
    }

    /// Sets a notification at `rank`, after the earlier writes to it on this queue.
    pub fn notify(&self, rank: Rank, notification: Notification, queue: u8) -> Result<()> {
        self.post_notification(Post::plain(Direction::Write, rank, Some(notification), queue))
    }

    /// Combines elements into a segment of `rank`, each one atomically against other accumulates.
    /// It counts as a write. The transfer's size is in bytes.
    #[inline]
    pub fn accumulate(
        &self,
        rank: Rank,
        transfer: &Transfer,
        how: Combine,
        queue: u8,
    ) -> Result<()> {
        self.post_one(Post::accumulating(rank, how, queue), transfer)
    }

    /// Accumulates every element of the list.
    pub fn accumulate_list(
        &self,
        rank: Rank,
        list: impl ExactSizeIterator<Item = Transfer> + Clone,
        how: Combine,
        queue: u8,
    ) -> Result<()> {
        self.post_list(Post::accumulating(rank, how, queue), list)
    }

    /// Writes every element, then sets the notification at `rank`.
    pub fn write_list(
        &self,
        rank: Rank,
        list: impl ExactSizeIterator<Item = Transfer> + Clone,
        notification: Option<Notification>,
        queue: u8,
    ) -> Result<()> {
        self.post_list(Post::plain(Direction::Write, rank, notification, queue), list)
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
        self.post_list(Post::plain(Direction::Read, rank, notification, queue), list)
    }

    pub(crate) fn post_notification(&self, post: Post) -> Result<()> {
        post.notification.map_or(Ok(()), |notification| self.check_known(notification.segment))?;
        self.check_rank(post.rank)?;
        let queue = self.queue(post.queue)?;
        check_value(post.notification)?;
        self.accept::<1>(&Pin::new(), post, iter::empty(), queue, 1)
    }

    #[inline]
    pub(crate) fn post_one(&self, post: Post, transfer: &Transfer) -> Result<()> {
        let pin = Pin::new();
        self.post_far_quickly(&pin, post, transfer)
            .map_or_else(|| self.check_and_post(&pin, post, transfer), Ok)
    }

    #[inline(never)]
    fn check_and_post(&self, pin: &Pin, post: Post, transfer: &Transfer) -> Result<()> {
        self.check_ends(pin, post.rank, transfer)?;
        let queue = self.queue(post.queue)?;
        self.check_size(transfer.size)?;
        check_alignment(post.mode, transfer)?;
        check_value(post.notification)?;
        let slots = u32::from(transfer.size > 0 || post.notification.is_some());
        self.accept::<2>(pin, post, iter::once(*transfer), queue, slots)
    }

    pub(crate) fn post_list(
        &self,
        post: Post,
        list: impl ExactSizeIterator<Item = Transfer> + Clone,
    ) -> Result<()> {
        check_value(post.notification)?;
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
            check_alignment(post.mode, &transfer)?;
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
        let (tag, has_room) = match post.mode {
            Mode::Submitted { tag: None } => (None, queue.reserve(1)),
            Mode::Submitted { tag } => (tag, queue.reserve_tagged()),
            _ => (None, slots == 0 || queue.reserve(slots)),
        };
        if !has_room {
            return Err(ErrorKind::QueueFull.into());
        }
        let list = list.filter(|transfer| transfer.size > 0);
        let ticket = match self.map.member(post.rank) {
            _ if slots == 0 => Ticket::Settled(Ok(())),
            Some(member) => {
                let outcome = self.deliver_near(pin, post, member, list).unwrap_or_else(|error| {
                    // The post has been accepted, so only its completion can fail.
                    report::line(format_args!("a request to rank {} failed: {error}", post.rank));
                    Err(Failure::Unserved(post.rank))
                });
                Ticket::Settled(outcome.inspect_err(|failure| queue.fail(*failure)))
            }
            None => {
                queue.use_network();
                self.deliver_far::<STEPS>(pin, post, list)
            }
        };
        if let Some(tag) = tag {
            lock(&queue.tracked).tagged.push_back((tag, ticket));
            self.bell(Topic::Progress).ring();
        }
        Ok(())
    }
}
