//! A segment's notifications: setting, finding and resetting them with no lock.
//!
//! One summary bit per block of notifications lets a wait over a wide range skip the empty blocks. A bit may
//! be set over an empty block; finders clear such bits when they meet several.

use std::ops::Range;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};

use crate::sync::atomic::{AtomicU32, AtomicU64, fence};
use crate::sync::event_count::EventCount;

/// Notifications per summary bit.
const BLOCK: usize = if cfg!(all(loom, test)) { 1 } else { 64 };
/// Empty blocks that keep their bits in one search, so that a block in steady use costs its
/// notifier no write to the summary.
const STALE_BLOCKS: usize = if cfg!(all(loom, test)) { 0 } else { 2 };

/// The summary words that `count` cells need.
pub const fn summary_words(count: usize) -> usize {
    count.div_ceil(64 * BLOCK)
}

#[derive(Clone, Copy)]
pub struct NotificationArray<'a> {
    pub cells: &'a [AtomicU32],
    pub summary: &'a [AtomicU64],
    pub event: &'a EventCount,
}

/// Odd while one of the owner's threads has a summary bit cleared on trial.
#[derive(Default)]
pub struct SummarySeqlock(AtomicU32);

/// The index of the first word that is not 0.
#[inline(always)]
fn first_set<T>(words: &[T], load: impl Fn(&T) -> u64) -> Option<usize> {
    let run = (RUN_BYTES / size_of::<T>()).max(1);
    let mut rest = words;
    while let Some((first, later)) = rest.split_at_checked(run) {
        if let Some(index) = first_set_in_run(first, &load) {
            return Some(words.len() - rest.len() + index);
        }
        rest = later;
    }
    Some(words.len() - rest.len() + rest.iter().position(|word| load(word) != 0)?)
}

const RUN_BYTES: usize = 64;

/// The compiler does not vectorise atomic loads. On x86-64 every load acquires.
#[cfg(all(target_arch = "x86_64", not(loom), not(miri)))]
#[inline(always)]
fn first_set_in_run<T>(run: &[T], _: impl Fn(&T) -> u64) -> Option<usize> {
    assert!(size_of_val(run) == RUN_BYTES);
    let bytes_of_zeros: u32;
    // SAFETY: it only loads the 64 bytes of `run`. Saturating packs keep each 32-bit word's being 0.
    unsafe {
        std::arch::asm!(
            "movdqu {a}, [{run}]", "movdqu {b}, [{run} + 16]", "packssdw {a}, {b}",
            "movdqu {b}, [{run} + 32]", "movdqu {c}, [{run} + 48]", "packssdw {b}, {c}",
            "packsswb {a}, {b}", "pxor {b}, {b}", "pcmpeqb {a}, {b}", "pmovmskb {mask:e}, {a}",
            run = in(reg) run.as_ptr(), mask = lateout(reg) bytes_of_zeros,
            a = out(xmm_reg) _, b = out(xmm_reg) _, c = out(xmm_reg) _,
            options(nostack, preserves_flags),
        );
    }
    (bytes_of_zeros != 0xffff).then(|| bytes_of_zeros.trailing_ones() as usize * 4 / size_of::<T>())
}

#[cfg(not(all(target_arch = "x86_64", not(loom), not(miri))))]
#[inline(always)]
fn first_set_in_run<T>(run: &[T], load: impl Fn(&T) -> u64) -> Option<usize> {
    let is_empty = run.iter().fold(0, |any, word| any | load(word)) == 0;
    if is_empty { None } else { run.iter().position(|word| load(word) != 0) }
}

impl NotificationArray<'_> {
    /// How many notifications there are.
    #[inline(always)]
    pub fn len(self) -> usize {
        self.cells.len()
    }

    /// Publishes earlier stores and wakes the waiters. False if there is no such cell.
    #[inline(always)]
    pub fn set(self, id: u32, value: u32) -> bool {
        let block = id as usize / BLOCK;
        let (Some(cell), Some(word)) = (self.cells.get(id as usize), self.summary.get(block / 64))
        else {
            return false;
        };
        let bit = 1 << (block % 64);
        // The bit goes first, so that a cell that one wait has seen is there for a wider one.
        if word.load(Relaxed) & bit == 0 {
            word.fetch_or(bit, Relaxed);
        }
        // Pairs with the Acquire in `find` and `reset`.
        cell.store(value, Release);
        // Pairs with the fences in `clear_summary_bit` and `EventCount::prepare_wait`.
        fence(SeqCst);
        if word.load(Relaxed) & bit == 0 {
            word.fetch_or(bit, Relaxed);
            fence(SeqCst);
        }
        self.event.wake_after_fence();
        true
    }

    /// Swaps the cell with 0, or gives `None` if there is no such cell.
    #[inline(always)]
    pub fn reset(self, id: u32) -> Option<u32> {
        let cell = self.cells.get(id as usize)?;
        // Polling an empty cell must not take its line from the notifier.
        // Acquire pairs with `set`.
        Some(if cell.load(Relaxed) == 0 { 0 } else { cell.swap(0, Acquire) })
    }

    /// The lowest cell of `range` that is set. The range must exist.
    #[inline]
    pub fn find(self, range: Range<usize>, summary_lock: &SummarySeqlock) -> Option<u32> {
        if range.len() == 1 {
            // Pairs with the Release store in `set`.
            return (self.cells[range.start].load(Acquire) != 0).then_some(range.start as u32);
        }
        if range.len() <= BLOCK { self.scan(range) } else { self.find_wide(range, summary_lock) }
    }

    fn find_wide(self, range: Range<usize>, summary_lock: &SummarySeqlock) -> Option<u32> {
        // Pairs with the Release store that ends `clear_summary_bit`.
        let version = summary_lock.0.load(Acquire);
        let mut own_steps = 0;
        let mut stale = 0;
        let blocks = range.start / BLOCK..range.end.div_ceil(BLOCK);
        let mut found = None;
        let (mut next, end) = (blocks.start / 64, blocks.end.div_ceil(64));
        'words: while let Some(skipped) =
            first_set(&self.summary[next..end], |word| word.load(Relaxed))
        {
            let index = next + skipped;
            next = index + 1;
            let mut bits = self.summary[index].load(Relaxed);
            while bits != 0 {
                let block = index * 64 + bits.trailing_zeros() as usize;
                bits &= bits - 1;
                if !blocks.contains(&block) {
                    continue;
                }
                let part = range.start.max(block * BLOCK)..range.end.min((block + 1) * BLOCK);
                found = self.scan(part.clone());
                if found.is_none() {
                    stale += 1;
                    if stale > STALE_BLOCKS && self.clear_summary_bit(block, summary_lock) {
                        own_steps += 2;
                        found = self.scan(part);
                    }
                }
                if found.is_some() {
                    break 'words;
                }
            }
        }
        // Pairs with the Release clearing in `clear_summary_bit`: who saw the cleared bit sees the new version.
        fence(Acquire);
        let undisturbed = version.is_multiple_of(2)
            && summary_lock.0.load(Relaxed) == version.wrapping_add(own_steps);
        if undisturbed { found } else { self.scan(range) }
    }

    #[inline]
    fn scan(self, range: Range<usize>) -> Option<u32> {
        // Pairs with the Release store in `set`.
        let place = first_set(&self.cells[range.clone()], |cell| cell.load(Acquire).into())?;
        Some((range.start + place) as u32)
    }

    /// Clears the bit of a block that is empty. False if another thread is at it.
    #[cold]
    fn clear_summary_bit(self, block: usize, summary_lock: &SummarySeqlock) -> bool {
        // Acquire pairs with the Release store that ended the previous clearing.
        let version = summary_lock.0.fetch_or(1, Acquire);
        if version % 2 == 1 {
            return false;
        }
        let (word, bit) = (&self.summary[block / 64], 1 << (block % 64));
        word.fetch_and(!bit, Release);
        // Pairs with the fence in `set`: it sees the cleared bit, or this sees its cell.
        fence(SeqCst);
        if self.scan(block * BLOCK..self.cells.len().min((block + 1) * BLOCK)).is_some() {
            word.fetch_or(bit, Relaxed);
        }
        summary_lock.0.store(version.wrapping_add(2), Release);
        true
    }
}

#[cfg(test)]
mod tests;
