//! Ranks on other hosts.

use std::fs;
use std::path::Path;

use rustix::process::Signal;

use super::{AWKWARD, SHOW_ARGUMENTS, assert_nothing_left, rank_program, shown_arguments};
use crate::harness::hosts::Hosts;
use crate::harness::run::{MARK, signal};
use crate::harness::{Prefix, Run, Running, Scratch, eventually, tools};

/// `gaspi_run` on the first host, with the lines of a machine file.
fn launcher(hosts: &Hosts, files: &Scratch, machines: &str) -> Run {
    let machines = files.write("machines", machines.replace(' ', "\n"));
    hosts.run(0, Prefix::current().bin("gaspi_run")).arg("-m").arg(machines)
}

fn job(hosts: &Hosts, files: &Scratch, machines: &str, script: &str) -> Run {
    launcher(hosts, files, machines).arg("--rsh").arg(hosts.rsh()).args(["sh", "-c", script])
}

/// Checks all that a rank on `node1` should inherit.
fn assert_arrives_intact(launcher: Run, files: &Scratch) {
    let folder = files.write("a 'b' $c/file", "").parent().unwrap().canonicalize().unwrap();
    let script = format!(r#"hostname; pwd -P; printf '%s\n' "$ODD"; cat; {SHOW_ARGUMENTS}"#);
    let run = launcher.args(["sh", "-c", &script, "sh"]).args(AWKWARD).dir(&folder);
    let output = run.env("ODD", "x 'y'\n$z").stdin("input\n").succeeds();
    let expected =
        format!("node1\n{}\nx 'y'\n$z\ninput\n{}\n", folder.display(), shown_arguments());
    assert_eq!(output.stdout, expected, "{output}");
}

#[test]
fn everything_arrives_intact_behind_a_talkative_login() {
    let (Some(hosts), files) = (Hosts::new(2), Scratch::new()) else { return };
    let shell = "#!/bin/sh\nprintf 'Welcome!\\nno newline'; echo mail >&2; exec \"$@\"\n";
    files.script("login", shell);
    let rsh = format!("{} {}", files.join("login").display(), hosts.rsh().display());
    assert_arrives_intact(launcher(&hosts, &files, "node1").args(["--rsh", &rsh]), &files);
}

#[test]
fn hosts_may_come_in_any_order() {
    let (Some(hosts), files) = (Hosts::new(2), Scratch::new()) else { return };
    let job = job(&hosts, &files, "node1 localhost NODE1 node0 10.77.0.2", r#"exec "$0" hello"#);
    let expected = [(0, 3), (0, 2), (1, 3), (1, 2), (2, 3)].into_iter().enumerate();
    let expected =
        expected.map(|(rank, (local, of))| format!("rank {rank} of 5, local {local} of {of}"));
    assert_eq!(job.arg(rank_program()).succeeds().sorted_lines(), expected.collect::<Vec<_>>());
}

#[test]
fn large_binary_input_and_output_pass_unchanged() {
    let (Some(hosts), files) = (Hosts::new(2), Scratch::new()) else { return };
    files.write("machines", "node1");
    let script = r#"head -c 5000000 /dev/urandom > in
        "$0" -m machines --rsh "$1" cat < in | (sleep 0.3; cmp - in)"#;
    let run = hosts.run(0, "sh").args(["-ec", script]).arg(Prefix::current().bin("gaspi_run"));
    run.arg(hosts.rsh()).dir(files.path()).succeeds();
}

#[test]
fn lines_of_all_hosts_stay_whole_and_a_prompt_shows() {
    let (Some(hosts), files) = (Hosts::new(3), Scratch::new()) else { return };
    let script = "[ $GASPI_RANK != 0 ] || { printf 'name? '; cat; echo; exit; }
        printf $GASPI_RANK; sleep 0.1; echo $GASPI_RANK";
    let mut job = job(&hosts, &files, "node1 node0 node0 node1 node2", script).spawn();
    job.wait_until("the prompt", |job| job.stdout().find("name? "));
    let output = job.wait().assert_success();
    let lines: Vec<_> = output.sorted_lines().into_iter().filter(|line| !line.is_empty()).collect();
    assert_eq!(lines, ["11", "22", "33", "44", "name? "]);
}

#[test]
fn a_host_that_cannot_start_is_named_and_no_rank_runs() {
    let (Some(hosts), files) = (Hosts::new(2), Scratch::new()) else { return };
    let start = |machines, rsh: &Path, program: &str| {
        let run = launcher(&hosts, &files, machines).arg("--rsh").arg(rsh);
        let mut job = run.args(["-b", "echo", program, "ran"]).spawn();
        let output = job.wait();
        assert_eq!((output.status.code(), &*output.stdout), (Some(1), ""), "{output}");
        assert_nothing_left(&job);
        output
    };
    start("node0 node1 node7", hosts.rsh(), "echo").assert_stderr("node7: rsh: no route to host");
    start("node0 node1", hosts.rsh(), "absent").assert_stderr("node1: cannot run absent");
    start("node0 node1", "absent".as_ref(), "echo").assert_stderr("node1: cannot start absent");
    let greeting = Run::tool("gaspi_run").arg("--agent").output().stdout;
    let greeting = greeting.lines().nth(1).unwrap();
    for (shell, message) in [
        ("echo gaspi-rs agent 0.0.0/0; cat", "node1: it runs gaspi-rs agent 0.0.0/0"),
        ("exec yes ''", "prints without end"),
        (&format!("echo {greeting}; exec yes"), "node1: malformed message"),
    ] {
        let rsh = files.script(crate::harness::paths::unique(), &format!("#!/bin/sh\n{shell}\n"));
        start("node0 node1", &rsh, "echo").assert_stderr(message);
    }

    let silent = files.script("silent", "#!/bin/sh\nsleep 600\n");
    let run = launcher(&hosts, &files, "node0 node1").arg("--rsh").arg(silent).arg("true");
    let mut job = run.env("GASPI_RS_HOST_TIMEOUT", "0.2").spawn();
    job.wait().assert_stderr("cannot start on node1: no answer in 0.2 s");
    assert_nothing_left(&job);
}

#[test]
fn ctrl_z_and_fg_reach_every_host() {
    let (Some(hosts), files) = (Hosts::new(2), Scratch::new()) else { return };
    let Some(script) = tools::program("script") else { return };
    files.write("machines", "node0\nnode1\n");
    let rank = r#"echo "pid $$"; until [ -e go ]; do sleep 0.02 & wait; done; echo "finished""#;
    // `script` gives the shell a terminal, on which the test types.
    let shell = r#"set -m; "$RUN" -m machines --rsh "$RSH" sh -c "$RANK"
        echo "stopped $?"; read -r; fg"#;
    files.write("session", shell);
    let run = hosts.run(0, script).args(["-qec", "bash session", "/dev/null"]).dir(files.path());
    let run = run.env("RUN", Prefix::current().bin("gaspi_run")).env("RSH", hosts.rsh());
    let mut session = run.env("RANK", rank).spawn();
    let pids = session.wait_for_lines("pid ", 2);
    session.send("\x1a");
    session.wait_until("the launcher to stop", |session| session.stdout().find("stopped 148"));
    for pid in pids {
        let status = || fs::read_to_string(format!("/proc/{}/status", pid.trim())).unwrap();
        eventually("a rank to stop", || status().find("T (stopped)"));
    }
    files.write("go", "");
    session.send("\n");
    session.wait_for_lines("finished", 2);
    session.wait().assert_success();
}

/// An sshd on `node1`, and a folder whose `ssh` logs in to it with a key made for the test.
fn start_sshd(hosts: &Hosts, files: &Scratch) -> Option<(Running, String)> {
    let (sshd, ssh) = (tools::program("sshd")?, tools::program("ssh")?);
    tools::root()?;
    let folder = files.path().display();
    for key in ["host", "user"] {
        let generate = Run::new("ssh-keygen").args(["-q", "-t", "ed25519", "-N", "", "-f", key]);
        generate.dir(files.path()).succeeds();
    }
    let server = format!(
        "HostKey {folder}/host\nAuthorizedKeysFile {folder}/user.pub\nPidFile none\n\
         StrictModes no\nPasswordAuthentication no\nAcceptEnv {MARK}\nSetEnv HOME={folder}\n"
    );
    let client = format!(
        "IdentityFile {folder}/user\nIdentitiesOnly yes\nIdentityAgent none\n\
         UserKnownHostsFile {folder}/known\nStrictHostKeyChecking accept-new\nSendEnv {MARK}\n"
    );
    let (server, client) = (files.write("sshd_config", server), files.write("ssh_config", client));
    let wrapper = format!("#!/bin/sh\nexec {} -F {} \"$@\"\n", ssh.display(), client.display());
    files.script("bin/ssh", &wrapper);
    // The mount is private to the host.
    let script = r#"mount -t tmpfs none /run; mkdir /run/sshd; exec "$0" -D -e -f "$1""#;
    let mut server = hosts.run(1, "sh").args(["-ec", script]).arg(sshd).arg(server).spawn();
    server.wait_until("sshd to listen", |server| server.stderr().find("Server listening"));
    Some((server, format!("{folder}/bin:{}", std::env::var("PATH").unwrap())))
}

#[test]
fn jobs_run_through_a_real_sshd() {
    let (Some(hosts), files) = (Hosts::new(3), Scratch::new()) else { return };
    let Some((server, path)) = start_sshd(&hosts, &files) else { return };
    let launcher = |machines| launcher(&hosts, &files, machines).env("PATH", &path);
    assert_arrives_intact(launcher("node1"), &files);
    launcher("node0 node2").arg("true").fails().assert_stderr("node2 port 22: Connection refused");

    let script = r#"echo ticket $GASPI_RS_TICKET; exec "$0" hold"#;
    let job = launcher("node0 node1 node1").args(["sh", "-c", script]);
    let mut job = job.arg(rank_program()).spawn();
    job.wait_for_lines("ready", 3);
    assert_eq!(server.stderr().matches("Accepted publickey").count(), 2, "one login for each job");
    for ticket in job.wait_for_lines("ticket ", 3) {
        let token = ticket.split(',').nth(1).unwrap();
        let command_line = |pid| fs::read_to_string(format!("/proc/{pid}/cmdline")).unwrap();
        assert!(!job.processes().into_iter().map(command_line).any(|line| line.contains(token)));
    }
    signal(job.pid(), Signal::KILL);
    assert_nothing_left(&job);

    let job = launcher("node0 node1").args(["sh", "-c", "echo ready; cat; sleep $GASPI_RANK'00'"]);
    let mut job = job.env("GASPI_RS_LINK_TIMEOUT", "1").spawn();
    job.wait_for_lines("ready", 2);
    hosts.cut(1);
    assert!(
        !job.wait().assert_stderr("lost node1 with rank 1: it has been silent").status.success()
    );
}
