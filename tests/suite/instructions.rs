//! Holds the hot calls to budgets of instructions, which unlike times do not depend on the load.

#![cfg(target_arch = "x86_64")]

use std::collections::HashMap;
use std::fs;

use crate::harness::{Prefix, Program, Run, Scratch, tools};

/// Instructions per call on 8 bytes to another rank of the node, with the passing of arguments.
/// Each is about 15% above its count, for other compilers. `--nocapture` shows the counts.
const BUDGETS: [(&str, u64); 14] = [
    ("write", 130),
    ("read", 155),
    ("write_notify", 170),
    ("write_list of 255", 6_800),
    ("read_list of 255", 6_500),
    ("notify", 125),
    ("wait", 65),
    ("waitsome on 1", 130),
    ("waitsome on 65536", 360),
    ("notify_reset", 70),
    ("send", 340),
    ("receive", 340),
    ("fetch_add", 105),
    ("compare_swap", 110),
];
/// As in hot_calls.c.
const REPETITIONS: u64 = 100;

const RANK_0_UNDER_CALLGRIND: &str = r#"
    [ "$GASPI_RANK" = 0 ] || exec "$1"
    exec "$0" --tool=callgrind --collect-atstart=no --callgrind-out-file=dump "$1"
"#;

/// The name and the instructions per repetition in one of callgrind's dumps.
fn read_dump(text: &str) -> Option<(String, u64)> {
    let field = |start| text.lines().find_map(|line| line.strip_prefix(start));
    let total: u64 = field("totals: ")?.parse().ok()?;
    Some((field("desc: Trigger: Client Request: ")?.into(), total / REPETITIONS))
}

#[test]
fn hot_calls_keep_to_their_budgets() {
    let Some(valgrind) = tools::program("valgrind") else { return };
    let options = fs::read_to_string(Prefix::current().join("../options")).unwrap_or_default();
    if !options.is_empty() && !options.contains("release") {
        tools::skip::<()>("a release build", "make PROFILE=release");
        return;
    }

    let program = Program::c("tests/programs/instructions/hot_calls.c").flags(["-O2"]).build();
    let scratch = Scratch::new();
    let job = Run::job(2, "sh").args(["-c", RANK_0_UNDER_CALLGRIND]).arg(valgrind).arg(program);
    job.dir(scratch.path()).succeeds();

    let dumps = fs::read_dir(scratch.path()).unwrap();
    let texts = dumps.map(|file| fs::read_to_string(file.unwrap().path()).unwrap());
    let counts: HashMap<_, _> = texts.filter_map(|text| read_dump(&text)).collect();
    let mut outside = Vec::new();
    for (call, budget) in BUDGETS {
        let count = counts[call] - counts["nothing"];
        println!("{call}: {count} of {budget}");
        if !(1..=budget).contains(&count) {
            outside.push(call);
        }
    }
    assert!(outside.is_empty(), "outside their budgets: {outside:?}");
}
