//! The table of waits, `gaspi_info`, `gaspi_logger` and `gaspi_cleanup`.

use super::{rank_program, rows, shell_job, table};
use crate::harness::hosts::Hosts;
use crate::harness::{Layout, Prefix, Run, Scratch, Site, eventually, tools};

fn the_table_shows_what_each_rank_waits_for(site: &Site) {
    let mut job = site.job(3, rank_program()).arg("hang").spawn();
    let pids = job.wait_for_lines("ready ", 3);
    let expected = [&["notif", "segment 3", "5"][..], &["stopped"], &["barrier", "group 0"]];
    let table = eventually("the table to show every wait", || {
        let table = table(site, &job);
        let shows =
            |rank: usize| expected[rank].iter().all(|word| rows(&table, rank).contains(word));
        (0..3).all(shows).then_some(table)
    });
    assert!(pids.iter().all(|pid| table.contains(pid)), "{table}");
}
crate::in_layouts!(the_table_shows_what_each_rank_waits_for: node = Node, hosts = Hosts(2));

#[test]
fn the_table_shows_what_ranks_poll_for() {
    let Some(site) = Layout::Node.site() else { return };
    let mut job = site.job(2, rank_program()).arg("poll").spawn();
    job.wait_for_lines("ready ", 2);
    let await_row = |job: &_, rank: usize, text: &str| {
        eventually(text, || rows(&table(&site, job), rank).contains(text).then_some(()));
    };
    await_row(&job, 0, "polls notify_waitsome on segment 3: notifications 5 to 6");
    await_row(&job, 1, "polls barrier on group 0: rank 0 has not arrived");
    job.send("stop\n");
    await_row(&job, 0, "not blocked in a GASPI call");
}

#[test]
fn the_table_shows_who_holds_up_init() {
    let Some(site) = Layout::Node.site() else { return };
    let script = r#"echo ready; [ $GASPI_RANK = 1 ] || sleep 600; exec "$0" hello"#;
    let mut job = shell_job(&["-n", "4"], script).arg(rank_program()).spawn();
    job.wait_for_lines("ready", 4);
    let table = eventually("rank 1 to wait", || {
        Some(table(&site, &job)).filter(|table| rows(table, 1).contains("waits for ranks 0, 2-3"))
    });
    assert!(rows(&table, "0,2-3").contains("has not called gaspi_proc_init"), "{table}");
}

#[test]
fn a_timeout_prints_the_table_and_ends_the_job() {
    let mut job = shell_job(&["-n", "2", "--timeout", "0.3"], "sleep 600").spawn();
    let output = job.wait();
    output.assert_stderr("timeout after 0.3 s").assert_stderr("RANK");
    assert_eq!((output.status.code(), job.processes()), (Some(124), vec![]));
}

#[test]
fn info_describes_the_install_and_hides_the_secret() {
    let info = Run::tool("gaspi_info").env("GASPI_RS_LINK_TIMEOUT", "3");
    let output = info.env("GASPI_RS_SECRET", "sesame").succeeds();
    for text in [env!("CARGO_PKG_VERSION"), "1.6.0", "1.5.1", "libfabric", "PMIx", "process_vm"] {
        output.assert_stdout(text);
    }
    assert!(!output.assert_stdout("LINK_TIMEOUT = 3 (default: 10)").stdout.contains("sesame"));
    Run::tool("gaspi_info").env("GASPI_RS_TRANSPORT", "pigeon").fails().assert_stderr("pigeon");
    let not_a_job = Run::tool("gaspi_info").arg("--job").arg(std::process::id().to_string());
    not_a_job.fails().assert_stderr("is not a running gaspi_run");
}

#[test]
fn the_logger_prints_what_ranks_log() {
    // A host of its own keeps the logger's port from other tests.
    let Some(hosts) = Hosts::new(1) else { return };
    let tool = |name| hosts.run(0, Prefix::current().bin(name));
    let job = || tool("gaspi_run").args(["-n", "2"]).arg(rank_program()).arg("log");
    job().succeeds().assert_stderr("logged by 1");
    for (options, port) in [(&[][..], ""), (&["-p", "2000"], "2000")] {
        let mut logger = tool("gaspi_logger").args(options).spawn();
        logger.wait_for_lines("gaspi_logger", 1);
        assert_eq!(job().env("GASPI_RS_LOGGER_PORT", port).succeeds().stderr, "");
        assert!(logger.wait_for_lines("[node0:   1:1] ", 1)[0] == "logged by 1");
        tool("gaspi_logger").args(options).fails().assert_stderr("in use");
    }
    tool("gaspi_logger").args(["-p", "80"]).fails().assert_stderr("1024");
}

#[test]
fn cleanup_kills_only_what_jobs_have_left() {
    let Some(()) = tools::root() else { return };
    let files = Scratch::new();
    files.write("machines", "192.0.2.1\n");
    files.script("rsh", "#!/bin/sh\nexec sh -c \"$2\"\n");
    // The same program runs outside any job, in a live job, and as a dead job's grandchild.
    let script = r#"PATH=$0:$PATH
        await() { until "$@"; do sleep 0.02; done; }
        ended() { ! grep -qs '^State:.[^Z]' /proc/$1/status; }
        stopped() { ! grep -h '^State:' /proc/$1/task/*/status | grep -qv stopped; }
        rank='sleep 600 & echo $PPID $! > $0; wait'
        sleep 600 & outsider=$!
        gaspi_run -n 1 sh -c "$rank" live &
        gaspi_run -n 1 sh -c "$rank" dead & launcher=$!
        await test -s live -a -s dead
        read -r _ live < live; read -r agent left < dead
        await grep -qa ^sleep /proc/$live/cmdline; await grep -qa ^sleep /proc/$left/cmdline
        kill -STOP $launcher; await stopped $launcher
        kill -KILL $agent; kill -KILL $launcher; await ended $agent
        ended $left && exit 1
        gaspi_cleanup -m machines --rsh ./rsh; await ended $left
        ended $live && exit 2
        gaspi_cleanup --all; await ended $live
        ended $outsider && exit 3
        gaspi_cleanup -m machines --rsh false || echo refused"#;
    // In a pid namespace, the tool cannot see the jobs of other tests.
    let run = Run::new("unshare").args(["--pid", "--fork", "--mount-proc", "sh", "-ec", script]);
    let output = run.arg(Prefix::current().join("bin")).dir(files.path()).succeeds();
    output.assert_stdout("spared").assert_stdout("refused").assert_stderr("192.0.2.1: the remote");
}

#[test]
fn tools_end_quietly_on_a_closed_pipe() {
    // The subshell's writes fail once the reader has gone, and only then does the tool start.
    let script = r#"{ (trap '' PIPE; while echo 2>&-; do sleep 0.01; done); "$0" "$@"; } | true"#;
    for (tool, options) in [("gaspi_info", &[][..]), ("gaspi_run", &["--help"])] {
        let run = Run::new("bash").args(["-c", script]).arg(Prefix::current().bin(tool));
        assert_eq!(run.args(options).succeeds().stderr, "", "{tool}");
    }
}
