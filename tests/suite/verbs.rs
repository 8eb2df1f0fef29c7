//! Real verbs: libfabric's `verbs;ofi_rxm` on the Soft-RoCE cards of an emulated machine.

use std::time::Duration;

use crate::c_suite::{DOWN, Suite};
use crate::harness::guest::CARDS;
use crate::harness::{Layout, Site};
use crate::in_layouts;

fn c_suite(site: &Site) {
    let before: u64 = site.guest().sent_packets().iter().sum();
    Suite::new().without(DOWN).only(["notifications"]).run(site, 2);
    let after: u64 = site.guest().sent_packets().iter().sum();
    assert!(after > before, "the library did not choose the cards");
}
in_layouts!(c_suite: debian = Verbs, conda = CondaVerbs);

#[test]
fn a_command_in_the_guest_has_its_own_output_and_status() {
    let Some(site) = Layout::Verbs.site() else { return };
    let mut abandoned = site.run("sh").args(["-c", "echo pid $$; exec sleep 1000"]).spawn();
    let pid = abandoned.wait_for_lines("pid ", 1).remove(0);
    drop(abandoned);

    let script = r#"while [ -e "/proc/$1" ]; do sleep 0.1; done
        ls /sys/class/infiniband; echo "$WORDS" >&2; exit 7"#;
    let run = site.run("sh").args(["-c", script, "sh", &pid]).env("WORDS", "it's $HOME");
    let output = run.watchdog(Duration::from_secs(60)).output();
    assert_eq!(output.status.code(), Some(7), "{output}");
    assert_eq!(output.stdout.lines().collect::<Vec<_>>(), CARDS);
    assert_eq!(output.stderr, "it's $HOME\n");
}
