//! How jobs end, and that nothing of them stays.

use std::fs;

use rustix::process::{Pid, Signal, kill_process_group};

use super::programs::on_terminal;
use super::{assert_nothing_left, parent_of, rank_program, shell_job};
use crate::harness::run::{eventually, signal};
use crate::harness::{Prefix, Run, Running, Site};

/// A rank with a grandchild in a session of its own, neither of which heeds a polite signal.
const STUBBORN: &str =
    "trap '' TERM INT HUP; setsid sh -c 'echo ready $PPID; exec sleep 600' & wait";

#[test]
fn a_failed_rank_is_reported_and_the_others_go_on() {
    let script = "case $GASPI_RANK in 0) cat; echo finished;; 1) exit 3;; 2) kill -SEGV $$;; esac";
    let mut job = shell_job(&["-n", "3"], &format!("ulimit -c 0; {script}")).spawn();
    job.wait_until("two reports", |job| (job.stderr().lines().count() == 2).then_some(()));
    let output = job.wait();
    output.assert_stdout("finished").assert_stderr("exited with status 3").assert_stderr("SIGSEGV");
    assert_eq!(output.assert_stderr("rank 1 on").status.code(), Some(1));
}

#[test]
fn the_failure_of_rank_0_or_under_fail_fast_ends_the_job() {
    for (options, culprit) in [(&["-n", "3"][..], "0"), (&["-n", "3", "--fail-fast"], "2")] {
        let script = "[ $GASPI_RANK != $0 ] || exit 5; sleep 600";
        let mut job = shell_job(options, script).arg(culprit).spawn();
        let output = job.wait();
        assert_eq!((output.status.code(), output.stderr.lines().count()), (Some(1), 2), "{output}");
        assert_eq!(job.processes(), []);
    }
}

#[test]
fn a_failure_that_the_program_dealt_with_is_a_success() {
    let job = |mode| Run::job(2, rank_program()).arg(mode);
    job("lose-one").fails().assert_stderr("status 7");
    job("notice-loss").succeeds().assert_stderr("status 7");
    job("kill-one").succeeds().assert_stderr("status 255");
}

#[test]
fn ranks_that_outlast_rank_0_are_named_and_waited_for() {
    let script = "[ $GASPI_RANK = 0 ] || { trap 'exit 0' USR1; sleep 600 & wait; }";
    let mut job = shell_job(&["-n", "3"], script).spawn();
    job.wait_until("the notice", |job| job.stderr().find("still running: ranks 1-2"));
    signal(job.pid(), Signal::USR1);
    job.wait().assert_success();
    assert_eq!(job.processes(), []);
}

fn signals_reach_grandchildren(site: &Site) {
    let inner = "trap 'echo got TERM; exit' TERM; echo ready; while :; do sleep 0.05; done";
    let mut job = site.job(2, "sh").args(["-c", r#"sh -c "$0"; :"#, inner]).spawn();
    job.wait_for_lines("ready", 2);
    signal(job.pid(), Signal::TERM);
    let output = job.wait();
    assert_eq!(output.stdout.matches("got TERM").count(), 2, "{output}");
    assert_eq!((output.status.code(), job.processes()), (Some(1), vec![]));
}
crate::in_layouts!(signals_reach_grandchildren: node = Node, hosts = Hosts(2));

fn stubborn_job(site: &Site) -> Running {
    let mut job = site.job(2, "sh").args(["-c", STUBBORN]).spawn();
    job.wait_for_lines("ready ", 2);
    // An answer shows that every agent has finished starting its ranks.
    super::table(site, &job);
    job
}

fn the_launchers_death_ends_its_job_and_no_other(site: &Site) {
    let bystander = stubborn_job(site);
    // A process is not listed during its exec, so the list is whole only with both grandchildren.
    let is_sleep =
        |pid: &&u32| fs::read(format!("/proc/{pid}/comm")).is_ok_and(|name| name == b"sleep\n");
    let before = eventually("the grandchildren to start", || {
        Some(bystander.processes()).filter(|all| all.iter().filter(is_sleep).count() == 2)
    });
    let ways: [fn(u32); 3] = [
        |pid| signal(pid, Signal::KILL),
        |pid| signal(pid, Signal::QUIT),
        |pid| kill_process_group(Pid::from_raw(pid as i32).unwrap(), Signal::KILL).unwrap(),
    ];
    for end in ways {
        let mut job = stubborn_job(site);
        end(job.pid());
        assert!(!job.wait().status.success());
        assert_nothing_left(&job);
    }
    assert_eq!(bystander.processes(), before);
}
crate::in_layouts!(the_launchers_death_ends_its_job_and_no_other: node = Node, hosts = Hosts(2));

#[test]
fn the_agents_death_ends_the_job() {
    let mut job = shell_job(&["-n", "2"], STUBBORN).spawn();
    signal(parent_of(&job.wait_for_lines("ready ", 2)[0]), Signal::KILL);
    assert!(!job.wait().assert_stderr("its agent was killed by signal 9").status.success());
    assert_nothing_left(&job);
}

#[test]
fn ranks_may_finish_their_work_when_the_agent_is_told_to_end() {
    let script =
        "trap 'echo saved; exit' TERM; echo ready $PPID; while :; do sleep 600 & wait; done";
    let mut job = shell_job(&["-n", "2"], script).spawn();
    signal(job.wait_for_lines("ready ", 2)[0].parse().unwrap(), Signal::TERM);
    let output = job.wait();
    output.assert_stderr("the agent got signal 15");
    assert_eq!((output.status.code(), output.stdout.matches("saved").count()), (Some(1), 2));
    assert_nothing_left(&job);
}

#[test]
fn a_search_for_the_launcher_does_not_find_the_agent() {
    let output = shell_job(&["-n", "1"], "cat /proc/$PPID/comm /proc/$PPID/cmdline").succeeds();
    assert_eq!(output.stdout.trim_end_matches('\0'), "gaspi-agent\ngaspi-agent");
}

#[test]
fn ctrl_c_reaches_each_rank_once() {
    let Some(run) = on_terminal(r#"exec "$RUN" -n 2 sh -c "$RANK""#) else { return };
    let rank = "trap 'echo caught' INT; echo ready; while :; do sleep 0.05; done";
    let mut job = run.env("RANK", rank).spawn();
    job.wait_for_lines("ready", 2);
    job.send("\x03");
    let output = job.wait();
    assert_eq!((output.status.code(), output.stdout.matches("caught").count()), (Some(1), 2));
    assert_nothing_left(&job);
}

#[test]
fn a_job_under_nohup_ignores_a_hangup() {
    let launcher = Run::new("nohup").arg(Prefix::current().bin("gaspi_run"));
    let mut job = launcher.args(["-n", "1", "sh", "-c", "echo ready; cat"]).spawn();
    job.wait_for_lines("ready", 1);
    signal(job.pid(), Signal::HUP);
    job.wait().assert_success();
}

#[test]
fn a_closed_reader_ends_the_job_quietly() {
    // The output of the first job passes through the launcher, and that of the second does not.
    for options in ["-n 2 --tag-output", "-n 1"] {
        let script = format!(r#""$0" {options} yes | head -1; echo "status $PIPESTATUS""#);
        let pipeline = Run::new("bash").args(["-c", &script]);
        let mut job = pipeline.arg(Prefix::current().bin("gaspi_run")).spawn();
        assert_eq!(job.wait().assert_stdout("y\nstatus 141\n").stderr, "");
        assert_eq!(job.processes(), []);
    }
}
