//! Waiting for this rank's notifications, and resetting them.

use std::sync::Arc;

use crate::error::{ensure, error};
use crate::observe::{check, is_checking};
use crate::runtime::context::Context;
use crate::runtime::segments::table::SegmentTable;
use crate::runtime::wait;
use crate::sync::epoch::Guard;
use crate::timeout::Deadline;
use crate::transport::local_segment::LocalSegment;
use crate::{Error, Result, Timeout};

#[cold]
pub fn no_such_notification(id: u32, count: usize) -> Error {
    error!(NotificationId, "notification {id} is not below {count}")
}

/// Says what a wait lacks, and which notifications are set instead: one of them may have a wrong id.
#[cold]
fn describe_wait(local: &LocalSegment, segment: u8, begin: u32, count: u32) -> String {
    const NAMED_MAX: usize = 8;
    let awaited = match count {
        1 => format!("notification {begin}"),
        _ => format!("notifications {begin} to {}", begin + (count - 1)),
    };
    let find_from = |start: usize| local.find(start..local.notifications().len());
    let set = std::iter::successors(find_from(0), |id| find_from(*id as usize + 1));
    let set: Vec<_> = set.take(NAMED_MAX + 1).map(|id| id.to_string()).collect();
    let instead = match set.len() {
        0 => String::new(),
        1 => format!("; notification {} is set", set[0]),
        2..=NAMED_MAX => format!("; notifications {} are set", set.join(", ")),
        _ => format!("; notifications {} and more are set", set[..NAMED_MAX].join(", ")),
    };
    format!("notify_waitsome on segment {segment}: {awaited}{instead}")
}

/// The calls on this rank's notifications.
pub struct Notifications {
    context: Arc<Context>,
    table: Arc<SegmentTable>,
}

impl Notifications {
    pub fn new(context: &Arc<Context>, table: &Arc<SegmentTable>) -> Self {
        Self { context: Arc::clone(context), table: Arc::clone(table) }
    }

    /// Waits until one of `count` notifications from `begin` is set, and gives the lowest. It stays
    /// set. With a count of 0 it gives `None` at once.
    #[inline]
    pub fn waitsome(
        &self,
        segment: u8,
        begin: u32,
        count: u32,
        timeout: Timeout,
    ) -> Result<Option<u32>> {
        let guard = Guard::new();
        let local = self.table.local(&guard, segment)?;
        let range = begin as usize..begin as usize + count as usize;
        let limit = local.notifications().len();
        ensure!(
            range.end <= limit,
            NotificationId,
            "notifications {range:?} do not end below {limit}"
        );
        let found = local.find(range.clone());
        if found.is_some() || count == 0 {
            return Ok(found);
        }
        let local = Arc::clone(local);
        drop(guard);
        if is_checking() && timeout == Timeout::BLOCK {
            check::refusals::thread_blocks();
        }
        wait::until(&self.context, local.notifications().event, &Deadline::new(timeout), |poll| {
            let found = local.find(range.clone());
            if found.is_none() && poll.check_failures {
                ensure!(local.is_live(), Segment, "segment {segment} was deleted during the wait");
                poll.describe(|| describe_wait(&local, segment, begin, count));
            }
            Ok(found.map(Some))
        })
    }

    /// Clears a notification, and gives what it held.
    pub fn reset(&self, segment: u8, id: u32) -> Result<u32> {
        let guard = Guard::new();
        let notifications = self.table.local(&guard, segment)?.notifications();
        let reset =
            || notifications.reset(id).ok_or_else(|| no_such_notification(id, notifications.len()));
        let mut value = reset()?;
        if value == 0 && self.context.transport.poll() {
            value = reset()?;
        }
        drop(guard);
        if value == 0 {
            wait::after_empty_poll(&self.context);
        } else if is_checking() {
            check::notifications::taken(check::notifications::Cell { segment, id });
        }
        Ok(value)
    }
}
