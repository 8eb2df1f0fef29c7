//! GPI-2's statistics counters, and the further totals of the summary.
//!
//! Every atomic here is a total or a switch of its own, and orders nothing.

use std::ffi::CStr;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use super::event::{Event, Kind, now};
use crate::error::error;
use crate::{Rank, Result};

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

#[derive(Default)]
pub(super) struct Total(AtomicU64);

impl Total {
    const fn new() -> Self {
        Self(AtomicU64::new(0))
    }

    fn add(&self, amount: u64) {
        self.0.fetch_add(amount, Relaxed);
    }

    pub fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }
}

/// The bytes that this rank has moved to and from one peer.
#[derive(Default)]
pub(super) struct Traffic {
    pub written: Total,
    pub read: Total,
    pub sent: Total,
}

/// One for each counter but the last, which is a sum. Times are in nanoseconds.
static TOTALS: [Total; Counter::ALL.len() - 1] = [const { Total::new() }; Counter::ALL.len() - 1];
pub(super) static TIME_IN_COLLECTIVES: Total = Total::new();
pub(super) static TIME_IN_MESSAGES: Total = Total::new();
pub(super) static TIME_IN_ATOMICS: Total = Total::new();
pub(super) static TRAFFIC: OnceLock<Box<[Traffic]>> = OnceLock::new();
/// When the first init ended. Totals run on through later ones.
pub(super) static BEGAN: OnceLock<u64> = OnceLock::new();
static PAUSED: AtomicBool = AtomicBool::new(false);

impl Counter {
    pub fn from_index(index: u32) -> Result<Self> {
        let found = Self::ALL.get(index as usize).copied();
        found.ok_or_else(|| error!(General, "counter {index} is not below {}", Self::ALL.len()))
    }

    pub fn is_time(self) -> bool {
        self >= Self::TimeInBarrier
    }

    /// The value, with times in whole milliseconds.
    pub fn whole(self) -> u64 {
        self.raw() / self.unit()
    }

    pub fn fractional(self) -> f64 {
        self.raw() as f64 / self.unit() as f64
    }

    /// Resetting the sum resets its terms.
    pub fn reset(self) {
        self.terms().iter().for_each(|total| total.0.store(0, Relaxed));
    }

    pub(super) fn raw(self) -> u64 {
        self.terms().iter().map(Total::get).sum()
    }

    fn unit(self) -> u64 {
        if self.is_time() { 1_000_000 } else { 1 }
    }

    fn terms(self) -> &'static [Total] {
        match self {
            Self::TimeWaitingInGaspi => &TOTALS[Self::TimeInBarrier as usize..],
            _ => std::slice::from_ref(self.total()),
        }
    }

    fn total(self) -> &'static Total {
        &TOTALS[self as usize]
    }
}

pub fn set_paused(paused: bool) {
    PAUSED.store(paused, Relaxed);
}

pub(super) fn begin(size: Rank) {
    BEGAN.get_or_init(now);
    TRAFFIC.get_or_init(|| (0..size).map(|_| Traffic::default()).collect());
}

pub(super) fn count(event: &Event, nanoseconds: u64, succeeded: bool) {
    if PAUSED.load(Relaxed) {
        return;
    }
    if let Some(time) = time_total(event.kind) {
        time.add(nanoseconds);
    }
    if let Some(calls) = call_counter(event.kind, succeeded) {
        calls.total().add(1);
    }
    if succeeded {
        count_bytes(event);
    }
}

fn time_total(kind: Kind) -> Option<&'static Total> {
    Some(match kind {
        Kind::Barrier => Counter::TimeInBarrier.total(),
        Kind::Wait => Counter::TimeInWait.total(),
        Kind::WaitSome => Counter::TimeInWaitSome.total(),
        Kind::Collective | Kind::SegmentCreate | Kind::SegmentUse => &TIME_IN_COLLECTIVES,
        Kind::Send | Kind::Receive => &TIME_IN_MESSAGES,
        Kind::Atomic => &TIME_IN_ATOMICS,
        _ => return None,
    })
}

fn call_counter(kind: Kind, succeeded: bool) -> Option<Counter> {
    Some(match kind {
        Kind::SegmentCreate => Counter::NumberOfSegmentCreate,
        Kind::SegmentAlloc => Counter::NumberOfSegmentAlloc,
        Kind::SegmentRegister => Counter::NumberOfSegmentRegister,
        Kind::SegmentDelete => Counter::NumberOfSegmentDelete,
        Kind::SegmentBind => Counter::NumberOfSegmentBind,
        Kind::SegmentUse => Counter::NumberOfSegmentUse,
        _ if !succeeded => return None,
        Kind::Barrier => Counter::NumberOfBarriers,
        Kind::Wait => Counter::NumberOfWaits,
        Kind::Write => Counter::NumberOfWrites,
        Kind::WriteNotify => Counter::NumberOfWriteNotifys,
        Kind::Read => Counter::NumberOfReads,
        Kind::ReadNotify => Counter::NumberOfReadNotifys,
        _ => return None,
    })
}

fn count_bytes(&Event { kind, peer, bytes, .. }: &Event) {
    match kind {
        Kind::Write | Kind::WriteNotify => Counter::BytesWritten.total().add(bytes),
        Kind::Read | Kind::ReadNotify => Counter::BytesRead.total().add(bytes),
        _ => {}
    }
    let Some(traffic) = peer.and_then(|peer| TRAFFIC.get()?.get(usize::from(peer))) else { return };
    match kind {
        Kind::Write | Kind::WriteNotify | Kind::WriteList => traffic.written.add(bytes),
        Kind::Read | Kind::ReadNotify | Kind::ReadList => traffic.read.add(bytes),
        Kind::Send => traffic.sent.add(bytes),
        _ => {}
    }
}
