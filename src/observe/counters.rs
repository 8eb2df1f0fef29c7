//! GPI-2's statistics counters, as a view of the threads' totals.

use std::ffi::CStr;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::event::Kind;
use super::totals::{Row, Total, nanoseconds, sum};
use crate::error::error;
use crate::{Result, log};

macro_rules! counters {
    ($($name:ident: $description:literal,)+) => {
        /// The variants have GPI-2's names and order.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub enum Counter { $($name),+ }

        impl Counter {
            pub const ALL: &[Self] = &[$(Self::$name),+];

            pub fn name(self) -> &'static CStr {
                match self { $(Self::$name => const { c_string(concat!(stringify!($name), "\0")) }),+ }
            }

            pub fn description(self) -> &'static CStr {
                match self { $(Self::$name => $description),+ }
            }
        }
    };
}

const fn c_string(text: &str) -> &CStr {
    match CStr::from_bytes_with_nul(text.as_bytes()) {
        Ok(text) => text,
        Err(_) => panic!("the text has to end in its only NUL"),
    }
}

counters! {
    BytesWritten: c"Bytes posted by gaspi_write and gaspi_write_notify",
    BytesRead: c"Bytes posted by gaspi_read and gaspi_read_notify",
    NumberOfBarriers: c"Successful calls of gaspi_barrier",
    NumberOfWaits: c"Successful calls of gaspi_wait",
    NumberOfWrites: c"Successful calls of gaspi_write",
    NumberOfWriteNotifys: c"Successful calls of gaspi_write_notify",
    NumberOfReads: c"Successful calls of gaspi_read",
    NumberOfReadNotifys: c"Successful calls of gaspi_read_notify",
    NumberOfSegmentCreate: c"Calls of gaspi_segment_create",
    NumberOfSegmentAlloc: c"Calls of gaspi_segment_alloc",
    NumberOfSegmentRegister: c"Calls of gaspi_segment_register",
    NumberOfSegmentDelete: c"Calls of gaspi_segment_delete",
    NumberOfSegmentBind: c"Calls of gaspi_segment_bind",
    NumberOfSegmentUse: c"Calls of gaspi_segment_use",
    TimeInBarrier: c"Milliseconds in gaspi_barrier",
    TimeInWait: c"Milliseconds in gaspi_wait",
    TimeInWaitSome: c"Milliseconds in gaspi_notify_waitsome",
    TimeWaitingInGaspi: c"Milliseconds in gaspi_barrier, gaspi_wait and gaspi_notify_waitsome",
}

/// What each counter stood at when it was last reset. They order nothing.
static ZEROS: [AtomicU64; Counter::ALL.len()] = [const { AtomicU64::new(0) }; Counter::ALL.len()];

impl Counter {
    pub fn from_index(index: u32) -> Result<Self> {
        let found = Self::ALL.get(index as usize).copied();
        found.ok_or_else(|| error!(General, "counter {index} is not below {}", Self::ALL.len()))
    }

    fn is_time(self) -> bool {
        self >= Self::TimeInBarrier
    }

    /// The value, with times in whole milliseconds.
    pub fn whole(self) -> u64 {
        if self.is_time() { nanoseconds(self.raw()) / 1_000_000 } else { self.raw() }
    }

    pub fn fractional(self) -> f64 {
        if self.is_time() { nanoseconds(self.raw()) as f64 / 1e6 } else { self.raw() as f64 }
    }

    /// Resetting the sum resets its terms.
    pub fn reset(self) {
        self.terms().iter().for_each(|term| ZEROS[*term as usize].store(term.total(), Relaxed));
    }

    fn raw(self) -> u64 {
        let since_reset =
            |term: &Self| term.total().saturating_sub(ZEROS[*term as usize].load(Relaxed));
        self.terms().iter().map(since_reset).sum()
    }

    fn terms(self) -> &'static [Self] {
        match self {
            Self::TimeWaitingInGaspi => {
                &[Self::TimeInBarrier, Self::TimeInWait, Self::TimeInWaitSome]
            }
            _ => &Self::ALL[self as usize..=self as usize],
        }
    }

    /// The value with no regard to resets, and with times in ticks.
    fn total(self) -> u64 {
        let of = |kind: Kind, field: fn(&Row) -> &Total| sum(|it| field(&it.kinds[kind as usize]));
        let calls = |kind| of(kind, |row| &row.calls);
        let successes = |kind| calls(kind).saturating_sub(of(kind, |row| &row.failures));
        let bytes = |kind| of(kind, |row| &row.bytes);
        let ticks = |kind| of(kind, |row| &row.ticks);
        match self {
            Self::BytesWritten => bytes(Kind::Write) + bytes(Kind::WriteNotify),
            Self::BytesRead => bytes(Kind::Read) + bytes(Kind::ReadNotify),
            Self::NumberOfBarriers => successes(Kind::Barrier),
            Self::NumberOfWaits => successes(Kind::Wait),
            Self::NumberOfWrites => successes(Kind::Write),
            Self::NumberOfWriteNotifys => successes(Kind::WriteNotify),
            Self::NumberOfReads => successes(Kind::Read),
            Self::NumberOfReadNotifys => successes(Kind::ReadNotify),
            Self::NumberOfSegmentCreate => calls(Kind::SegmentCreate),
            Self::NumberOfSegmentAlloc => calls(Kind::SegmentAlloc),
            Self::NumberOfSegmentRegister => calls(Kind::SegmentRegister),
            Self::NumberOfSegmentDelete => calls(Kind::SegmentDelete),
            Self::NumberOfSegmentBind => calls(Kind::SegmentBind),
            Self::NumberOfSegmentUse => calls(Kind::SegmentUse),
            Self::TimeInBarrier => ticks(Kind::Barrier),
            Self::TimeInWait => ticks(Kind::Wait),
            Self::TimeInWaitSome => ticks(Kind::WaitSome),
            Self::TimeWaitingInGaspi => self.terms().iter().map(|term| term.total()).sum(),
        }
    }
}

/// Prints the counters that are not 0.
pub(super) fn print() {
    for counter in Counter::ALL.iter().filter(|counter| counter.raw() > 0) {
        if counter.is_time() {
            log::line(format_args!("stats: {counter:?} {:.3} ms", counter.fractional()));
        } else {
            log::line(format_args!("stats: {counter:?} {}", counter.whole()));
        }
    }
}
