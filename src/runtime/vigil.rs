//! A wait that the caller makes of many naps, and that shows on the board as one.

use std::time::Duration;

use super::Runtime;
use crate::Result;
use crate::control::board::Posting;
use crate::timeout::Deadline;

pub struct Vigil<'a> {
    runtime: &'a Runtime,
    deadline: &'a Deadline,
    posting: Option<Posting<'a>>,
}

impl<'a> Vigil<'a> {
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
            self.posting = runtime.board.claim(waited);
        }
        if let Some(posting) = &mut self.posting {
            posting.show(describe());
        }
        let (region, id) = (runtime.segment_region(segment)?, id as usize);
        let length = self.deadline.remaining().map_or(longest, |left| left.min(longest));
        let end = Deadline::new(length.into());
        match runtime.wait_for(region.cells().bell, &end, |_| Ok(region.find(id..id + 1))) {
            Err(error) if !error.is_timeout() => Err(error),
            _ => Ok(()),
        }
    }
}
