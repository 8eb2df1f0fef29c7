//! The statistics in words. Every line names its rank, so the lines of a job can be sorted.

use super::counters::{self, Counter};
use super::event::now;
use crate::log;

pub fn print() {
    for &counter in Counter::ALL {
        if counter.is_time() {
            log::line(format_args!("stats: {counter:?} {:.3} ms", counter.fractional()));
        } else {
            log::line(format_args!("stats: {counter:?} {}", counter.whole()));
        }
    }
    for (peer, traffic) in counters::TRAFFIC.get().into_iter().flatten().enumerate() {
        let (written, read, sent) = (traffic.written.get(), traffic.read.get(), traffic.sent.get());
        if (written, read, sent) != (0, 0, 0) {
            log::line(format_args!(
                "stats: bytes with rank {peer}: {written} written, {read} read, {sent} sent"
            ));
        }
    }
    print_waiting();
}

fn print_waiting() {
    let times = [
        ("barrier", Counter::TimeInBarrier.raw()),
        ("wait", Counter::TimeInWait.raw()),
        ("notify_waitsome", Counter::TimeInWaitSome.raw()),
        ("other collectives", counters::TIME_IN_COLLECTIVES.get()),
        ("messages", counters::TIME_IN_MESSAGES.get()),
        ("atomics", counters::TIME_IN_ATOMICS.get()),
    ];
    let milliseconds = |nanoseconds: u64| nanoseconds as f64 / 1e6;
    let waited = milliseconds(times.iter().map(|(_, time)| time).sum());
    let run = milliseconds(counters::BEGAN.get().map_or(0, |began| now() - began));
    let used = times.iter().filter(|(_, time)| *time > 0);
    let shares: String =
        used.map(|(name, time)| format!("; {name} {:.3}", milliseconds(*time))).collect();
    log::line(format_args!("stats: waited {waited:.3} ms of {run:.3} ms{shares}"));
}
