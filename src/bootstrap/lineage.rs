//! Which launcher's variables are meant for this process, and which it has merely inherited.
//!
//! A rank passes its variables on to whatever it starts. Changing the environment is unsafe beside
//! other threads, so they stay, and a descendant looks at its ancestors to see where each came from.

use std::cell::LazyCell;
use std::sync::Once;

use rustix::fs::{Mode, OFlags};
use rustix::mm::{MapFlags, ProtFlags, mmap};

use super::environment;
use crate::os::ancestors::{self, Ancestor};

/// A process that has called init maps one inaccessible page of `/dev/zero` at this offset. Its
/// descendants see that in `/proc`, and it holds neither memory nor a descriptor.
const MARK: u64 = 0x6761_7370_0000;

/// The names of the processes that start the ranks of other launchers.
const DAEMONS: [&str; 7] =
    ["slurmstepd", "hydra_pmi_proxy", "orted", "orterun", "prted", "prterun", "mpirun"];

/// Shows the processes that this one starts that its rank is taken.
pub fn mark_as_rank() {
    static MARKED: Once = Once::new();
    MARKED.call_once(|| {
        let zero = rustix::fs::open("/dev/zero", OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty());
        // SAFETY: the kernel picks the address, so no existing memory is replaced.
        let _ = zero.and_then(|zero| unsafe {
            mmap(std::ptr::null_mut(), 1, ProtFlags::empty(), MapFlags::SHARED, zero, MARK)
        });
    });
}

/// This process's ancestors, nearest first, each with the environment that it started with.
pub struct Lineage(LazyCell<Vec<(Ancestor, String)>>);

impl Lineage {
    pub fn new() -> Self {
        Self(LazyCell::new(|| ancestors::all().map(|it| (it, it.read("environ"))).collect()))
    }

    /// How many ancestors in a row have this process's values for all of `names`. The next
    /// ancestor is the one that set them, so the innermost launcher has the smallest depth.
    pub fn depth(&self, names: &[&str]) -> usize {
        let agrees = |variables: &str, name: &str| {
            let value =
                variables.split('\0').find_map(|it| it.strip_prefix(name)?.strip_prefix('='));
            value.filter(|value| !value.is_empty()) == environment::text(name).as_deref()
        };
        let inherited = |variables: &str| names.iter().all(|name| agrees(variables, name));
        self.0.iter().take_while(|(_, variables)| inherited(variables)).count()
    }

    /// Whether the ancestor at this depth starts ranks for a launcher other than `gaspi_run`.
    pub fn is_foreign_daemon(&self, depth: usize) -> bool {
        self.0.get(depth).is_some_and(|(it, _)| DAEMONS.contains(&it.read("comm").trim_end()))
    }

    /// Whether one of the nearest `depth` ancestors has called init, with no launcher below it.
    pub fn has_rank_within(&self, depth: usize) -> bool {
        let mark = format!(" ---s {MARK:x} ");
        let mut nearest = (0..depth).take_while(|depth| !self.is_foreign_daemon(*depth));
        nearest.any(|depth| self.0[depth].0.read("maps").contains(&mark))
    }
}
