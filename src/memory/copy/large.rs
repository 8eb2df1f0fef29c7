//! Copies that do not fit a core's own caches, on x86-64, where the C library's are not the best.
//!
//! Up to the size of the last cache, the processor's string instruction is the fastest. Beyond it,
//! streaming stores save reading a target that would not stay in the cache anyway.

use std::arch::asm;
use std::arch::x86_64::*;
use std::ptr;
use std::sync::LazyLock;

pub const LENGTH_MIN: usize = 512 << 10;
pub const LINE: usize = 64;
/// The processor's own prefetching stops at each page's end.
const LOOK_AHEAD: usize = 8 << 10;
/// Processors without AVX-512 do better with lines that bypass their outer caches.
const SHORT_LOOK_AHEAD: usize = 1 << 10;

/// Source and target fill the last cache. Larger caches than the bound are shared by many cores.
static THRESHOLD: LazyLock<usize> = LazyLock::new(|| {
    let text = std::fs::read_to_string("/sys/devices/system/cpu/cpu0/cache/index3/size");
    let kibibytes = text.ok().and_then(|text| text.trim().strip_suffix('K')?.parse::<usize>().ok());
    (kibibytes.unwrap_or(32 << 10) * 512).clamp(4 << 20, 32 << 20)
});

/// Copies at least a line, as a part of a copy of `total` bytes.
///
/// # Safety
/// Both ranges must be mapped, the target writably.
#[inline(never)]
pub unsafe fn copy(from: *const u8, to: *mut u8, length: usize, total: usize) {
    // SAFETY: the caller vouches for both ranges.
    unsafe {
        if from.addr().abs_diff(to.addr()) < length {
            ptr::copy(from, to, length);
        } else if total >= *THRESHOLD {
            stream(from, to, length);
        } else if (from.addr() ^ to.addr()).is_multiple_of(LINE)
            && is_x86_feature_detected!("ermsb")
        {
            // Some processors are very slow at this unless both ranges are aligned alike.
            asm!("rep movsb", inout("rsi") from => _, inout("rdi") to => _, inout("rcx") length => _, options(nostack, preserves_flags));
        } else {
            ptr::copy_nonoverlapping(from, to, length);
        }
    }
}

/// The ranges hold at least a line, and do not overlap.
unsafe fn stream(from: *const u8, to: *mut u8, length: usize) {
    let head = to.align_offset(LINE);
    let body = (length - head) / LINE * LINE;
    // SAFETY: the three parts make up the ranges, and the body's target is aligned. Streaming
    // stores are weakly ordered, so fences keep them between earlier and later stores.
    unsafe {
        ptr::copy_nonoverlapping(from, to, head);
        _mm_sfence();
        if is_x86_feature_detected!("avx512f") {
            lines_512(from.add(head), to.add(head), body);
        } else if is_x86_feature_detected!("avx") {
            lines_256(from.add(head), to.add(head), body);
        } else {
            ptr::copy_nonoverlapping(from.add(head), to.add(head), body);
        }
        _mm_sfence();
        ptr::copy_nonoverlapping(from.add(head + body), to.add(head + body), length - head - body);
    }
}

#[target_feature(enable = "avx512f")]
unsafe fn lines_512(from: *const u8, to: *mut u8, length: usize) {
    for at in (0..length).step_by(64) {
        _mm_prefetch::<_MM_HINT_T1>(from.wrapping_add(at + LOOK_AHEAD).cast());
        // SAFETY: `stream` passes whole lines with an aligned target.
        unsafe { _mm512_stream_si512(to.add(at).cast(), _mm512_loadu_si512(from.add(at).cast())) };
    }
}

#[target_feature(enable = "avx")]
unsafe fn lines_256(from: *const u8, to: *mut u8, length: usize) {
    for line in (0..length).step_by(LINE) {
        _mm_prefetch::<_MM_HINT_NTA>(from.wrapping_add(line + SHORT_LOOK_AHEAD).cast());
        for at in [line, line + LINE / 2] {
            // SAFETY: `stream` passes whole lines with an aligned target.
            unsafe {
                _mm256_stream_si256(to.add(at).cast(), _mm256_loadu_si256(from.add(at).cast()))
            };
        }
    }
}

#[test]
fn streaming_copies_exactly_the_range_at_any_alignment() {
    let source: Vec<u8> = (0..1000).map(|index| (index % 251) as u8 + 1).collect();
    for (start, length) in
        (0..70).flat_map(|start| [64, 127, 128, 777].map(|length| (start, length)))
    {
        let mut target = vec![0; 1000];
        // SAFETY: both ranges lie in their vectors.
        unsafe { stream(source[3..].as_ptr(), target[start..].as_mut_ptr(), length) };
        assert_eq!(target[start..][..length], source[3..][..length]);
        assert_eq!(target.iter().filter(|byte| **byte != 0).count(), length);
    }
}
