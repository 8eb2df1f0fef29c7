//! What ranks on this host get, and how their output comes back.

use super::{AWKWARD, SHOW_ARGUMENTS, shell_job, shown_arguments};
use crate::harness::{Prefix, Run, Scratch, tools};

#[test]
fn arguments_arrive_intact() {
    let output = shell_job(&["-n", "2"], SHOW_ARGUMENTS).arg("sh").args(AWKWARD).succeeds();
    assert_eq!(output.sorted_lines(), [shown_arguments(), shown_arguments()]);
}

#[test]
fn ranks_get_the_variables_of_gpi2() {
    let script = r#"echo $GASPI_RANK $GASPI_NRANKS $GASPI_SOCKET $GASPI_SET_NUMA_SOCKET \
        $(wc -l < "$GASPI_MFILE") $GASPI_MASTER"#;
    let files = Scratch::new();
    files.write("machines", "localhost\r\n127.0.0.1:2\r\n");
    let options = ["--machinefile", "machines", "--nodes", "2", "-N", "-p", "--rsh", "false"];
    let output = shell_job(&options, script).dir(files.path()).succeeds();
    assert_eq!(output.sorted_lines(), ["0 2 0 1 2 localhost", "1 2 1 1 2 localhost"]);
    shell_job(&["-n", "3"], script).succeeds().assert_stdout("2 3 2 0 3 ");
}

#[test]
fn ranks_can_read_a_machine_file_that_came_as_stdin() {
    let files = Scratch::new();
    files.write("machines", "localhost\nlocalhost\n");
    let script = r#""$0" -m /dev/stdin sh -c 'wc -l < "$GASPI_MFILE"' < machines"#;
    let run = Run::new("sh").args(["-c", script]).arg(Prefix::current().bin("gaspi_run"));
    assert_eq!(run.dir(files.path()).succeeds().stdout, "2\n2\n");
}

#[test]
fn ranks_find_the_install_after_the_users_own_paths() {
    let prefix = Prefix::current().0.canonicalize().unwrap();
    let (prefix, job) = (prefix.display(), || shell_job(&["-n", "1"], "env"));
    let julia = format!("{prefix}/share/gaspi-rs/julia");
    job()
        .env("JULIA_LOAD_PATH", "")
        .succeeds()
        .assert_stdout(&format!("LD_LIBRARY_PATH={prefix}/lib64/gaspi-rs\n"))
        .assert_stdout(&format!(":{julia}/redirect::{julia}/packages\n"));
    job()
        .env("LD_LIBRARY_PATH", "/own")
        .env("JULIA_LOAD_PATH", "@")
        .succeeds()
        .assert_stdout(&format!("LD_LIBRARY_PATH=/own:{prefix}/lib64/gaspi-rs\n"))
        .assert_stdout(&format!(":{julia}/redirect:@:{julia}/packages\n"));
}

#[test]
fn a_bare_script_in_the_working_directory_runs_in_bash() {
    let files = Scratch::new();
    files.script("bare", "words=(other $GASPI_RANK); echo ${words[@]} \"$1\"\n");
    files.script("first", "#!/bin/sh\necho first \"$1\"\n");
    let run = Run::tool("gaspi_run").args(["-n", "2", "-b", "first", "bare", "x y"]);
    assert_eq!(run.dir(files.path()).succeeds().sorted_lines(), ["first x y", "other 1 x y"]);
}

#[test]
fn bad_requests_are_explained() {
    let files = Scratch::new();
    files.write("two", "localhost\nlocalhost\n");
    files.write("bad", "localhost\nlocalhost extra\n");
    files.script("orphan", "#!/no/such/interpreter\n");
    files.script("foreign", "\x7fELF\0\nexit 0\n");
    for (line, message) in [
        ("-n 2", "PROGRAM"),
        ("true", "-n"),
        ("-n 0 true", "'0'"),
        ("-n 65536 true", "65536"),
        ("--frobnicate -n 1 true", "--frobnicate"),
        ("-n 1 --timeout soon true", "seconds"),
        ("-n 1 --timeout 1e19 true", "seconds"),
        ("-n 1 --bind socket true", "socket"),
        ("-n 3 -m two true", "-n is 3, but two has 2"),
        ("-m bad true", "line 2"),
        ("-m absent true", "absent: No such file"),
        ("-n 2 absent", "cannot run absent: not found"),
        ("-n 2 ./two", "cannot run ./two: Permission denied"),
        ("-n 2 /", "not a file"),
        ("-n 2 ./orphan", "the interpreter of ./orphan"),
        ("-n 2 ./foreign", "./foreign as rank 0: Exec format error"),
    ] {
        let output = Run::tool("gaspi_run").args(line.split(' ')).dir(files.path()).output();
        assert_eq!(output.assert_stderr(message).status.code(), Some(1), "{output}");
    }
    Run::job(1, "true").env("GASPI_RS_STATS", "2").fails().assert_stderr("GASPI_RS_STATS");
    Run::tool("gaspi_run").arg("-h").succeeds().assert_stdout("--machinefile");
}

#[test]
fn only_rank_0_reads_the_input() {
    let job = shell_job(&["-n", "3"], "echo $GASPI_RANK $(cat)").stdin("text\n");
    assert_eq!(job.succeeds().sorted_lines(), ["0 text", "1", "2"]);
}

/// Runs a shell command on a terminal, whose keyboard is the input.
pub fn on_terminal(command: &str) -> Option<Run> {
    let run = Run::new(tools::program("script")?).args(["-qefc", command, "/dev/null"]);
    Some(run.env("SHELL", "/bin/sh").env("RUN", Prefix::current().bin("gaspi_run")))
}

#[test]
fn rank_0_reads_the_terminal() {
    let rank = r#"[ $GASPI_RANK = 1 ] || { [ -t 0 ] && [ -t 1 ] && read -r x && echo "got $x"; }"#;
    let Some(run) = on_terminal(r#"exec "$RUN" -n 2 sh -c "$RANK""#) else { return };
    run.env("RANK", rank).stdin("typed\n").succeeds().assert_stdout("got typed");
}

#[test]
fn rank_0_runs_under_gdb() {
    let Some(_) = tools::program("gdb") else { return };
    let job = shell_job(&["-n", "2", "-d"], "echo rank $GASPI_RANK ran").stdin("run\nquit\n");
    job.succeeds().assert_stdout("(gdb)").assert_stdout("rank 0 ran").assert_stdout("rank 1 ran");
}

#[test]
fn tagged_lines_stay_whole() {
    let script = "seq -f \"$GASPI_RANK:%g\" 20000; printf err >&2; printf end";
    let output = shell_job(&["-n", "3", "--tag-output"], script).succeeds();
    for rank in 0..3 {
        let tag = format!("[{rank}] ");
        let lines = output.stdout.lines().filter_map(|line| line.strip_prefix(&tag));
        let expected = (1..=20000).map(|line| format!("{rank}:{line}")).chain(["end".into()]);
        assert!(lines.eq(expected), "rank {rank}'s lines differ");
        output.assert_stderr(&format!("{tag}err"));
    }
}

#[test]
fn lines_written_in_parts_do_not_mix_in_a_file() {
    let script = "printf $GASPI_RANK; sleep 0.1; echo $GASPI_RANK";
    assert_eq!(shell_job(&["-n", "3"], script).succeeds().sorted_lines(), ["00", "11", "22"]);
}

#[test]
fn stdout_and_stderr_keep_their_order_in_one_file() {
    let rank = "for line in $(seq 200); do echo $line >&$((line % 2 + 1)); done";
    let script = r#"exec "$0" -n 2 --tag-output bash -c "$1" 2>&1"#;
    let run = Run::new("sh").args(["-c", script]).arg(Prefix::current().bin("gaspi_run"));
    let output = run.arg(rank).succeeds();
    let lines = output.stdout.lines().filter_map(|line| line.strip_prefix("[1] "));
    assert!(lines.eq((1..=200).map(|line| line.to_string())), "{output}");
}

#[test]
fn binding_gives_ranks_different_cores() {
    let cpus = |bind| {
        let job = shell_job(&["-n", "2", "--bind", bind], "grep Cpus_allowed: /proc/self/status");
        job.succeeds().stdout.lines().map(String::from).collect::<Vec<_>>()
    };
    let (free, bound) = (cpus("none"), cpus("core"));
    assert_eq!(free[0], free[1]);
    // A machine with one core can only give both the same.
    assert!(bound[0] != bound[1] || bound == free, "{bound:?}");
}

#[test]
fn ranks_get_the_limits_signals_and_descriptors_of_a_plain_command() {
    // The last seven digits leave out the signals that the C library keeps for itself.
    let probe = r"ulimit -Sn; ls /proc/self/fd
        exec sed -En 's/^Sig(Blk|Ign).*(.{7})$/\2/p' /proc/self/status";
    let under = |launcher: &[&std::ffi::OsStr]| {
        let limited = Run::new("sh").args(["-c", r#"ulimit -Sn 200; exec "$@""#, "sh"]);
        limited.args(launcher).args(["sh", "-c", probe]).succeeds().stdout
    };
    let launcher = Prefix::current().bin("gaspi_run");
    assert_eq!(under(&[launcher.as_ref(), "-n1".as_ref()]), under(&[]));
}
