//! Posting writes, reads and notifications: the checks, and the slots that they take.

use std::cell::Cell;
use std::iter;
use std::sync::Arc;

use super::notifications::no_such_notification;
use super::operation::{Mode, Notification, Post, Transfer};
use super::path_count::count_path;
use super::queue::{Queue, Queues};
use crate::error::{ensure, error};
use crate::memory::reduce_op::Combine;
use crate::runtime::checks;
use crate::runtime::context::Context;
use crate::runtime::segments::table::SegmentTable;
use crate::sync::epoch::Guard;
use crate::transport::Ticket;
use crate::transport::operation::{Action, Operation};
use crate::transport::request::{Direction, Failure};
use crate::transport::shm::node::WaitChannel;
use crate::{Rank, Result, observe};

/// The operations of the longest list, with its notification.
const LIST_OPERATIONS: usize = 256;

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
}

impl Transfers {
    pub fn new(context: &Arc<Context>, table: &Arc<SegmentTable>, queues: &Arc<Queues>) -> Self {
        Self { context: Arc::clone(context), table: Arc::clone(table), queues: Arc::clone(queues) }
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
        self.try_post_valid(&guard, post, transfer)
            .map_or_else(|| self.check_and_post(&guard, post, transfer), Ok)
    }

    /// Posts a valid plain transfer with one look at each segment. `None` for all else.
    #[inline(always)]
    fn try_post_valid(&self, guard: &Guard, post: Post, transfer: &Transfer) -> Option<()> {
        let transport = &self.context.transport;
        let mut operation = self.operation(guard, post, transfer)?;
        let is_valid = matches!(post.mode, Mode::Plain)
            && (1..=self.context.config.transfer_size_max).contains(&transfer.size)
            && transport.is_current(post.rank, operation.remote)
            && !observe::is_checking();
        is_valid.then_some(())?;
        if let Some(Notification { id, value, .. }) = post.notification {
            let count = match post.direction {
                Direction::Write => operation.remote.descriptor.notifications,
                Direction::Read => operation.local?.notifications().len() as u32,
            };
            operation.notification = Some((id < count && value != 0).then_some((id, value))?);
        }
        let queue = self.queues.get(post.queue)?;
        let ahead = queue.reserve(1)?;
        count_path(&self.context, post.rank, operation.remote, operation.size);
        let ticket =
            transport.post::<2>(&*self.table, post.queue, post.rank, iter::once(operation));
        if !ticket.has_succeeded() {
            queue.with_log(|log| log.push_untagged(ahead, 1, ticket));
        }
        Some(())
    }

    /// The operation for a transfer, if both of its ranges fit their segments.
    #[inline(always)]
    fn operation<'a>(
        &'a self,
        guard: &'a Guard,
        post: Post,
        transfer: &Transfer,
    ) -> Option<Operation<'a>> {
        let Transfer { local_segment, local_offset, remote_offset, size, .. } = *transfer;
        let local = self.table.own(guard, local_segment)?.local()?;
        let remote = self.table.get(guard, transfer.remote_segment, post.rank)?;
        let fits = local_offset.checked_add(size)? <= local.size()
            && remote_offset.checked_add(size)? <= remote.descriptor.size;
        let action = match post.mode {
            Mode::Accumulate(how) => Action::Accumulate(how),
            _ => post.direction.into(),
        };
        let (local, notification) = (Some(local), None);
        fits.then_some(Operation {
            action,
            local,
            local_segment,
            local_offset,
            remote,
            remote_offset,
            size,
            notification,
        })
    }

    /// The operation that only sets a post's notification.
    fn notifying<'a>(&'a self, guard: &'a Guard, post: Post) -> Option<Operation<'a>> {
        let Notification { segment, id, value } = post.notification?;
        let remote = self.table.get(guard, segment, self.notified_rank(post))?;
        Some(Operation {
            action: post.direction.into(),
            local: remote.local(),
            local_segment: segment,
            local_offset: 0,
            remote,
            remote_offset: 0,
            size: 0,
            notification: Some((id, value)),
        })
    }

    fn notified_rank(&self, post: Post) -> Rank {
        if post.direction == Direction::Read { self.context.identity.rank } else { post.rank }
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
        self.accept::<LIST_OPERATIONS>(&guard, post, list, queue, slots)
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
        let rank = self.notified_rank(post);
        let remote = self.table.remote(guard, segment, rank)?;
        let count = remote
            .map_or(self.context.config.notification_num, |remote| remote.descriptor.notifications);
        if id >= count {
            return Err(no_such_notification(id, count as usize));
        }
        remote.map(drop).ok_or_else(|| {
            error!(Segment, "segment {segment} of rank {rank} is not available here")
        })
    }

    /// The last checks, then the work: at most `OPERATIONS` elements and notifications.
    #[inline]
    fn accept<const OPERATIONS: usize>(
        &self,
        guard: &Guard,
        post: Post,
        list: impl Iterator<Item = Transfer> + Clone,
        queue: &Queue,
        slots: u32,
    ) -> Result<()> {
        self.check_notification(guard, post)?;
        let is_empty = slots == 0;
        let (tag, slots, ahead) = match post.mode {
            Mode::Submitted { tag: None } => (None, 1, queue.reserve(1)),
            Mode::Submitted { tag } => (tag, 1, queue.reserve_tagged().then_some(0)),
            _ if is_empty => return Ok(()),
            _ => (None, slots, queue.reserve(slots)),
        };
        if observe::is_checking() {
            match ahead {
                Some(_) => checks::post_accepted(&self.context, &self.table, post, list.clone()),
                None => checks::post_refused(post, list.clone().next()),
            }
        }
        let ahead = ahead.ok_or_else(|| self.queues.refuse(queue))?;

        // A segment may have been replaced since the checks. Then a write is dropped, and a read fails.
        let is_unserved = Cell::new(false);
        let transfers = list.filter(|transfer| transfer.size > 0).filter_map(|transfer| {
            let operation = self.operation(guard, post, &transfer);
            is_unserved
                .set(is_unserved.get() || operation.is_none() && post.direction == Direction::Read);
            operation.inspect(|it| count_path(&self.context, post.rank, it.remote, it.size))
        });
        let notifying = self.notifying(guard, post).into_iter().filter(|_| !is_unserved.get());
        let transport = &self.context.transport;
        let ticket = match is_empty {
            true => Ticket::Settled(Ok(())),
            false => transport.post::<OPERATIONS>(
                &*self.table,
                post.queue,
                post.rank,
                transfers.chain(notifying),
            ),
        };
        if tag.is_some() || !ticket.has_succeeded() || is_unserved.get() {
            queue.with_log(|log| {
                match tag {
                    Some(tag) => log.push_tagged(tag, ticket),
                    None => log.push_untagged(ahead, slots, ticket),
                }
                log.failure =
                    log.failure.or(is_unserved.get().then_some(Failure::Unserved(post.rank)));
            });
        }
        if tag.is_some() {
            transport.event(WaitChannel::Progress).wake();
        }
        Ok(())
    }
}
