//! Tells the checking mode what the program does. Callers ask [`is_checking`] first.

use std::sync::Arc;

use super::am::message::ActiveMessage;
use super::am::send::am_send_or_log;
use super::context::Context;
use super::rma::operation::{Mode, Notification, Post, Transfer};
use super::segments::table::SegmentTable;
use crate::memory::strided::Shape;
use crate::observe::check::buffers::{self, Buffer, Use};
use crate::observe::check::notifications::{self, Announcement, Cell};
use crate::observe::check::refusals::{self, Target};
use crate::observe::check::{self, Mistake};
use crate::observe::is_checking;
use crate::sync::epoch::Guard;
use crate::transport::local_segment::LocalSegment;
use crate::transport::request::Direction;
use crate::{Rank, log};

fn target(post: Post, first: Option<Transfer>) -> Target {
    Target {
        is_read: post.direction == Direction::Read,
        rank: post.rank,
        place: first.map(|transfer| (transfer.remote_segment, transfer.remote_offset)),
        notification: post.notification.map(|notification| notification.id),
    }
}

/// A post has found its queue full.
#[cold]
pub fn post_refused(post: Post, first: Option<Transfer>) {
    if refusals::refused(target(post, first), post.queue) {
        buffers::queue_is_full(post.queue);
    }
}

/// A post of whole ranges has its slots, and is about to start.
#[cold]
pub fn post_accepted(
    context: &Context,
    table: &SegmentTable,
    post: Post,
    list: impl Iterator<Item = Transfer> + Clone,
) {
    let guard = Guard::new();
    let buffers = list.clone().filter(|transfer| transfer.size > 0).filter_map(|transfer| {
        let memory = table.local(&guard, transfer.local_segment).ok()?;
        Some(buffer(post, memory, &transfer, &Shape::contiguous(transfer.size)))
    });
    watch(context, table, post, list.clone().next(), buffers);
}

/// The same for a put, a get or a strided transfer, of which `first` has the first block.
#[cold]
pub fn shaped_post_accepted(
    context: &Context,
    table: &SegmentTable,
    post: Post,
    memory: Option<&Arc<LocalSegment>>,
    (first, shape): (&Transfer, &Shape),
) {
    let buffer =
        memory.filter(|_| shape.size() > 0).map(|memory| buffer(post, memory, first, shape));
    watch(context, table, post, Some(*first), buffer.into_iter());
}

fn buffer(post: Post, memory: &Arc<LocalSegment>, first: &Transfer, shape: &Shape) -> Buffer {
    let blocks = shape.blocks((first.local_offset, first.remote_offset));
    let mut offsets: Vec<_> = blocks.map(|(local, _)| local).collect();
    offsets.sort_unstable();
    Buffer {
        memory: Arc::clone(memory),
        segment: (!memory.is_whole_process()).then_some(first.local_segment),
        offsets,
        block: shape.block(),
        peer: post.rank,
        queue: post.queue,
    }
}

fn watch(
    context: &Context,
    table: &SegmentTable,
    post: Post,
    first: Option<Transfer>,
    buffers: impl Iterator<Item = Buffer>,
) {
    let Post { direction, rank, .. } = post;
    refusals::accepted(target(post, first));
    let is_own = rank == context.identity.rank;
    let usage = match (post.mode, direction) {
        (Mode::Submitted { .. }, _) => Use::Unwatched,
        // A write to this rank may overlap its own source.
        (_, Direction::Write) if is_own => Use::Unwatched,
        (_, Direction::Write) => Use::Source,
        (_, Direction::Read) if post.notification.is_some() => Use::Unwatched,
        (_, Direction::Read) => Use::Destination,
    };
    buffers.for_each(|buffer| buffers::posted(buffer, usage));
    if let Some(notification) = post.notification {
        let owner = if direction == Direction::Read { context.identity.rank } else { rank };
        announce(context, table, owner, notification);
    }
}

/// Tells `owner` that this rank is about to set one of its notifications.
fn announce(context: &Context, table: &SegmentTable, owner: Rank, notification: Notification) {
    let Notification { segment, id, value } = notification;
    if notifications::are_unwatched() {
        return;
    }
    let Some(descriptor) = table.descriptor(&Guard::new(), segment, owner) else { return };
    let (generation, call) = (descriptor.key.generation, check::current_call().to_owned());
    if owner == context.identity.rank {
        notifications::announced(Cell { segment, id }, Announcement { sender: owner, call, value });
    } else {
        let message = ActiveMessage::Notifying { segment, generation, id, value, call };
        am_send_or_log(context, owner, &message, &[]);
    }
}

/// Another rank is about to set a notification, perhaps of a segment that has been replaced since.
pub fn take_announcement(table: &SegmentTable, cell: Cell, generation: u64, what: Announcement) {
    let guard = Guard::new();
    let is_current =
        table.local(&guard, cell.segment).is_ok_and(|it| it.generation() == generation);
    if is_current && is_checking() {
        notifications::announced(cell, what);
    }
}

/// Takes in the announcements and messages that have reached this rank.
pub fn catch_up(context: &Context) {
    if let Err(error) = context.transport.poll_node() {
        log::line(format_args!("cannot check the last messages: {error}"));
    }
}

/// `when` ends the sentence of a finding.
#[cold]
pub fn segment_ends(table: &SegmentTable, segment: u8, when: &str) {
    let Ok(local) = table.local(&Guard::new(), segment).map(Arc::clone) else { return };
    buffers::memory_ends(Some(segment));
    notifications::segment_ends(segment, when, |id| {
        let id = id as usize;
        id < local.notifications().len() && local.find(id..id + 1).is_some()
    });
}

/// The rank terminates without having received a message. A passive one has no tag.
pub fn message_left(sender: Rank, tag: Option<u64>, size: u64) {
    let kind = tag.map_or("a passive message".into(), |tag| format!("a message with tag {tag}"));
    let text = format!("{kind} from rank {sender} ({size} bytes) is unreceived at the rank's end");
    check::report(Mistake::MessageLeft, (sender.into(), tag.unwrap_or(u64::MAX)), text);
}
