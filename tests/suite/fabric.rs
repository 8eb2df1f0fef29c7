//! The transport on libfabric: TCP in both versions of the library, under faults, and its conduct
//! inside someone else's process.

use std::path::PathBuf;
use std::time::Duration;

use crate::c_suite::{DOWN, LARGE, OWN_JOB, Suite};
use crate::harness::hosts::Hosts;
use crate::harness::{Layout, Output, Program, Run, Scratch, Site, tools};
use crate::in_layouts;

type Variables = &'static [(&'static str, &'static str)];

const ORDERING: &str = "GASPI_RS_FABRIC_ORDERING";
const MR_MODE: &str = "GASPI_RS_FABRIC_MR_MODE";
const NO_WAIT_FD: (&str, &str) = ("GASPI_RS_FABRIC_WAIT_FD", "0");
const RXM: (&str, &str) = ("FI_PROVIDER", "tcp;ofi_rxm");

fn program(name: &str) -> PathBuf {
    Program::c(format!("tests/programs/fabric/{name}.c")).flags(["-O2", "-pthread"]).build()
}

fn job(site: &Site, ranks: usize, name: &str, variables: Variables) -> Run {
    site.job(ranks, program(name)).with(|command| command.envs(variables.iter().copied()))
}

/// `FABRIC_SEEDS=N` makes the random tests a longer campaign.
fn seeds() -> usize {
    std::env::var("FABRIC_SEEDS").map_or(1, |text| text.parse().unwrap())
}

fn keeps_the_rules(layout: Layout, variables: Variables) {
    let Some(site) = layout.site() else { return };
    let chapters = ["transfers", "notifications", "atomics", "bound.heap", "reductions"];
    let suite = Suite::new().only(chapters).without(DOWN | OWN_JOB | LARGE);
    // With no order among sends, each notification takes a round trip.
    let is_unordered = variables.iter().any(|(name, _)| *name == ORDERING);
    let suite = if is_unordered { suite.env("C_TESTS_SCALE", "10") } else { suite };
    variables.iter().fold(suite, |suite, (name, value)| suite.env(name, value)).run(&site, 2);
    for seed in 1..=seeds() {
        let order = job(&site, 2 + seed % 2, "order", variables);
        assert_eq!(order.arg(seed.to_string()).arg("12").succeeds().stderr, "");
        assert_eq!(job(&site, 2, "flow", variables).arg("withdrawn").succeeds().stdout, "");
    }
}

macro_rules! paths {
    ($($name:ident: $variables:expr;)+) => {$(
        mod $name {
            use super::*;

            #[test]
            fn debian() {
                keeps_the_rules(Layout::Fabric, &$variables);
            }

            #[test]
            fn conda() {
                keeps_the_rules(Layout::CondaFabric, &$variables);
            }
        }
    )+};
}

paths! {
    by_default: [];
    through_rxm: [RXM, (MR_MODE, "local")];
    with_forced_registration: [(MR_MODE, "local,virt_addr,allocated,prov_key,endpoint"), NO_WAIT_FD];
    on_the_rma_path: [(ORDERING, "complete")];
}

fn requests_arrive_whatever_the_ranks_do(site: &Site) {
    for case in ["unattended", "overtake", "purged", "term", "exit"] {
        assert_eq!(job(site, 2, "flow", &[]).arg(case).succeeds().stderr, "", "{case}");
    }
}
in_layouts!(requests_arrive_whatever_the_ranks_do: debian = Fabric, conda = CondaHosts(2));

fn a_stopped_receiver_bounds_the_sender_and_loses_nothing(site: &Site) {
    job(site, 2, "flow", &[]).arg("stopped").succeeds();
}
in_layouts!(
    a_stopped_receiver_bounds_the_sender_and_loses_nothing: debian = Fabric,
    conda = CondaFabric,
);

const SHORT_TIMEOUT: Variables = &[("GASPI_RS_LINK_TIMEOUT", "1")];

fn nothing_is_lost_without_a_word(site: &Site) {
    for (case, message) in [
        ("undelivered", "ending with requests undelivered to rank 1"),
        ("deleted_source", "keep that allocated until term"),
        ("late_write", ""),
    ] {
        job(site, 2, "loss", SHORT_TIMEOUT).arg(case).succeeds().assert_stderr(message);
    }
    job(site, 2, "loss", &[]).arg("purges").succeeds().assert_stderr("dropping purged requests");
}
in_layouts!(nothing_is_lost_without_a_word: debian = Fabric, conda = CondaFabric);

#[test]
fn purge_delete_and_term_keep_their_promises_on_both_paths() {
    let Some(site) = Layout::CondaFabric.site() else { return };
    const RMA_PATH: Variables = &[(ORDERING, "complete")];
    for variables in [&[], RMA_PATH] {
        for case in ["deleted_queue", "purged_put"] {
            assert_eq!(job(&site, 2, "loss", variables).arg(case).succeeds().stderr, "", "{case}");
        }
    }
    job(&site, 2, "loss", RMA_PATH).arg("unconfirmed").succeeds();
}

/// Runs a case of `resets.c`. The launcher forgives a rank that counts as dead, whatever its status.
fn with_resets(site: &Site, arguments: &[&str]) -> Output {
    let output = job(site, 2, "resets", SHORT_TIMEOUT).args(arguments).succeeds();
    assert_eq!(output.stdout, "done\ndone\n", "{arguments:?}\n{output}");
    output
}

fn a_loss_in_a_reset_is_found_and_no_notification_follows_it(site: &Site) {
    for case in ["lost_write", "dead_socket", "late_notice"] {
        with_resets(site, &[case]).assert_stderr("counts as dead");
    }
    with_resets(site, &["lost_credits"]);
}
in_layouts!(
    a_loss_in_a_reset_is_found_and_no_notification_follows_it: debian = Fabric,
    conda = CondaFabric,
);

fn random_resets_cause_no_hang_and_no_wrong_data(site: &Site) {
    for seed in 1..=4 * seeds() {
        with_resets(site, &["random", &seed.to_string()]);
    }
}
in_layouts!(random_resets_cause_no_hang_and_no_wrong_data: debian = Fabric, conda = CondaFabric);

/// Which end refuses a new connection depends on their addresses, so each rank has a turn.
fn a_reset_that_only_one_end_sees_causes_no_hang(site: &Site) {
    for sender in ["0", "1"] {
        with_resets(site, &["half_open", sender]);
    }
}
in_layouts!(a_reset_that_only_one_end_sees_causes_no_hang: debian = Hosts(2), conda = CondaHosts(2));

#[test]
fn a_rank_that_ends_during_an_outage_still_delivers() {
    let outage = |case| {
        let Some(site) = Layout::CondaHosts(2).site() else { return };
        let mut running = job(&site, 2, "loss", &[]).arg(case).spawn();
        running.wait_for_lines("ready", 1);
        site.hosts().cut(0);
        running.send("cut\n");
        std::thread::sleep(Duration::from_millis(2500));
        site.hosts().mend(0);
        running.wait().assert_success();
    };
    std::thread::scope(|scope| {
        scope.spawn(|| outage("outage_at_term"));
        outage("outage_at_exit");
    });
}

fn the_process_is_left_as_it_was_and_idles(site: &Site) {
    print!("{}", job(site, 3, "guest", &[]).succeeds().stdout);
}
in_layouts!(the_process_is_left_as_it_was_and_idles: debian = Fabric, conda = CondaFabric);

#[test]
fn a_rank_idles_without_a_wait_descriptor() {
    let Some(site) = Layout::CondaFabric.site() else { return };
    print!("{}", job(&site, 3, "guest", &[NO_WAIT_FD, RXM]).succeeds().stdout);
}

/// Runs two ranks on two hosts, the second of which has `assignment` in its environment.
fn with_odd_host(assignment: &str) -> Option<Output> {
    let site = Layout::CondaHosts(2).site()?;
    let scratch = Scratch::new();
    let is_odd = format!("[ \"$(uname -n)\" = {} ]", Hosts::name(1));
    let script = format!("#!/bin/sh\n{is_odd} && export '{assignment}'\nexec \"$@\"\n");
    let job = site.job(2, scratch.script("odd", &script)).arg(program("flow")).arg("term");
    Some(job.env("FI_PROVIDER", "tcp").fails())
}

#[test]
fn a_host_that_cannot_take_part_is_named_with_the_cause() {
    let host = Hosts::name(1);
    for (assignment, cause) in [
        ("GASPI_RS_LIBFABRIC=/nowhere/libfabric.so.1", "cannot load libfabric: /nowhere"),
        ("GASPI_RS_LIBFABRIC=libm.so.6", "it has no \"fi_getinfo\""),
        ("FI_PROVIDER=none", "no usable provider with FI_PROVIDER=none"),
        ("FI_PROVIDER=sockets", "no libfabric provider in common"),
        ("GASPI_RS_FABRIC_ORDERING=complete", "the same GASPI_RS_FABRIC_ORDERING"),
        ("GASPI_RS_FABRIC_MR_MODE=local,odd", "GASPI_RS_FABRIC_MR_MODE is \"local,odd\""),
    ] {
        let Some(output) = with_odd_host(assignment) else { return };
        let is_setting = assignment.contains("MR_MODE");
        let explains = |line: &str| line.contains(cause) && (is_setting || line.contains(&host));
        assert!(output.stderr.lines().any(explains), "{assignment}\n{output}");
    }
}

#[test]
fn one_node_needs_no_libfabric() {
    let job = Run::job(2, program("flow")).arg("term");
    job.env("GASPI_RS_LIBFABRIC", "/nowhere/libfabric.so.1").succeeds();
}

#[test]
fn the_setting_names_the_library_and_native_tcp_comes_first() {
    let Some(prefix) = tools::conda("libfabric") else { return };
    let info = Run::tool("gaspi_info").env("GASPI_RS_LIBFABRIC", prefix.join("lib/libfabric.so.1"));
    info.succeeds().assert_stdout("libfabric 2.").assert_stdout("tcp, tcp;ofi_rxm");
}
