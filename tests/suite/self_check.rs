//! The harness keeps the promises that the other suites rely on.

use std::panic::catch_unwind;
use std::path::Path;
use std::time::Duration;

use crate::harness::hosts::Hosts;
use crate::harness::{Run, eventually};

#[test]
fn the_watchdog_ends_a_hung_command_and_shows_its_output() {
    let hung = || Run::new("sleep").arg("600").watchdog(Duration::from_millis(100)).output();
    let message = catch_unwind(hung).unwrap_err().downcast::<String>().unwrap();
    assert!(message.contains("gave up") && message.contains("--- stderr"), "{message}");
}

#[test]
fn descendants_in_other_sessions_end_with_the_command() {
    let mut running = Run::new("sh").args(["-c", "setsid sleep 600 & echo pid $!; wait"]).spawn();
    let pid: u32 = running.wait_for_lines("pid ", 1)[0].parse().unwrap();
    running.wait_until("the descendant", |it| it.processes().contains(&pid).then_some(()));
    drop(running);
    let program = Path::new("/proc").join(pid.to_string()).join("exe");
    eventually("the descendant to end", || program.read_link().err());
}

#[test]
fn hosts_have_their_own_names_and_links_that_can_be_cut() {
    let Some(hosts) = Hosts::new(2) else { return };
    let remote = hosts.run(0, hosts.rsh()).args(["node1", "hostname; getent hosts node0"]);
    let words = remote.succeeds().stdout;
    assert!(words.split_whitespace().eq(["node1", &Hosts::address(0), "node0"]), "{words}");

    // Nothing listens on the other host, so a refusal shows that packets get there and back.
    let connect =
        |seconds| hosts.run(0, "timeout").args([seconds, "bash", "-c", ": </dev/tcp/node1/9"]);
    connect("60").env("LC_ALL", "C").fails().assert_stderr("refused");
    hosts.cut(1);
    assert_eq!(connect("0.3").fails().status.code(), Some(124));
    hosts.mend(1);
    connect("60").env("LC_ALL", "C").fails().assert_stderr("refused");
}
