//! Holds the network's hot calls to budgets of instructions, and to allocating nothing.
//!
//! Only the library's own instructions count, since libfabric's depend on its version.

#![cfg(target_arch = "x86_64")]

use std::fs;

use crate::harness::double::Provider;
use crate::harness::{Layout, Prefix, Program, Scratch, tools};

/// As in network_calls.c.
const CALLS: [&str; 3] = ["write_notify", "empty poll", "poll that gets a write_notify"];

/// The function in which a call waits for the progress thread. Valgrind makes that common, since it
/// switches threads at the system calls that the thread makes under its lock.
const CONTENDED: &str = "ofi::lock::Lock<T,_>::wait";

const RANK_0_UNDER_CALLGRIND: &str = r#"
    [ "$GASPI_RANK" = 0 ] || exec "$1"
    exec "$0" --tool=callgrind --collect-atstart=no --compress-strings=no --fair-sched=yes \
        --callgrind-out-file=dump "$1"
"#;

/// What the library did in one call.
#[derive(Default)]
struct Cost {
    instructions: u64,
    allocations: u64,
}

fn read_dump(text: &str) -> Cost {
    let (mut cost, mut is_ours, mut lines) = (Cost::default(), false, text.lines());
    while let Some(line) = lines.next() {
        match line.split_once('=') {
            Some(("ob", object)) => is_ours = object.contains("/libgaspi_rs"),
            Some(("cfn", "malloc" | "calloc" | "realloc")) if is_ours => cost.allocations += 1,
            // The next line has the cost of the function that was called.
            Some(("calls", _)) => _ = lines.next(),
            None if is_ours && !line.contains(':') => {
                cost.instructions += line.split(' ').nth(1).map_or(0, |it| it.parse().unwrap());
            }
            _ => {}
        }
    }
    cost
}

/// Each budget is about 15% above its count, for other compilers, and more where the poll may also
/// find completions. `--nocapture` shows the counts.
fn keeps_to(layout: Layout, budgets: [u64; 3]) {
    let (Some(valgrind), Some(site)) = (tools::program("valgrind"), layout.site()) else { return };
    let options = fs::read_to_string(Prefix::current().join("../options")).unwrap_or_default();
    if !options.is_empty() && !options.contains("release") {
        tools::skip::<()>("a release build", "make PROFILE=release");
        return;
    }

    let program = Program::c("tests/programs/instructions/network_calls.c").flags(["-O2"]).build();
    let scratch = Scratch::new();
    let job = site.job(2, "sh").args(["-c", RANK_0_UNDER_CALLGRIND]).arg(valgrind).arg(program);
    job.dir(scratch.path()).succeeds();

    let files = fs::read_dir(scratch.path()).unwrap();
    let dumps: Vec<_> = files.map(|it| fs::read_to_string(it.unwrap().path()).unwrap()).collect();
    let mut outside = Vec::new();
    for (call, budget) in CALLS.into_iter().zip(budgets) {
        let trigger = format!("Client Request: {call}\n");
        let own = dumps.iter().filter(|text| text.contains(&trigger));
        let own = own.filter(|text| !text.contains(CONTENDED));
        let mut costs: Vec<_> = own.map(|text| read_dump(text)).collect();
        assert!(!costs.is_empty(), "no {call} ran without waiting for the progress thread");
        // The median leaves out the calls that connect or run timers.
        costs.sort_by_key(|cost| cost.instructions);
        let Cost { instructions, allocations } = costs[costs.len() / 2];
        println!("{call}: {instructions} of {budget}, and {allocations} allocations");
        if !(1..=budget).contains(&instructions) || allocations > 0 {
            outside.push(call);
        }
    }
    assert!(outside.is_empty(), "outside their budgets on {layout:?}: {outside:?}");
}

#[test]
fn on_tcp() {
    keeps_to(Layout::CondaFabric, [1650, 550, 1700]);
}

#[test]
fn on_rdma() {
    keeps_to(Layout::Double(Provider::Verbs), [1650, 760, 1100]);
}
