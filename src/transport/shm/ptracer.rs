//! Letting the ranks of this node use CMA on this process under Yama's `ptrace_scope` 1.
//!
//! There a process admits only its ancestors, and one process that it names together with that
//! one's descendants. The narrowest name that covers the other ranks is their nearest common
//! ancestor: usually the launcher's process on this host, or the other rank if there is only one.

use std::fs;
use std::iter::successors;

use rustix::process::{PTracer, Pid, set_ptracer};

use super::node::Node;

/// Admits the other ranks of the node, if Yama keeps them out. True if it has named a process.
pub fn admit_ranks(node: &Node) -> bool {
    let scope = fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").unwrap_or_default();
    let others = (0..node.size).filter(|rank| *rank != node.me);
    scope.trim() == "1"
        && common_ancestor(others.filter_map(|rank| node.thread_of(rank)))
            .is_some_and(|ancestor| set_ptracer(PTracer::ProcessID(ancestor)).is_ok())
}

pub fn admit_nobody() {
    // It fails only without Yama, where nobody was admitted.
    let _ = set_ptracer(PTracer::None);
}

/// The nearest process that all threads belong to or descend from. Never init, which would admit all.
fn common_ancestor(threads: impl Iterator<Item = Pid>) -> Option<Pid> {
    let lineage = |thread| {
        let processes = successors(related(thread, "Tgid:"), |process| related(*process, "PPid:"));
        processes.take_while(|process| !process.is_init()).collect::<Vec<_>>()
    };
    let common = threads.map(lineage).filter(|it| !it.is_empty()).reduce(|mut common, other| {
        common.retain(|process| other.contains(process));
        common
    });
    common?.first().copied()
}

fn related(thread: Pid, label: &str) -> Option<Pid> {
    let status = fs::read_to_string(format!("/proc/{}/status", thread.as_raw_nonzero())).ok()?;
    Pid::from_raw(status.lines().find_map(|line| line.strip_prefix(label))?.trim().parse().ok()?)
}

#[cfg(all(test, not(loom)))]
#[test]
fn one_rank_is_named_itself_and_two_by_their_parent() {
    use std::process::{Command, Stdio};

    let start = || Command::new("cat").stdin(Stdio::piped()).spawn().unwrap();
    let children = [start(), start()];
    let ranks = children.each_ref().map(Pid::from_child);
    assert_eq!(common_ancestor(ranks[..1].iter().copied()), Some(ranks[0]));
    assert_eq!(common_ancestor(ranks.into_iter()), Some(rustix::process::getpid()));
    assert_eq!(common_ancestor([Pid::INIT].into_iter()), None);
    for mut child in children {
        child.wait().unwrap();
    }
}
