//! Jobs that start from GPI-2's environment variables alone.

use std::path::{Path, PathBuf};

use rustix::process::Signal;

use super::{assert_places, hosts, place, pure_program};
use crate::harness::hosts::Hosts;
use crate::harness::run::signal;
use crate::harness::{Program, Run, Running, Scratch, eventually};

/// A job whose ranks the test starts one by one.
struct Job<'a> {
    hosts: &'a Hosts,
    /// The host of each rank.
    layout: &'a [usize],
    files: Scratch,
    program: PathBuf,
}

impl<'a> Job<'a> {
    fn new(hosts: &'a Hosts, layout: &'a [usize]) -> Self {
        let files = Scratch::new();
        files.write("machines", String::from_iter(layout.iter().map(|it| Hosts::name(*it) + "\n")));
        Self { hosts, layout, files, program: pure_program() }
    }

    fn rank(&self, rank: usize) -> Run {
        let host = self.layout[rank];
        let local_rank = self.layout[..rank].iter().filter(|other| **other == host).count();
        let run = self.hosts.run(host, &self.program).dir(self.files.path());
        let run =
            run.env("GASPI_RANK", rank.to_string()).env("GASPI_SOCKET", local_rank.to_string());
        run.env("GASPI_NRANKS", self.layout.len().to_string()).env("GASPI_MFILE", "machines")
    }

    fn start_all(&self, change: impl Fn(usize, Run) -> Run) -> Vec<Running> {
        (0..self.layout.len()).map(|rank| change(rank, self.rank(rank)).spawn()).collect()
    }

    #[track_caller]
    fn assert_runs(&self, ranks: impl IntoIterator<Item = Running>) {
        for (rank, mut running) in ranks.into_iter().enumerate() {
            let output = running.wait().assert_success();
            output.assert_stdout(&place(self.layout, rank));
        }
    }
}

/// Starts a rank, and returns once a call of init has timed out.
fn waiting(rank: Run) -> Running {
    let mut running = rank.arg("timeout=20").spawn();
    running.wait_for_lines("waiting", 1);
    running
}

/// What `ss` shows on a host.
fn sockets(hosts: &Hosts, host: usize, options: &str) -> String {
    hosts.run(host, "ss").args(["-Hn", options]).succeeds().stdout
}

fn await_socket(hosts: &Hosts, host: usize, options: &str, text: &str) {
    eventually(text, || sockets(hosts, host, options).contains(text).then_some(()));
}

#[test]
fn one_host_needs_no_tcp_and_no_order() {
    let Some(hosts) = hosts(1) else { return };
    let job = Job::new(&hosts, &[0; 3]);
    let (last, first) = (waiting(job.rank(2).arg("again")), waiting(job.rank(0).arg("again")));
    await_socket(&hosts, 0, "-x", "@gaspi-rs-");
    assert_eq!(sockets(&hosts, 0, "-tl"), "");
    job.assert_runs([first, job.rank(1).arg("again").spawn(), last]);
}

/// More ranks than the hub lets wait for a handshake, all knocking before it is there.
#[test]
fn a_crowd_gets_in() {
    let Some(hosts) = hosts(1) else { return };
    let job = Job::new(&hosts, &[0; 160]);
    let script = r#"for rank in $(seq 159 -1 0); do
        GASPI_RANK=$rank GASPI_SOCKET=$rank "$0" &
    done; wait"#;
    let shell = hosts.run(0, "sh").args(["-c", script]).arg(&job.program);
    let shell = shell.env("GASPI_NRANKS", "160").env("GASPI_MFILE", job.files.join("machines"));
    assert_places(shell.output(), job.layout);
}

#[test]
fn ranks_may_be_spread_in_any_way_and_start_again() {
    let Some(hosts) = hosts(3) else { return };
    let job = Job::new(&hosts, &[1, 0, 1, 2, 0]);
    job.files.write("machines", "NODE1\r\n10.77.0.1\r\n# again\r\n10.77.0.2\r\nnode2\r\nnode0:2");
    job.assert_runs(job.start_all(|_, rank| rank.arg("again")));
}

/// As GPI-Space does it: one rank to a host, a port of its own, timeouts, and a file for rank 0.
#[test]
fn only_rank_0_needs_the_file() {
    let Some(hosts) = hosts(3) else { return };
    let job = Job::new(&hosts, &[0, 1, 2]);
    let rank = |rank| job.rank(rank).arg("port=10840").env("GASPI_SET_NUMA_SOCKET", "0");
    let without_file = |number| rank(number).env("GASPI_MFILE", job.files.join("missing"));
    let (third, first) = (waiting(without_file(2)), waiting(rank(0)));
    job.assert_runs([first, without_file(1).arg("timeout=20").spawn(), third]);

    let job = Job::new(&hosts, &[0; 3]);
    let file = |rank| if rank == 0 { "machines" } else { "missing" };
    job.assert_runs(job.start_all(|number, rank| rank.env("GASPI_MFILE", file(number))));
}

#[test]
fn a_host_whose_own_name_does_not_resolve_runs_a_job() {
    let Some(hosts) = hosts(1) else { return };
    hosts.run(0, "hostname").arg("unlisted").succeeds();
    let job = Job::new(&hosts, &[0; 2]);
    job.files.write("machines", "unlisted\nunlisted\n");
    job.assert_runs(job.start_all(|_, rank| rank));
}

#[test]
fn jobs_that_share_a_host_stay_apart() {
    let Some(hosts) = hosts(1) else { return };
    let jobs = [Job::new(&hosts, &[0; 2]), Job::new(&hosts, &[0; 2])];
    let [first, second] = jobs.each_ref().map(|job| waiting(job.rank(0)));
    jobs[1].assert_runs([second, jobs[1].rank(1).spawn()]);
    assert_eq!(first.stdout(), "waiting\n");
    jobs[0].assert_runs([first, jobs[0].rank(1).spawn()]);
}

#[test]
fn a_rank_that_is_taken_is_refused() {
    let Some(hosts) = hosts(1) else { return };
    let job = Job::new(&hosts, &[0; 3]);
    let first = waiting(job.rank(0));
    await_socket(&hosts, 0, "-xl", "@gaspi-rs-");
    job.rank(0).fails().assert_stdout("init gave SN_PORT").assert_stderr("values of sn_port");
    let mut twins = vec![job.rank(1).spawn(), job.rank(1).spawn()];
    let refused = eventually("a refusal", || twins.iter().position(|it| !it.stdout().is_empty()));
    twins.remove(refused).wait().assert_stderr("the job has a rank 1 already");
    job.assert_runs([first, twins.remove(0), job.rank(2).spawn()]);
}

#[test]
fn a_port_in_use_is_named() {
    let Some(hosts) = hosts(2) else { return };
    let job = Job::new(&hosts, &[0, 1]);
    let _holder = waiting(job.rank(1));
    await_socket(&hosts, 1, "-tl", ":12121");
    job.rank(1).fails().assert_stdout("init gave SN_PORT").assert_stderr("TCP port 12121");
}

#[test]
fn strangers_and_garbage_do_no_harm() {
    let Some(hosts) = hosts(2) else { return };
    let job = Job::new(&hosts, &[0, 0, 1]);
    let stranger = Program::c("tests/programs/cluster/stranger.c").library(None).build();
    let pester = |host, target: &str| {
        let mut running = hosts.run(host, &stranger).arg(target).spawn();
        running.wait_for_lines("done", 1);
        running
    };
    let last = waiting(job.rank(2));
    await_socket(&hosts, 1, "-tl", ":12121");
    let _on_tcp = pester(1, "12121");
    let first = waiting(job.rank(0));
    await_socket(&hosts, 0, "-xl", "@gaspi-rs-");
    let listeners = sockets(&hosts, 0, "-xl");
    let _on_unix = pester(0, listeners.split_whitespace().find(|it| it.starts_with('@')).unwrap());
    job.assert_runs([first, job.rank(1).spawn(), last]);
}

#[test]
fn another_secret_keeps_a_rank_out_and_the_wait_says_so() {
    let Some(hosts) = hosts(2) else { return };
    let job = Job::new(&hosts, &[0, 1]);
    let mut first = job.rank(0).env("GASPI_RS_SECRET", "ours").spawn();
    let mut outsider = job.rank(1).env("GASPI_RS_SECRET", "theirs").spawn();
    let says = |text| move |it: &Running| it.stderr().contains(text).then_some(());
    first
        .wait_until("a notice", says("node1 (10.77.0.2:12121: rank 1 has another GASPI_RS_SECRET"));
    outsider.wait_until("a notice", says("rank 0 has another GASPI_RS_SECRET"));
    assert_eq!(outsider.stdout(), "");
    drop(outsider);
    job.assert_runs([first, job.rank(1).env("GASPI_RS_SECRET", "ours").spawn()]);
}

#[test]
fn a_rank_that_dies_in_init_fails_the_others() {
    let Some(hosts) = hosts(1) else { return };
    for victim in [0, 1] {
        let job = Job::new(&hosts, &[0; 4]);
        let mut ranks: Vec<_> = (0..3).map(|rank| waiting(job.rank(rank))).collect();
        // A rank closes its listeners and blocks on its link once the hub has welcomed it.
        let has_joined = |rank: &Running| {
            let threads = std::fs::read_dir(format!("/proc/{}/task", rank.pid())).unwrap();
            threads.flatten().any(|thread| sleeps_without_timeout(&thread.path()))
        };
        eventually("the ranks to join", || ranks[1..].iter().all(has_joined).then_some(()));
        signal(ranks[victim].pid(), Signal::KILL);
        let output = ranks[2].wait();
        output.assert_stdout("init gave ENV").assert_stderr(&format!("rank {victim} ended"));
    }
}

/// Whether a thread is in `ppoll` on one descriptor with no timeout.
fn sleeps_without_timeout(thread: &Path) -> bool {
    let call = std::fs::read_to_string(thread.join("syscall")).unwrap_or_default();
    let words: Vec<_> = call.split(' ').collect();
    matches!(words[..], [number, _, "0x1", "0x0", ..] if number == libc::SYS_ppoll.to_string())
}

#[test]
fn a_bad_machine_file_is_explained_to_all_who_wait() {
    let Some(hosts) = hosts(2) else { return };
    let job = Job::new(&hosts, &[0, 0, 1]);
    for (text, message) in [
        ("node0\nnode0\nnowhere.invalid\n", "the host name nowhere.invalid does not resolve"),
        ("node0\nnode0\nnode1 please\n", "line 3"),
        ("node0\nnode0\n", "GASPI_NRANKS is 3, but machines lists 2"),
    ] {
        job.files.write("machines", text);
        let mut second = waiting(job.rank(1));
        job.rank(0).fails().assert_stdout("init gave ENV").assert_stderr(message);
        second.wait().assert_stdout("init gave ENV").assert_stderr(message);
    }
}

#[test]
fn a_half_set_environment_says_what_is_wrong() {
    let files = Scratch::new();
    let file = files.write("machines", "localhost\n");
    let rank = || {
        let run = Run::new(pure_program()).env("GASPI_RANK", "0").env("GASPI_NRANKS", "1");
        run.env("GASPI_SOCKET", "0").env("GASPI_MFILE", &file)
    };
    assert_places(rank().output(), &[0]);
    for (name, value, message) in [
        ("GASPI_RANK", "", "lacks GASPI_RANK"),
        ("GASPI_NRANKS", "", "lacks GASPI_NRANKS"),
        ("GASPI_SOCKET", "", "lacks GASPI_SOCKET"),
        ("GASPI_MFILE", "", "lacks GASPI_MFILE"),
        ("GASPI_MFILE", "/dev/null/hosts", "machine file /dev/null/hosts"),
        ("GASPI_RANK", "1", "GASPI_RANK is \"1\"; expected a whole number from 0 to 0"),
        ("GASPI_NRANKS", "65536", "GASPI_NRANKS is \"65536\""),
        ("GASPI_SOCKET", "-1", "GASPI_SOCKET is \"-1\""),
    ] {
        rank().env(name, value).fails().assert_stdout("init gave ENV").assert_stderr(message);
    }
}
