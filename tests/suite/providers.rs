//! The library on the providers that the libfabric test double imitates, and the double's own checks.

use std::os::unix::process::ExitStatusExt;

use crate::c_suite::{LARGE, OWN_JOB, Suite};
use crate::harness::double::{self, Report};
use crate::harness::{Program, Run, Scratch, Site};
use crate::on_providers;

/// The chapters that depend on the order of requests. `C_TESTS_LONG` adds the others, and
/// `FABRIC_SEEDS=N` makes it a longer campaign.
fn the_c_suite_passes(site: &Site) {
    let suite = Suite::new().without(LARGE).env("C_TESTS_CYCLES", "10");
    let suite = if std::env::var_os("C_TESTS_LONG").is_some() {
        suite
    } else {
        let chapters =
            ["transfers", "notifications", "queues", "bound", "lowlevel", "model", "shaped"];
        suite.only(chapters).without(OWN_JOB).env("C_TESTS_SCALE", "10")
    };
    let seeds = std::env::var("FABRIC_SEEDS").map_or(1, |text| text.parse().unwrap());
    for seed in 1..=seeds {
        println!("FI_DOUBLE_SEED={seed}");
        let folder = Scratch::new();
        let file = folder.write("report", "");
        let seeded = suite.clone().env("FI_DOUBLE_SEED", seed.to_string());
        seeded.env("FI_DOUBLE_REPORT", &file).run(site, 2 + (seed + 1) % 2);
        assert!(Report::read(&file).sum("sends") > 0, "the library did not use the double");
    }
}
on_providers!(the_c_suite_passes);

/// A provider that breaks its promises does what a library without its ordering logic would.
fn stale_data_is_noticed_when_the_provider_lies(site: &Site) {
    let cases = [
        "transfers.write_notify_of_every_size",
        "transfers.write_list_notify",
        "transfers.writes_on_one_queue_apply_in_order",
        "transfers.all_to_all",
    ];
    let suite = Suite::new().env("FI_DOUBLE_LIES", "order,fence,delivery");
    let folder = Scratch::new();
    // The cases run often enough, and the delays are long enough, for a loaded machine.
    let job = suite.env("FI_DOUBLE_DELAY", "20000").command(site.launcher(2), &folder);
    let output = job.args(cases.repeat(20)).fails();
    let is_stale = |line: &str| line.starts_with("FAILED transfers.") && line.contains(": byte ");
    assert!(output.stdout.lines().any(is_stale), "{output}");
}
on_providers!(stale_data_is_noticed_when_the_provider_lies);

#[test]
fn the_double_refuses_what_the_provider_would() {
    let Some(library) = double::library() else { return };
    let program =
        Program::c("tests/programs/double/misuse.c").library(None).flags([library]).build();
    for (provider, mistake, complaint) in [
        ("verbs;ofi_rxm", "key", "never had the key"),
        ("verbs;ofi_rxm", "address", "outside the target's"),
        ("verbs;ofi_rxm", "descriptor", "has no descriptor"),
        ("efa", "bounds", "outside the region of its descriptor"),
        ("cxi", "enable", "lacks fi_mr_enable"),
        ("cxi", "close", "closed before the regions bound to it"),
        ("psm3", "inject", "cannot be injected"),
        ("opx", "context", "has no context"),
    ] {
        let run = |mistake| Run::new(&program).env("FI_DOUBLE_PROVIDER", provider).arg(mistake);
        run("none").succeeds();
        let output = run(mistake).fails();
        assert_eq!(output.assert_stderr(complaint).status.signal(), Some(libc::SIGABRT));
    }
}
