//! Hard conditions: containers, low limits, other users, and ranks that do not match.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::fs::PermissionsExt;

use super::Suite;
use crate::harness::{Layout, Output, Prefix, Program, Run, Scratch, Site, tools};
use crate::in_layouts;

const TOO_MANY_FILES: i32 = 2;
const OUT_OF_MEMORY: i32 = 28;

fn node() -> Site {
    Layout::Node.site().unwrap()
}

/// The cases that reach another rank's own memory.
fn bound_memory() -> Suite {
    Suite::new().only([
        "bound",
        "queued",
        "bulk.blocking",
        "bulk.polled",
        "model",
        "atomics.all_ranks_and_threads_share_one_counter_in_bound_memory",
        "progress.a_sleeping_target_is_served_in_bound_memory",
        "progress.a_spinning_target_is_served_in_bound_memory",
        "failures.a_queue_with_failed_requests_still_delivers",
        "guest.fork_and_system_harm_neither_side",
    ])
}

/// On TCP a write can still be on its way after a wait, so this holds only within a node.
#[test]
fn loads_do_not_pass_a_wait() {
    Suite::new().only(["queued.loads_do_not_pass_a_wait"]).run(&node(), 2);
}

#[test]
fn process_vm_is_turned_off() {
    bound_memory().env("GASPI_RS_PROCESS_VM", "0").run(&node(), 3);
}

#[test]
fn process_vm_is_refused() {
    let refuse = Program::c("tests/programs/conditions/refuse_process_vm.c").library(None).build();
    for errno in [libc::EPERM, libc::ENOSYS] {
        bound_memory().under([refuse.as_os_str(), errno.to_string().as_ref()]).run(&node(), 2);
    }
}

/// Runs a case on 2 ranks in namespaces of its own, between two shell commands.
fn in_container(case: &str, before: &str, after: &str) {
    let user: &[_] = if rustix::process::geteuid().is_root() { &[] } else { &["--map-root-user"] };
    let unshare = || Run::new("unshare").args(user).args(["--mount", "--uts", "--net"]);
    if !unshare().arg("true").output().status.success() {
        tools::skip::<()>("namespaces", "sudo make test");
        return;
    }
    let script = format!("{before}\n\"$@\"\n{after}");
    let launcher = Prefix::current().bin("gaspi_run");
    let job = || unshare().args(["sh", "-ec", &script, "sh"]).arg(&launcher).args(["-n", "2"]);
    Suite::new().only([case]).run_with(2, job);
}

#[test]
fn dev_shm_has_64_megabytes() {
    let nothing_left = r#"test -z "$(ls -A /dev/shm)""#;
    let small = "mount -t tmpfs -o size=64m tmpfs /dev/shm";
    in_container("conditions.a_job_with_much_data", small, nothing_left);
}

#[test]
fn the_host_name_does_not_resolve_and_no_interface_is_up() {
    in_container("conditions.a_job_with_much_data", "hostname nameless.invalid", "");
}

/// The limits are plain files over the real ones, since making a control group needs privileges
/// that reach beyond the test. Both versions of the interface show the same limit.
#[test]
fn a_segment_exceeds_the_control_group() {
    let limited = "mount -t tmpfs tmpfs /sys/fs/cgroup; top=/sys/fs/cgroup; mkdir $top/memory
        echo 268435456 | tee $top/memory.max $top/memory/memory.limit_in_bytes \
            > $top/memory/memory.memsw.limit_in_bytes
        echo 0 > $top/memory.swap.max";
    in_container("conditions.a_segment_larger_than_the_control_group", limited, "");
}

#[test]
fn a_segment_exceeds_a_limit() {
    let cases = [
        "conditions.a_segment_larger_than_memory_and_swap",
        "conditions.a_segment_beyond_the_address_space_limit",
        "conditions.a_segment_beyond_the_file_size_limit",
        "conditions.segments_that_add_up_to_the_file_size_limit",
    ];
    Suite::new().only(cases).run(&node(), 2);
}

fn outcomes(output: &Output) -> Vec<i32> {
    output.stdout.lines().filter_map(|line| line.strip_prefix("outcome ")?.parse().ok()).collect()
}

/// Gives a job ever more of a resource, on all ranks and on one. With the last amount it must
/// work. Before that it may fail, with this code on some rank and one of these words.
fn starve(site: &Site, case: &str, amounts: &[u32], code: i32, words: &[&str]) {
    let suite = Suite::new().only([case]);
    for (amount, limited) in amounts.iter().flat_map(|it| [(it, ""), (it, "1")]) {
        let suite = suite.clone().env("C_TESTS_SPARE", amount.to_string());
        println!("C_TESTS_SPARE={amount} C_TESTS_LIMITED_RANK={limited}");
        for output in suite.env("C_TESTS_LIMITED_RANK", limited).run(site, 3) {
            if outcomes(&output) != [0; 3] {
                assert!(Some(amount) != amounts.last(), "{amount} should be enough\n{output}");
                assert!(outcomes(&output).contains(&code), "no rank got {code}\n{output}");
                let named = words.iter().any(|word| output.stderr.contains(word));
                assert!(named, "no message has one of {words:?}\n{output}");
            }
        }
    }
}

fn descriptors_are_few(site: &Site) {
    let amounts: Vec<_> = (0..20).chain([24, 64]).collect();
    starve(site, "conditions.few_descriptors", &amounts, TOO_MANY_FILES, &["open files"]);
}
in_layouts!(descriptors_are_few: node = Node, hosts = CondaHosts(2));

#[test]
fn address_space_is_small() {
    let (amounts, words) = ([1, 2, 4, 8, 16, 32, 64, 256], ["address space", "memory"]);
    starve(&node(), "conditions.little_address_space", &amounts, OUT_OF_MEMORY, &words);
}

#[test]
fn files_must_be_small() {
    let words = ["file size", "ulimit -f"];
    starve(&node(), "conditions.small_files", &[1, 2, 4, 16, 64], OUT_OF_MEMORY, &words);
}

fn configurations_differ(site: &Site) {
    let cases = [
        "conditions.different_queues_and_groups",
        "conditions.different_segment_limits",
        "conditions.different_notification_counts",
        "conditions.different_message_and_reduction_limits",
    ];
    Suite::new().only(cases).run(site, 3);
}
in_layouts!(configurations_differ: node = Node, hosts = CondaHosts(2));

fn abis_differ(site: &Site) {
    let old = Suite::gpi2_1_5();
    let launcher = || site.launcher(3).arg("--binary").arg(old.program());
    Suite::new().only(["conditions.different_abis"]).run_with(3, launcher);
}
in_layouts!(abis_differ: node = Node, hosts = CondaHosts(2));

/// Each user has a job under `gaspi_run`, and one from GPI-2's variables alone, for which both
/// name the same machine file and port. All four are up at once.
#[test]
fn two_users_share_a_host() {
    let (Some(()), Some(setpriv)) = (tools::root(), tools::program("setpriv")) else { return };
    // The checkout may be closed to other users.
    let (public, prefix) = (Scratch::new(), Prefix::current());
    let [launcher, library] = [prefix.bin("gaspi_run"), prefix.lib().join("libgaspi_rs.so.0")];
    let program = public.join("cases");
    Run::new("cp").args([&launcher, &library]).arg(public.path()).succeeds();
    Run::new("cp").args([Suite::new().program(), &program]).succeeds();
    let machines = public.write("machines", "localhost\nlocalhost\n");
    Run::new("chmod").args(["-R", "a+rX"]).arg(public.path()).succeeds();

    let (mut folders, mut processes) = (Vec::new(), Vec::new());
    for (user, launched) in [("0", true), ("65534", true), ("0", false), ("65534", false)] {
        let folder = Scratch::new();
        fs::set_permissions(folder.path(), fs::Permissions::from_mode(0o777)).unwrap();
        let as_user = || {
            let run = Run::new(&setpriv).args(["--reuid", user, "--regid", user, "--clear-groups"]);
            run.env("LD_LIBRARY_PATH", public.path()).dir(public.path())
        };
        let by_variables = |rank: &str| {
            let run = as_user().env("GASPI_RANK", rank).env("GASPI_SOCKET", rank);
            (run.env("GASPI_NRANKS", "2").env("GASPI_MFILE", &machines), 1)
        };
        let starts = match launched {
            true => vec![(as_user().arg(public.join("gaspi_run")).args(["-n", "2"]), 2)],
            false => vec![by_variables("0"), by_variables("1")],
        };
        let case: [&OsStr; 3] =
            [program.as_ref(), folder.path().as_ref(), "conditions.a_job_that_lingers".as_ref()];
        processes.extend(starts.into_iter().map(|(run, ranks)| (run.args(case).spawn(), ranks)));
        folders.push(folder);
    }
    for (process, ranks) in &mut processes {
        process.wait_for_lines("lingering", *ranks);
    }
    for folder in &folders {
        folder.write("go", "");
    }
    for (process, _) in &mut processes {
        process.wait().assert_success().assert_stdout("passed");
    }
}
