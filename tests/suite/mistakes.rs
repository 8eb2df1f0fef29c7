//! Mistakes in a real solver, `examples/heat.c`: the output alone has to name the cause and the rank.

use std::fs;
use std::path::PathBuf;

use crate::c_suite::{DOWN, LARGE, ON_REQUEST, OWN_JOB, Suite};
use crate::harness::{Output, Program, Run, Scratch, Site, source};
use crate::in_layouts;

const WAIT: &str = "CHECK(gaspi_wait(QUEUE, GASPI_BLOCK));";

/// The solver, with each first text replaced by the second.
fn heat(edits: &[(&str, &str)]) -> PathBuf {
    let mut code = fs::read_to_string(source("examples/heat.c")).unwrap();
    for (old, new) in edits {
        assert_eq!(code.matches(old).count(), 1, "heat.c has changed at {old:?}");
        code = code.replace(old, new);
    }
    let scratch = Scratch::new();
    Program::c(scratch.write("heat.c", code)).build()
}

/// Four bands of four rows, in which a row has 96 bytes.
fn checked(site: &Site, program: PathBuf, steps: &str) -> Run {
    site.job(4, program).args(["16", "10", steps]).env("GASPI_RS_CHECK", "1")
}

/// The findings, each from its rank on, sorted.
pub fn findings(output: &Output) -> Vec<&str> {
    let lines = output.stderr.lines().filter(|line| line.contains(": check: "));
    let mut lines: Vec<_> = lines.map(|line| line.trim_start_matches("gaspi-rs: ")).collect();
    lines.sort_unstable();
    lines
}

fn correct_programs_give_no_finding(site: &Site) {
    let product = Program::c("examples/matrix_product.c").build();
    let product = site.job(4, product).arg("101").env("GASPI_RS_CHECK", "1");
    for run in [checked(site, heat(&[]), "200"), product] {
        assert_eq!(findings(&run.succeeds()), [""; 0]);
    }
}
in_layouts!(correct_programs_give_no_finding);

/// The other chapters of the C suite overwrite notifications or fill queues on purpose.
fn the_c_suite_gives_no_finding(site: &Site) {
    let suite = Suite::new()
        .only(["model", "accumulate", "tagged"])
        .without(LARGE | OWN_JOB | DOWN | ON_REQUEST);
    let suite = suite.env("GASPI_RS_CHECK", "1").env("C_TESTS_SCALE", "10");
    for output in suite.run(site, 3) {
        assert_eq!(findings(&output), [""; 0]);
    }
}
in_layouts!(the_c_suite_gives_no_finding: node = Node, fabric = CondaFabric);

fn a_forgotten_wait(site: &Site) {
    let program = heat(&[(WAIT, &format!("if (rank != 3) {WAIT}"))]);
    let start = "rank 3: check: the source of gaspi_write_notify to rank 2 (96 bytes at offset 96 of \
                 segment 0) has changed before a wait on queue 0";
    checked(site, program.clone(), "20")
        .succeeds()
        .assert_stderr(&format!("{start}, and none has"));

    let job = site.launcher(4).arg("--fail-fast").arg(program).args(["16", "10", "2000"]);
    let output = job.env("GASPI_RS_CHECK", "1").fails();
    output.assert_stderr(&format!("{start}, which has now filled up without one"));
    assert!(findings(&output).iter().all(|line| line.starts_with("rank 3: ")), "{output}");
}
in_layouts!(a_forgotten_wait: node = Node, hosts = Hosts(2));

fn an_ignored_full_queue(site: &Site) {
    let program = heat(&[
        (WAIT, &format!("if (rank != 3) {WAIT}")),
        ("CHECK(gaspi_write_notify(", "(void)(gaspi_write_notify("),
    ]);
    let line = "rank 3: check: gaspi_write_notify to rank 2 (offset 480 of segment 0, notification \
                1) gave GASPI_QUEUE_FULL on queue 0, and the program has not repeated it before it \
                blocks in gaspi_notify_waitsome";
    let mut job = checked(site, program, "2000").spawn();
    job.wait_until("the finding", |job| job.stderr().contains(line).then_some(()));
}
in_layouts!(an_ignored_full_queue: node = Node, fabric = CondaFabric);

fn a_forgotten_reset(site: &Site) {
    let program =
        heat(&[("CHECK(gaspi_notify_reset(", "if (rank != 1) CHECK(gaspi_notify_reset(")]);
    // Rank 1 runs ahead and overwrites its neighbours' notifications too, so they may hang.
    let mut job = checked(site, program, "20").spawn();
    let line = "rank 1: check: notification 0 of segment 0 is overwritten before it was reset: \
                gaspi_write_notify of rank 0 sets it to 1 while it holds 1 from rank 0";
    job.wait_until("the finding", |job| job.stderr().contains(line).then_some(()));
}
in_layouts!(a_forgotten_reset);

fn a_source_changed_too_early(site: &Site) {
    let program = heat(&[(WAIT, &format!("if (rank == 2) old[width() + 1] = -1;\n{WAIT}"))]);
    let output = checked(site, program, "20").output();
    let line = |offset| {
        format!(
            "rank 2: check: the source of gaspi_write_notify to rank 1 (96 bytes at offset {offset} \
             of segment 0) has changed before a wait on queue 0"
        )
    };
    assert_eq!(findings(&output), [line(672), line(96)], "{output}");
}
in_layouts!(a_source_changed_too_early);

/// Rank 0 is at the edge, so most ranks wait for it only through others.
fn one_slow_rank(site: &Site) {
    let program = heat(&[
        ("#include <stdlib.h>", "#include <stdlib.h>\n#include <poll.h>"),
        (WAIT, &format!("{WAIT} if (rank == 0) poll(NULL, 0, 40);")),
    ]);
    let output =
        site.job(4, program).args(["16", "10", "20"]).env("GASPI_RS_STATS", "1").succeeds();
    output.assert_stderr("the others waited most for rank 0:");
}
in_layouts!(one_slow_rank);

fn what_the_solver_cannot_get_wrong(site: &Site) {
    let program =
        Program::c("tests/programs/observing/slips.c").include("tests/programs/abi").build();
    let run = |mode| site.job(2, &program).arg(mode).env("GASPI_RS_CHECK", "1").succeeds();
    assert_eq!(findings(&run("correct")), [""; 0]);
    assert_eq!(
        findings(&run("wrong")),
        [
            "rank 0: check: gaspi_notify to rank 1 (notification 9) gave GASPI_QUEUE_FULL on queue \
             1, and the program has not repeated it before its end",
            "rank 0: check: the destination of gaspi_read from rank 1 (64 bytes at offset 0 of \
             segment 0) is posted again before a wait on queue 0: gaspi_write with rank 1 uses 8 \
             bytes at offset 56 of segment 0",
            "rank 0: check: the source of gaspi_rs_put to rank 1 (40 bytes at address 0x10000000) has \
             changed before a wait on queue 0",
            "rank 0: check: the source of gaspi_rs_write_strided to rank 1 (4 blocks of 8 bytes from \
             offset 2048 of segment 0) has changed before a wait on queue 0",
            "rank 1: check: a message with tag 5 from rank 0 (16 bytes) is unreceived at the rank's end",
            "rank 1: check: a passive message from rank 0 (24 bytes) is unreceived at the rank's end",
            "rank 1: check: notification 3 of segment 0 is still set at the rank's end: gaspi_notify \
             of rank 0 set it to 7, and nothing reset it",
        ]
    );
    let unchecked = site.job(2, &program).arg("wrong").succeeds();
    assert_eq!(findings(&unchecked), [""; 0]);
}
in_layouts!(what_the_solver_cannot_get_wrong);
