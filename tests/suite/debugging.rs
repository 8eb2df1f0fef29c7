//! With the installed suppressions, the checkers pass a correct program and fail a wrong one.

use crate::harness::{Prefix, Program, Site, tools};
use crate::in_layouts;

const EXCHANGE: &str = "tests/programs/debugging/exchange.c";

fn suppressions(tool: &str) -> String {
    let file = Prefix::current().join(format!("share/gaspi-rs/suppressions/{tool}.supp"));
    format!("suppressions={}", file.display())
}

fn valgrind(site: &Site) {
    let Some(valgrind) = tools::program("valgrind") else { return };
    let program = Program::c(EXCHANGE).build();
    // An error status would make the launcher end the other rank early, with memory still in use.
    let options = "--quiet --fair-sched=yes --leak-check=full --num-callers=40";
    let job = || {
        let job = site.job(2, &valgrind).args(options.split(' '));
        job.arg(format!("--{}", suppressions("valgrind"))).arg(&program)
    };
    // Valgrind is slow, so one run shows both: it finds the mistake, and nothing else.
    let output = job().arg("overrun").succeeds();
    let reports = output.stderr.lines().filter(|line| line.contains("==    at 0x"));
    let places: Vec<_> = reports.filter(|line| !line.contains(": malloc (")).collect();
    output.assert_stderr("Invalid write of size 1");
    assert!(places.iter().all(|place| place.contains(": main (exchange.c")), "{output}");
}
in_layouts!(valgrind: node = Node, fabric = CondaFabric);

fn sanitizers(site: &Site) {
    for (sanitizer, variable, tool, mistake, report) in [
        ("address", "LSAN_OPTIONS", "lsan", "overrun", "heap-buffer-overflow"),
        ("thread", "TSAN_OPTIONS", "tsan", "race", "data race"),
    ] {
        let program = Program::c(EXCHANGE).flags([format!("-fsanitize={sanitizer}")]).build();
        let job = || site.job(2, &program).env(variable, suppressions(tool));
        job().succeeds();
        job().arg(mistake).fails().assert_stderr(report);
    }
}
in_layouts!(sanitizers: node = Node, fabric = CondaFabric);
