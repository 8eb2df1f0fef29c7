//! The emulated machine with two Soft-RoCE cards, which `scripts/rdma-guest` provides.
//!
//! The first test that needs it boots it, and it stays up until the test program ends. Tests take
//! turns in it, so a card's counters count the traffic of one test.

use std::env;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use super::paths::unique;
use super::{Run, Running, source, tools};

/// The cards, by the names that libfabric gives their domains.
pub const CARDS: [&str; 2] = ["rxe0", "rxe1"];

#[derive(Debug)]
struct Booted {
    folder: PathBuf,
    /// It reads a pipe from the test program, and stops the machine when that closes.
    _script: Running,
}

/// The sole use of the machine. A test that asks for a second one waits for itself for ever.
#[derive(Debug)]
pub struct Guest {
    folder: PathBuf,
    _turn: MutexGuard<'static, Option<Booted>>,
}

impl Guest {
    /// Waits until no other test uses the machine. Skips the test if a tool is missing.
    pub fn acquire() -> Option<Self> {
        static MACHINE: Mutex<Option<Booted>> = Mutex::new(None);
        tools::cached("rdma-guest", "the image of the emulated machine")?;
        // A test that failed has done the machine no harm.
        let mut turn = MACHINE.lock().unwrap_or_else(PoisonError::into_inner);
        let folder = turn.get_or_insert_with(boot).folder.clone();
        Some(Self { folder, _turn: turn })
    }

    /// A command in the machine, with output, status and watchdog like any other, but no input.
    ///
    /// It sees this machine's files, and what it writes to them stays in the guest. Starting it
    /// kills what is left of the last one. Process ids that it prints mean nothing outside.
    pub fn run(&self, program: impl AsRef<OsStr>) -> Run {
        script("run").env("RDMA_GUEST", &self.folder).arg(program)
    }

    /// How many packets each of the [`CARDS`] has sent since the boot. A packet holds up to 4 KiB.
    pub fn sent_packets(&self) -> [u64; 2] {
        self.counters("sent_pkts")
    }

    /// A file in the `hw_counters` of each of the [`CARDS`].
    pub fn counters(&self, name: &str) -> [u64; 2] {
        let file = |card| format!("/sys/class/infiniband/{card}/ports/1/hw_counters/{name}");
        let text = self.run("cat").args(CARDS.map(file)).succeeds().stdout;
        text.lines().map(|line| line.parse().unwrap()).collect::<Vec<_>>().try_into().unwrap()
    }
}

fn script(name: &str) -> Run {
    let run = Run::new(source(Path::new("scripts/rdma-guest").join(name)));
    run.env("GASPI_RS_TOOLS", tools::cache())
}

fn boot() -> Booted {
    // The script makes the folder and removes it, since a static is never dropped.
    let folder = env::temp_dir().join(format!("gaspi-test-guest-{}", unique()));
    let mut running = script("boot").arg(&folder).spawn();
    running.wait_for_lines("ready", 1);
    Booted { folder, _script: running }
}
