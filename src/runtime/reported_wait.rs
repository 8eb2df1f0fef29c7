//! A wait that the caller makes of many naps, and that shows on the board as one.

use std::time::Duration;

use super::parts::Runtime;
use super::wait;
use crate::Result;
use crate::diagnostics::wait_table::WaitEntry;
use crate::timeout::Deadline;

pub struct ReportedWait<'a> {
    runtime: &'a Runtime,
    deadline: &'a Deadline,
    posting: Option<WaitEntry<'a>>,
}

impl<'a> ReportedWait<'a> {
    pub fn new(runtime: &'a Runtime, deadline: &'a Deadline) -> Self {
        Self { runtime, deadline, posting: None }
    }

    /// Waits until a notification of this rank is set, the deadline has come or `longest` has
    /// passed. `describe` runs only once the whole wait is longer than that.
    pub fn nap(
        &mut self,
        (segment, id): (u8, u32),
        longest: Duration,
        describe: impl FnOnce() -> String,
    ) -> Result<()> {
        let (runtime, waited) = (self.runtime, self.deadline.elapsed());
        if self.posting.is_none() && waited >= longest {
            self.posting = runtime.context.wait_table.claim(waited);
        }
        if let Some(posting) = &mut self.posting {
            posting.show(describe());
        }
        let (region, id) = (runtime.segments.local(segment)?, id as usize);
        let length = self.deadline.remaining().map_or(longest, |left| left.min(longest));
        let end = Deadline::new(length.into());
        match wait::until(&runtime.context, region.notifications().event, &end, |_| {
            Ok(region.find(id..id + 1))
        }) {
            Err(error) if !error.is_timeout() => Err(error),
            _ => Ok(()),
        }
    }
}
