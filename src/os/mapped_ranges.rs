//! What the CPU may do with a range of this process's addresses, found without touching it.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::ops::Range;

use crate::Result;
use crate::error::error;

/// Refuses a range unless all of it is mapped for reading and writing. Without `/proc` it accepts.
pub fn check_writable(start: usize, length: usize) -> Result<()> {
    let Ok(maps) = File::open("/proc/self/maps") else { return Ok(()) };
    let refuse = |address: usize, why: &str| {
        Err(error!(Memory, "cannot bind {length} bytes at {start:#x}: address {address:#x} {why}"))
    };
    // The mappings ascend, and all before `next` has been found writable.
    let (mut next, end) = (start, start.saturating_add(length));
    for line in BufReader::new(maps).split(b'\n').map_while(|line| line.ok()) {
        let line = String::from_utf8_lossy(&line);
        let Some((low, high, access)) = parse(&line).filter(|(_, high, _)| *high > next) else {
            continue;
        };
        match access {
            _ if next >= end || low > next => break,
            "rw" => next = high,
            "r-" => return refuse(next, "is read-only"),
            _ => return refuse(next, "is out of the CPU's reach (GPU memory is not supported)"),
        }
    }
    if next >= end { Ok(()) } else { refuse(next, "is not mapped (GPU memory is not supported)") }
}

/// Whether every page of a range is mapped, in whatever way.
pub fn is_mapped(range: Range<usize>) -> bool {
    let start = range.start - range.start % rustix::param::page_size();
    // SAFETY: with `MS_ASYNC`, Linux only looks the range up.
    unsafe { libc::msync(start as *mut _, range.end - start, libc::MS_ASYNC) == 0 }
}

/// The bounds of a mapping, and its letters for reading and writing.
fn parse(line: &str) -> Option<(usize, usize, &str)> {
    let (bounds, rest) = line.split_once(' ')?;
    let (low, high) = bounds.split_once('-')?;
    let address = |text| usize::from_str_radix(text, 16).ok();
    Some((address(low)?, address(high)?, rest.get(..2)?))
}
