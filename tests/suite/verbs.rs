//! Real verbs: libfabric's `verbs;ofi_rxm` on the Soft-RoCE cards of an emulated machine.

use std::time::Duration;

use crate::c_suite::{LARGE, OWN_JOB, Suite};
use crate::harness::Layout;
use crate::harness::guest::CARDS;

/// Runs cases with the small counts that emulation can afford, and checks that they used the cards.
fn run_on_cards(layout: Layout, suite: Suite) {
    let Some(site) = layout.site() else { return };
    let packets = || site.guest().sent_packets().iter().sum::<u64>();
    let before = packets();
    let suite = suite.without(LARGE).env("C_TESTS_SCALE", "10").env("C_TESTS_CYCLES", "5");
    let jobs = suite.run(&site, 2);
    assert!(jobs.is_empty() || packets() > before, "the library did not choose the cards");
}

#[test]
fn c_suite_conda() {
    run_on_cards(Layout::CondaVerbs, Suite::new());
}

/// A job takes two seconds to start in the guest, so the cases that need one of their own run on
/// this older libfabric only in a long run.
#[test]
fn c_suite_debian() {
    let whole = std::env::var_os("C_TESTS_LONG").is_some();
    run_on_cards(Layout::Verbs, if whole { Suite::new() } else { Suite::new().without(OWN_JOB) });
}

#[test]
fn a_command_in_the_guest_has_its_own_output_and_status() {
    let Some(site) = Layout::Verbs.site() else { return };
    let mut abandoned = site.run("sh").args(["-c", "echo pid $$; exec sleep 1000"]).spawn();
    let pid = abandoned.wait_for_lines("pid ", 1).remove(0);
    drop(abandoned);

    // The guest's first process reaps orphans only between jobs, so a zombie counts as ended.
    let script = r#"while grep -qs '^State:.[^Z]' "/proc/$1/status"; do sleep 0.1; done
        ls /sys/class/infiniband; echo "$WORDS" >&2; exit 7"#;
    let run = site.run("sh").args(["-c", script, "sh", &pid]).env("WORDS", "it's $HOME");
    let output = run.watchdog(Duration::from_secs(60)).output();
    assert_eq!(output.status.code(), Some(7), "{output}");
    assert_eq!(output.stdout.lines().collect::<Vec<_>>(), CARDS);
    assert_eq!(output.stderr, "it's $HOME\n");
}
