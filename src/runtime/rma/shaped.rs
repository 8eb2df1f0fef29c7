//! Posting put, get and strided transfers: those that are not one range of a segment on each side.

use std::sync::Arc;

use super::notifications::no_such_notification;
use super::operation::{Notification, Post, Transfer};
use super::path_count::count_path;
use super::queue::{Queue, Queues};
use crate::error::error;
use crate::memory::strided::{Level, Shape};
use crate::observe::is_checking;
use crate::runtime::checks;
use crate::runtime::context::Context;
use crate::runtime::segments::table::SegmentTable;
use crate::sync::epoch::Guard;
use crate::transport::local_segment::LocalSegment;
use crate::transport::operation::Operation;
use crate::transport::remote_segment::RemoteSegment;
use crate::transport::request::Direction;
use crate::{Error, ErrorKind, Rank, Result};

/// A byte offset in a segment of some rank.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Remote {
    pub rank: Rank,
    pub segment: u8,
    pub offset: u64,
}

/// Posts put, get and strided transfers. Each takes one slot, and keeps its place in the queue's
/// order as a write or a read does. A `notification` is an id and a value, of which 0 means none.
pub struct ShapedTransfers {
    context: Arc<Context>,
    table: Arc<SegmentTable>,
    queues: Arc<Queues>,
}

impl ShapedTransfers {
    pub fn new(context: &Arc<Context>, table: &Arc<SegmentTable>, queues: &Arc<Queues>) -> Self {
        Self { context: Arc::clone(context), table: Arc::clone(table), queues: Arc::clone(queues) }
    }

    /// Writes from any memory.
    ///
    /// # Safety
    /// The `size` bytes at `source` must stay readable until a wait on the queue has ended with
    /// anything but a timeout, the queue is purged or deleted, or the rank has left its job.
    pub unsafe fn put(
        &self,
        (source, size): (*const u8, u64),
        to: Remote,
        notification: (u32, u32),
        queue: u8,
    ) -> Result<()> {
        self.post_from_memory(Direction::Write, (source, size), to, notification, queue)
    }

    /// Reads into any memory.
    ///
    /// # Safety
    /// The `size` bytes at `destination` must stay writable and unused for as long as [`Self::put`]
    /// needs its source.
    pub unsafe fn get(
        &self,
        (destination, size): (*mut u8, u64),
        from: Remote,
        queue: u8,
    ) -> Result<()> {
        self.post_from_memory(Direction::Read, (destination, size), from, (0, 0), queue)
    }

    /// Writes blocks of `blocks.size` bytes, the first of which `blocks` describes.
    pub fn write_strided(
        &self,
        rank: Rank,
        blocks: &Transfer,
        levels: &[Level],
        notification: (u32, u32),
        queue: u8,
    ) -> Result<u64> {
        self.post_strided(Direction::Write, rank, (blocks, levels), notification, queue)
    }

    /// The reverse of [`Self::write_strided`]. Both give the number of bytes that move.
    pub fn read_strided(
        &self,
        rank: Rank,
        blocks: &Transfer,
        levels: &[Level],
        queue: u8,
    ) -> Result<u64> {
        self.post_strided(Direction::Read, rank, (blocks, levels), (0, 0), queue)
    }

    fn post_from_memory(
        &self,
        direction: Direction,
        (start, size): (*const u8, u64),
        Remote { rank, segment, offset }: Remote,
        notification: (u32, u32),
        queue: u8,
    ) -> Result<()> {
        let guard = Guard::new();
        let remote = self.table.check_remote(&guard, (segment, rank), offset, size)?;
        let slots = self.queues.existing(queue)?;
        self.context.check_size(size)?;
        let local = self.queues.process_memory(&guard, queue)?;
        let first = Transfer {
            local_offset: start.expose_provenance() as u64,
            remote_segment: segment,
            remote_offset: offset,
            ..Transfer::default()
        };
        let (shape, ends) = (Shape::contiguous(size), (Some(local), remote));
        self.accept((direction, rank), (&first, &shape), ends, notification, (queue, slots))
    }

    fn post_strided(
        &self,
        direction: Direction,
        rank: Rank,
        (first, levels): (&Transfer, &[Level]),
        notification: (u32, u32),
        queue: u8,
    ) -> Result<u64> {
        let shape = Shape::new(first.size, levels.iter().copied())?;
        let (guard, (local_extent, remote_extent)) = (Guard::new(), shape.extents());
        let local = self
            .table
            .check_local(&guard, first.local_segment, first.local_offset, local_extent)
            .map_err(|error| name_strides(error, first.size, levels, |it| it.local_stride))?;
        let remote = self
            .table
            .check_remote(&guard, (first.remote_segment, rank), first.remote_offset, remote_extent)
            .map_err(|error| name_strides(error, first.size, levels, |it| it.remote_stride))?;
        let slots = self.queues.existing(queue)?;
        self.context.check_size(shape.size())?;
        let ends = (local.and_then(RemoteSegment::local), remote);
        self.accept((direction, rank), (first, &shape), ends, notification, (queue, slots))?;
        Ok(shape.size())
    }

    /// The last checks, then the work. A segment can be missing only if no byte moves.
    fn accept(
        &self,
        (direction, rank): (Direction, Rank),
        (first, shape): (&Transfer, &Shape),
        (local, remote): (Option<&Arc<LocalSegment>>, Option<&RemoteSegment>),
        (id, value): (u32, u32),
        (queue, slots): (u8, &Queue),
    ) -> Result<()> {
        let notification = (value != 0).then_some((id, value));
        if shape.size() == 0 && notification.is_none() {
            return Ok(());
        }
        let remote = remote.ok_or_else(|| {
            error!(Segment, "segment {} of rank {rank} is not available here", first.remote_segment)
        })?;
        if notification.is_some() && id >= remote.descriptor.notifications {
            return Err(no_such_notification(id, remote.descriptor.notifications as usize));
        }
        let Transfer { local_segment, local_offset, remote_offset, .. } = *first;
        let operation = Operation {
            action: direction.into(),
            local,
            local_segment,
            local_offset,
            remote,
            remote_offset,
            size: shape.block(),
            notification,
        };
        let ahead = slots.reserve(1);
        if is_checking() {
            let segment = first.remote_segment;
            let notification = notification.map(|(id, value)| Notification { segment, id, value });
            let post = Post::plain(direction, rank, notification, queue);
            match ahead {
                Some(_) => checks::shaped_post_accepted(
                    &self.context,
                    &self.table,
                    post,
                    local,
                    (first, shape),
                ),
                None => checks::post_refused(post, Some(*first)),
            }
        }
        let ahead = ahead.ok_or_else(|| self.queues.refuse(slots))?;
        count_path(&self.context, rank, remote, shape.size());
        let ticket =
            self.context.transport.post_shaped(&*self.table, queue, rank, operation, shape);
        if !ticket.has_succeeded() {
            slots.with_log(|log| log.push_untagged(ahead, 1, ticket));
        }
        Ok(())
    }
}

/// Says where the length in the error of a range has come from.
#[cold]
fn name_strides(error: Error, block: u64, levels: &[Level], stride: fn(&Level) -> u64) -> Error {
    let Some(cause) = error.cause().filter(|_| error.kind() == ErrorKind::TransferSize) else {
        return error;
    };
    let counts: Vec<_> = levels.iter().map(|level| level.count).collect();
    let strides: Vec<_> = levels.iter().map(stride).collect();
    error!(
        TransferSize,
        "blocks of {block} bytes with the counts {counts:?} and the strides {strides:?} reach too \
         far: {cause}"
    )
}
