//! Private segments through which data pass when a call needs its local side in a segment.

use std::sync::Mutex;

use gaspi_rs::bindings::SegmentMemory;
use pyo3::prelude::*;

use crate::array::memory_of;
use crate::call::{Error, check};
use crate::ffi;

/// The ids from here up are for staging, and those below for the program's segments.
pub const FIRST_ID: u8 = 192;
const LAST_ID: u8 = 254;
const SIZE_MIN: usize = 64 << 10;
/// A larger buffer is freed after use.
const KEPT_SIZE_MAX: usize = 64 << 20;

/// Ids, each with its segment if it has one.
type Slots = Vec<(u8, Option<SegmentMemory>)>;

/// The ids that no call is using. The last was used last.
static IDLE: Mutex<Option<Slots>> = Mutex::new(None);

/// One call's use of a staging segment.
pub struct Staging {
    pub id: u8,
    pub memory: SegmentMemory,
}

fn with_idle<T>(body: impl FnOnce(&mut Slots) -> T) -> T {
    let mut idle = IDLE.lock().expect("a panic aborts");
    body(idle.get_or_insert_with(|| (FIRST_ID..=LAST_ID).map(|id| (id, None)).collect()))
}

impl Staging {
    fn take(size: usize) -> PyResult<Self> {
        let (id, kept) = with_idle(Vec::pop)
            .ok_or_else(|| Error::new_err("all staging buffers are in use by unfinished calls"))?;
        match kept {
            Some(memory) if memory.size() >= size => return Ok(Self { id, memory }),
            Some(_) => _ = ffi::pgaspi_segment_delete(id),
            None => {}
        }
        let size = if size < KEPT_SIZE_MAX { size.next_power_of_two().max(SIZE_MIN) } else { size };
        let memory = check(ffi::pgaspi_segment_alloc(id, size as u64, 0))
            .and_then(|()| memory_of(id))
            .inspect_err(|_| with_idle(|idle| idle.push((id, None))))?;
        Ok(Self { id, memory })
    }

    /// After a failure or Ctrl-C the segment is deleted, which ends the library's use of it.
    fn release_after<T>(self, outcome: PyResult<T>) -> PyResult<T> {
        let keeps = outcome.is_ok() && self.memory.size() <= KEPT_SIZE_MAX;
        if !keeps {
            ffi::pgaspi_segment_delete(self.id);
        }
        with_idle(|idle| idle.push((self.id, keeps.then_some(self.memory))));
        outcome
    }
}

/// Runs `body` with a staging segment of at least `size` bytes.
pub fn with_staging<T>(size: usize, body: impl FnOnce(&Staging) -> PyResult<T>) -> PyResult<T> {
    let staging = Staging::take(size)?;
    let outcome = body(&staging);
    staging.release_after(outcome)
}
