//! Waiting for this rank's notifications, and resetting them.

use std::sync::Arc;

use super::Runtime;
use crate::error::{ensure, error};
use crate::sync::epoch::Pin;
use crate::timeout::Deadline;
use crate::{Error, Result, Timeout};

/// A notification to set.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Notification {
    pub segment: u8,
    pub id: u32,
    /// Anything but 0.
    pub value: u32,
}

#[cold]
pub(super) fn no_such_notification(id: u32, count: usize) -> Error {
    error!(NotificationId, "notification {id} is not below {count}")
}

impl Runtime {
    /// Waits until one of `count` notifications from `begin` is set, and gives the lowest. It stays
    /// set. With a count of 0 it gives `None` at once.
    #[inline]
    pub fn notify_waitsome(
        &self,
        segment: u8,
        begin: u32,
        count: u32,
        timeout: Timeout,
    ) -> Result<Option<u32>> {
        let pin = Pin::new();
        let region = self.own_region(&pin, segment)?;
        let range = begin as usize..begin as usize + count as usize;
        let limit = region.cells().cells.len();
        ensure!(
            range.end <= limit,
            NotificationId,
            "notifications {range:?} do not end below {limit}"
        );
        let found = region.find(range.clone());
        if found.is_some() || count == 0 {
            return Ok(found);
        }
        let region = Arc::clone(region);
        drop(pin);
        self.wait_for(region.cells().bell, &Deadline::new(timeout), |look| {
            let found = region.find(range.clone());
            if found.is_none() && look.thorough {
                ensure!(region.is_live(), Segment, "segment {segment} was deleted during the wait");
                let last = range.end - 1;
                look.describe(|| {
                    format!("notify_waitsome on segment {segment}: notifications {begin} to {last}")
                });
            }
            Ok(found.map(Some))
        })
    }

    /// Clears a notification, and gives what it held.
    pub fn notify_reset(&self, segment: u8, id: u32) -> Result<u32> {
        let pin = Pin::new();
        let cells = self.own_region(&pin, segment)?.cells();
        let value = cells.reset(id).ok_or_else(|| no_such_notification(id, cells.cells.len()))?;
        drop(pin);
        if value == 0 {
            self.polled_in_vain();
        }
        Ok(value)
    }
}
