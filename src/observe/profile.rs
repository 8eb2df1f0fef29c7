//! One rank's statistics, as they travel to `gaspi_run`. Times are in nanoseconds.

use super::event::Kind;
use super::totals::{self, SIZE_CLASSES, nanoseconds, sum};
use crate::os::ticks;
use crate::wire::wire_struct;

wire_struct! {
    #[derive(Clone, Debug, Default, PartialEq)]
    pub struct Profile {
        /// From the end of init on.
        pub run_time: u64,
        /// From the end of init to the end of the last call. No rank waits for what follows that.
        pub active_time: u64,
        /// In calls that wait for other ranks, summed over the threads.
        pub waiting_time: u64,
        pub functions: Vec<FunctionTotals>,
        /// At `n`, the calls that moved more than `2^(n-1)` bytes and up to `2^n`.
        pub sizes: Vec<u64>,
        pub shared_memory_bytes: u64,
        pub user_memory_bytes: u64,
        pub network_bytes: u64,
        /// The calls that had not returned. They count in the totals too.
        pub unfinished: Vec<FunctionTotals>,
    }
}

wire_struct! {
    #[derive(Clone, Debug, Default, PartialEq)]
    pub struct FunctionTotals {
        pub name: String,
        pub calls: u64,
        /// The calls that gave anything but success, a timeout included.
        pub failures: u64,
        pub bytes: u64,
        pub time: u64,
    }
}

impl Profile {
    /// This rank's profile so far.
    pub fn collect() -> Self {
        let now = ticks::now();
        let unfinished: Vec<_> = totals::unfinished_calls()
            .map(|call| FunctionTotals {
                name: call.name.into(),
                calls: 1,
                time: nanoseconds(now.saturating_sub(call.start_ticks)),
                ..FunctionTotals::default()
            })
            .collect();
        let finished = totals::named_rows().map(|(row, name)| FunctionTotals {
            name: name.into(),
            calls: sum(|thread| &thread.functions[row].calls),
            failures: sum(|thread| &thread.functions[row].failures),
            bytes: sum(|thread| &thread.functions[row].bytes),
            time: nanoseconds(sum(|thread| &thread.functions[row].ticks)),
        });
        let waited = Kind::WAITING.map(|kind| sum(|thread| &thread.kinds[kind as usize].ticks));
        let last_end = match unfinished.is_empty() {
            true => totals::all().map(|thread| thread.last_end.get()).max().unwrap_or(0),
            false => now,
        };
        let since_init = |time: u64| nanoseconds(time.saturating_sub(totals::began()));
        let user_memory_bytes = sum(|thread| &thread.user_memory_bytes);
        Self {
            run_time: since_init(now),
            active_time: since_init(last_end),
            waiting_time: nanoseconds(waited.iter().sum())
                + unfinished.iter().map(|call| call.time).sum::<u64>(),
            functions: finished.filter(|it| it.calls > 0).chain(unfinished.clone()).collect(),
            sizes: (0..SIZE_CLASSES).map(|class| sum(|thread| &thread.sizes[class])).collect(),
            shared_memory_bytes: sum(|thread| &thread.node_bytes).saturating_sub(user_memory_bytes),
            user_memory_bytes,
            network_bytes: sum(|thread| &thread.network_bytes),
            unfinished,
        }
    }
}
