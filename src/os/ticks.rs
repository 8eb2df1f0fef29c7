//! The processor's cycle counter, and the time since the library was loaded.

use std::sync::OnceLock;
use std::time::{Duration, Instant};

pub use counter::{megahertz, now};

static LOADED: OnceLock<Instant> = OnceLock::new();

#[used]
#[unsafe(link_section = ".init_array")]
static AT_LOAD: extern "C" fn() = {
    extern "C" fn start_clock() {
        since_load();
    }
    start_clock
};

/// A constructor of the program may ask before ours has run; the clock then starts there.
pub fn since_load() -> Duration {
    LOADED.get_or_init(Instant::now).elapsed()
}

#[cfg(target_arch = "x86_64")]
mod counter {
    use super::*;

    #[inline]
    pub fn now() -> u64 {
        // SAFETY: every x86-64 processor has the instruction.
        unsafe { std::arch::x86_64::_rdtsc() }
    }

    /// Measured once. Each end is good to some 50 ns, so 2 ms give the rate to 1 part in 20,000.
    pub fn megahertz() -> f64 {
        static RATE: OnceLock<f64> = OnceLock::new();
        *RATE.get_or_init(|| {
            let (first_ticks, first_time) = read_both();
            std::thread::sleep(Duration::from_millis(2));
            let (ticks, time) = read_both();
            ticks.wrapping_sub(first_ticks) as f64 / (time - first_time).as_secs_f64() / 1e6
        })
    }

    /// The counter and the clock at one moment: the least disturbed of several tries.
    fn read_both() -> (u64, Instant) {
        let tries = (0..16).map(|_| {
            let (before, time, after) = (now(), Instant::now(), now());
            let width = after.wrapping_sub(before);
            (width, before.wrapping_add(width / 2), time)
        });
        let (_, ticks, time) = tries.min().expect("there are several tries");
        (ticks, time)
    }
}

#[cfg(target_arch = "aarch64")]
mod counter {
    use std::arch::asm;

    #[inline]
    pub fn now() -> u64 {
        let ticks: u64;
        // SAFETY: Linux lets programs read this register.
        unsafe { asm!("isb", "mrs {}, cntvct_el0", out(reg) ticks, options(nostack)) };
        ticks
    }

    pub fn megahertz() -> f64 {
        let hertz: u64;
        // SAFETY: Linux lets programs read this register.
        unsafe { asm!("mrs {}, cntfrq_el0", out(reg) hertz, options(nomem, nostack)) };
        hertz as f64 / 1e6
    }
}
