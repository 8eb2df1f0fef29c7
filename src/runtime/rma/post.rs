//! WaitEntry writes, reads and notifications: the checks, and the slots that they take.

use std::iter;
use std::sync::Arc;

use super::delivery::Delivery;
use super::notifications::no_such_notification;
use super::operation::{Mode, Notification, Post, Transfer};
use super::queue::{Queue, Queues};
use crate::error::{ensure, error};
use crate::memory::reduce_op::Combine;
use crate::runtime::context::Context;
use crate::runtime::segments::table::SegmentTable;
use crate::sync::epoch::Guard;
use crate::sync::lock;
use crate::transport::ofi::Ticket;
use crate::transport::request::{Direction, Failure};
use crate::transport::shm::node::WaitChannel;
use crate::{ErrorKind, Rank, Result, log};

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

/// Posts one-sided transfers.
pub struct Transfers {
    context: Arc<Context>,
    table: Arc<SegmentTable>,
    queues: Arc<Queues>,
    delivery: Arc<Delivery>,
}

impl Transfers {
    pub fn new(
        context: &Arc<Context>,
        table: &Arc<SegmentTable>,
        queues: &Arc<Queues>,
        delivery: &Arc<Delivery>,
    ) -> Self {
        Self {
            context: Arc::clone(context),
            table: Arc::clone(table),
            queues: Arc::clone(queues),
            delivery: Arc::clone(delivery),
        }
    }

    /// Copies to `rank`. The source may be reused after [`Queues::wait`].
    pub fn write(&self, rank: Rank, transfer: &Transfer, queue: u8) -> Result<()> {
        self.post_one(Post::plain(Direction::Write, rank, None, queue), transfer)
    }

    /// Copies from `rank`. The bytes are in place after [`Queues::wait`].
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
        post.notification
            .map_or(Ok(()), |notification| self.table.check_known(notification.segment))?;
        self.context.check_rank(post.rank)?;
        let queue = self.queues.existing(post.queue)?;
        check_value(post.notification)?;
        self.accept::<1>(&Guard::new(), post, iter::empty(), queue, 1)
    }

    #[inline]
    pub(crate) fn post_one(&self, post: Post, transfer: &Transfer) -> Result<()> {
        let guard = Guard::new();
        self.delivery
            .try_post_inter_node_fast(&guard, post, transfer)
            .map_or_else(|| self.check_and_post(&guard, post, transfer), Ok)
    }

    #[inline(never)]
    fn check_and_post(&self, guard: &Guard, post: Post, transfer: &Transfer) -> Result<()> {
        self.check_ends(guard, post.rank, transfer)?;
        let queue = self.queues.existing(post.queue)?;
        self.context.check_size(transfer.size)?;
        check_alignment(post.mode, transfer)?;
        check_value(post.notification)?;
        let slots = u32::from(transfer.size > 0 || post.notification.is_some());
        self.accept::<2>(guard, post, iter::once(*transfer), queue, slots)
    }

    pub(crate) fn post_list(
        &self,
        post: Post,
        list: impl ExactSizeIterator<Item = Transfer> + Clone,
    ) -> Result<()> {
        check_value(post.notification)?;
        let queue = self.queues.existing(post.queue)?;
        let (length, limit) = (list.len(), self.context.config.rw_list_elem_max as usize);
        ensure!(
            length <= limit,
            Count,
            "a list of {length} is longer than rw_list_elem_max ({limit})"
        );
        let guard = Guard::new();
        let mut slots = u32::from(post.notification.is_some());
        for transfer in list.clone() {
            self.check_ends(&guard, post.rank, &transfer)?;
            self.context.check_size(transfer.size)?;
            check_alignment(post.mode, &transfer)?;
            slots += u32::from(transfer.size > 0);
        }
        self.context.check_rank(post.rank)?;
        self.accept::<LIST_STEPS>(&guard, post, list, queue, slots)
    }

    #[inline]
    fn check_ends(&self, guard: &Guard, rank: Rank, transfer: &Transfer) -> Result<()> {
        self.table.check_local(
            guard,
            transfer.local_segment,
            transfer.local_offset,
            transfer.size,
        )?;
        self.table.check_remote(
            guard,
            (transfer.remote_segment, rank),
            transfer.remote_offset,
            transfer.size,
        )?;
        Ok(())
    }

    fn check_notification(&self, guard: &Guard, post: Post) -> Result<()> {
        let Some(Notification { segment, id, .. }) = post.notification else { return Ok(()) };
        let rank =
            if post.direction == Direction::Read { self.context.identity.rank } else { post.rank };
        let view = self.table.remote(guard, segment, rank)?;
        let count =
            view.map_or(self.context.config.notification_num, |view| view.descriptor.notifications);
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
        guard: &Guard,
        post: Post,
        list: impl Iterator<Item = Transfer>,
        queue: &Queue,
        slots: u32,
    ) -> Result<()> {
        self.check_notification(guard, post)?;
        let (tag, has_room) = match post.mode {
            Mode::Submitted { tag: None } => (None, queue.reserve(1)),
            Mode::Submitted { tag } => (tag, queue.reserve_tagged()),
            _ => (None, slots == 0 || queue.reserve(slots)),
        };
        if !has_room {
            return Err(ErrorKind::QueueFull.into());
        }
        let list = list.filter(|transfer| transfer.size > 0);
        let ticket = match self.context.transport.map.local_rank(post.rank) {
            _ if slots == 0 => Ticket::Settled(Ok(())),
            Some(member) => {
                let outcome =
                    self.delivery.deliver_near(guard, post, member, list).unwrap_or_else(|error| {
                        // The post has been accepted, so only its completion can fail.
                        log::line(format_args!("a request to rank {} failed: {error}", post.rank));
                        Err(Failure::Unserved(post.rank))
                    });
                Ticket::Settled(outcome.inspect_err(|failure| queue.fail(*failure)))
            }
            None => {
                queue.use_network();
                self.delivery.deliver_far::<STEPS>(guard, post, list)
            }
        };
        if let Some(tag) = tag {
            lock(&queue.tracked).tagged.push_back((tag, ticket));
            self.context.transport.event(WaitChannel::Progress).wake();
        }
        Ok(())
    }
}
