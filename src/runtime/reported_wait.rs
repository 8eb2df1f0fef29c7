//! A long wait that the caller makes in short steps, and that the wait table shows as one.

use std::time::Duration;

use super::parts::Runtime;
use super::wait;
use crate::diagnostics::wait_table::WaitReport;
use crate::timeout::Deadline;
use crate::{Result, Timeout};

pub struct ReportedWait<'a> {
    runtime: &'a Runtime,
    deadline: &'a Deadline,
    report: WaitReport<'a>,
}

impl<'a> ReportedWait<'a> {
    pub fn new(runtime: &'a Runtime, deadline: &'a Deadline) -> Self {
        Self { runtime, deadline, report: WaitReport::new(&runtime.context.wait_table) }
    }

    /// Waits until a notification of this rank is set, the deadline has come or `longest` has
    /// passed. `describe` runs only once the whole wait is longer than that.
    pub fn step(
        &mut self,
        (segment, id): (u8, u32),
        longest: Duration,
        describe: impl FnOnce() -> String,
    ) -> Result<()> {
        let (runtime, waited) = (self.runtime, self.deadline.elapsed());
        if waited >= longest {
            self.report.show(waited, self.deadline.timeout() == Timeout::BLOCK, describe());
        }
        let (local, id) = (runtime.segments.local(segment)?, id as usize);
        let length = self.deadline.remaining().map_or(longest, |left| left.min(longest));
        let end = Deadline::new(length.into());
        let event = local.notifications().event;
        match wait::until(&runtime.context, event, &end, |_| Ok(local.find(id..id + 1))) {
            Err(error) if !error.is_timeout() => Err(error),
            _ => Ok(()),
        }
    }
}
