//! Init under `gaspi_run`.

use std::fs;
use std::io::{Read, Write};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixStream};

use super::{rank_program, shell_job};
use crate::harness::{Prefix, Run, Scratch, Site};
use crate::in_layouts;

#[test]
fn a_program_alone_is_rank_0_of_1() {
    Run::new(rank_program()).arg("hello").succeeds().assert_stdout("rank 0 of 1, local 0 of 1");
}

#[test]
fn many_ranks_start_under_a_low_soft_limit_on_descriptors() {
    let limited = Run::new("sh").args(["-c", r#"ulimit -Sn 128; exec "$0" -n 256 "$1" hello"#]);
    let output = limited.arg(Prefix::current().bin("gaspi_run")).arg(rank_program()).succeeds();
    assert_eq!(output.assert_stdout("rank 255 of 256, local 255 of 256").sorted_lines().len(), 256);
}

#[test]
fn a_hard_limit_costs_the_table_first_and_is_then_named() {
    let job = |ranks: &str| {
        let limited = Run::new("sh").args(["-c", r#"ulimit -n 64; exec "$0" -n $2 "$1" hello"#]);
        limited.arg(Prefix::current().bin("gaspi_run")).arg(rank_program()).arg(ranks)
    };
    job("40").succeeds();
    job("70").fails().assert_stderr("serving 70 ranks (see ulimit -Hn)");
}

fn init_works_again_and_again(site: &Site) {
    site.job(3, rank_program()).arg("cycle").succeeds();
}
in_layouts!(init_works_again_and_again: node = Node, hosts = Hosts(2));

#[test]
fn wrappers_may_close_descriptors_run_several_programs_or_leave_first() {
    let closing = r#"for fd in $(seq 3 64); do eval "exec $fd>&-"; done; "$0" hello; :"#;
    let twice = r#""$0" hello && "$0" hello"#;
    let (behind, second_behind) = (r#""$0" hello &"#, r#""$0" hello; "$0" hello &"#);
    for (script, lines) in [(closing, 2), (twice, 4), (behind, 2), (second_behind, 4)] {
        let output = Run::job(2, "bash").args(["-c", script]).arg(rank_program()).succeeds();
        assert_eq!(output.sorted_lines().len(), lines, "{output}");
    }
    let job = shell_job(&["-n", "2"], r#"(sleep 0.1; exec "$0" lose-one) &"#).arg(rank_program());
    job.fails().assert_stderr("status 7");
}

fn a_rank_that_exits_before_init_fails_the_others(site: &Site) {
    let script = r#"[ $GASPI_RANK = 2 ] || exec "$0" hello"#;
    let output = site.job(3, "sh").args(["-c", script]).arg(rank_program()).fails();
    output.assert_stderr("rank 2 exited with status 0 before gaspi_proc_init");
}
in_layouts!(a_rank_that_exits_before_init_fails_the_others: node = Node, hosts = Hosts(2));

#[test]
fn a_rank_that_dies_in_init_fails_the_others_though_its_wrapper_lives() {
    let script = r#"if [ $GASPI_RANK = 0 ]; then cat; exec "$0" hello; fi
        "$0" impatient & echo pid $!; wait; echo gone; sleep 600"#;
    let mut job = shell_job(&["-n", "2"], script).arg(rank_program()).spawn();
    job.wait_for_lines("timed out", 1);
    let pid = job.wait_for_lines("pid ", 1)[0].parse().unwrap();
    crate::harness::run::signal(pid, rustix::process::Signal::KILL);
    job.wait_for_lines("gone", 1);
    job.wait().assert_stderr("rank 1 went away during gaspi_proc_init");
}

#[test]
fn a_death_at_any_moment_of_init_hangs_nobody() {
    // The shells succeed, so the launcher ends no rank: each init must return by itself.
    let script = r#"[ $GASPI_RANK != $1 ] || limit="timeout --foreground -s KILL $2"
        $limit "$0" cycle; echo returned"#;
    for round in 0..24 {
        let (victim, delay) = ((round % 4).to_string(), format!("0.{:03}", 1 + round));
        let job = shell_job(&["-n", "4"], script).arg(rank_program()).args([victim, delay]);
        assert_eq!(job.succeeds().stdout.matches("returned").count(), 4);
    }
}

/// Rank 0 waits for the end of its input, while rank 1 is in init.
const HELD_BACK: &str = r#"if [ $GASPI_RANK = 0 ]; then echo ticket $GASPI_RS_TICKET; cat
    exec "$0" hello; fi; exec "$0" impatient"#;

#[test]
fn init_carries_on_after_timeouts_whatever_strangers_send() {
    let mut job = shell_job(&["-n", "2"], HELD_BACK).arg(rank_program()).spawn();
    job.wait_for_lines("timed out", 1);
    let ticket = job.wait_for_lines("ticket ", 1).remove(0);
    let [socket, token, ..] = *ticket.split(',').collect::<Vec<_>>() else { panic!("{ticket}") };
    let address = SocketAddr::from_abstract_name(socket).unwrap();
    let connect = || UnixStream::connect_addr(&address).unwrap();

    let _silent: Vec<_> = (0..100).map(|_| connect()).collect();
    for garbage in [&b"GET / HTTP/1.0\r\n\r\n"[..], &[0xff; 4096], &[0; 64], &[1, 0, 0, 0, 4]] {
        let mut stream = connect();
        stream.write_all(garbage).unwrap();
        assert_eq!(stream.read(&mut [0]).unwrap_or(0), 0);
    }
    let impostor =
        |ticket: &str| Run::new(rank_program()).arg("hello").env("GASPI_RS_TICKET", ticket).fails();
    impostor(&ticket.replace(token, "1234")).assert_stderr("gaspi_run");
    impostor(&ticket.replace(",0,2,", ",1,2,")).assert_stderr("is rank 1 already");
    impostor("nonsense").assert_stderr("GASPI_RS_TICKET");
    job.wait().assert_success();
    impostor(&ticket).assert_stderr("must still run");
}

#[test]
fn jobs_share_a_host_and_open_no_network_socket() {
    let mut jobs = [(); 3].map(|()| Run::job(2, rank_program()).arg("hold").spawn());
    jobs.iter_mut().for_each(|job| drop(job.wait_for_lines("ready", 2)));
    let tables = ["tcp", "tcp6", "udp", "udp6"].map(|name| format!("/proc/net/{name}"));
    let tables: String = tables.iter().flat_map(fs::read_to_string).collect();
    let network: Vec<_> = tables.lines().flat_map(|line| line.split_whitespace().nth(9)).collect();
    for pid in jobs[0].processes() {
        for file in fs::read_dir(format!("/proc/{pid}/fd")).unwrap().flatten() {
            let target = fs::read_link(file.path()).unwrap_or_default().display().to_string();
            assert!(!network.iter().any(|inode| target == format!("socket:[{inode}]")));
        }
    }
    jobs.iter_mut().for_each(|job| drop(job.wait().assert_success()));
}

#[test]
fn another_user_runs_a_job_and_cannot_look_into_ours() {
    let Some(()) = crate::harness::tools::root() else { return };
    // The checkout may lie where only its owner can go.
    let files = Scratch::new();
    let (prefix, library) = (Prefix::current(), Prefix::current().lib().join("libgaspi_rs.so.0"));
    let copies = [prefix.bin("gaspi_run"), prefix.bin("gaspi_info"), library, rank_program()];
    Run::new("cp").args(copies).arg(files.path()).succeeds();
    Run::new("chmod").args(["-R", "a+rX"]).arg(files.path()).succeeds();
    let as_nobody = |words: &[&str]| {
        let run = Run::new("setpriv").args(["--reuid=65534", "--regid=65534", "--clear-groups"]);
        run.args(words).dir(files.path()).env("LD_LIBRARY_PATH", ".")
    };
    let mut ours = Run::job(2, rank_program()).arg("hold").spawn();
    ours.wait_for_lines("ready", 2);
    as_nobody(&["./gaspi_run", "-n", "3", "./rank", "hello"]).succeeds().assert_stdout("2 of 3");
    let pid = ours.pid().to_string();
    as_nobody(&["./gaspi_info", "--job", &pid]).fails().assert_stderr("another user's");
    ours.wait().assert_success();
}
