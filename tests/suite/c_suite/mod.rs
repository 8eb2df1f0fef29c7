//! The C suite in `c-tests/`, which holds the library to GASPI and to GPI-2's behaviour.

mod conditions;
mod costs;
mod runner;

use std::collections::BTreeSet;
use std::{env, fs};

pub use runner::{DEATHS, DOWN, FORKS, LARGE, ON_REQUEST, OWN_JOB, Suite};

use crate::harness::{Layout, Prefix, Site, tools};
use crate::in_layouts;

/// A count, unless the variable asks for another.
fn count_from(variable: &str, usual: u64) -> u64 {
    env::var(variable).map_or(usual, |text| text.parse().expect(variable))
}

/// Makes one test for each layout and number of ranks.
macro_rules! whole_suite {
    ($($name:ident: $suite:expr, $layout:expr, $ranks:expr;)+) => {$(
        #[test]
        fn $name() {
            use Layout::*;
            if let Some(site) = $layout.site() {
                $suite.without(LARGE).run(&site, $ranks);
            }
        }
    )+};
}

whole_suite! {
    node_1: Suite::new(), Node, 1;
    node_2: Suite::new(), Node, 2;
    node_3: Suite::new(), Node, 3;
    node_8: Suite::new(), Node, 8;
    abi_1_5_node_3: Suite::gpi2_1_5(), Node, 3;
    abi_1_5_hosts_4: Suite::gpi2_1_5().without(DOWN), CondaHosts(2), 4;
    debian_fabric_2: Suite::new(), Fabric, 2;
    conda_fabric_3: Suite::new(), CondaFabric, 3;
    debian_hosts_4: Suite::new(), Hosts(2), 4;
    conda_hosts_4: Suite::new(), CondaHosts(2), 4;
}

/// Skips the test on a machine that would refuse the largest segments.
fn much_memory() -> Option<()> {
    let system = rustix::system::sysinfo();
    let enough = system.totalram as u64 * u64::from(system.mem_unit) > 9 << 30;
    if enough { Some(()) } else { tools::skip("9 GiB of memory", "use a larger machine") }
}

fn gibibytes(site: &Site) {
    let Some(()) = much_memory() else { return };
    let large = [
        "segments.offsets_pass_four_gibibytes",
        "transfers.exactly_the_largest_transfer",
        "costs.an_untouched_segment_costs_nothing",
    ];
    Suite::new().only(large).run(site, 2);
}
in_layouts!(gibibytes: node = Node, hosts = CondaHosts(2));

fn large_extensions(site: &Site) {
    let Some(()) = much_memory() else { return };
    let large = [
        "accumulate.a_large_one",
        "bulk.large_ones_in_bounded_memory",
        "tagged.a_large_one",
        "tagged.a_slow_receiver_gets_all_in_order_in_bounded_memory",
    ];
    Suite::new().only(large).run(site, 3);
}
in_layouts!(large_extensions: node = Node, fabric = CondaFabric, hosts = CondaHosts(2));

/// With the whole suite, this makes 1, 2, 3, 5 and 8 ranks in every layout.
fn extensions_on_more_ranks(site: &Site) {
    let extensions = Suite::new().only(["accumulate", "agreement", "bulk", "tagged", "lowlevel"]);
    for ranks in [2, 3, 5, 8] {
        extensions.clone().without(LARGE | OWN_JOB).run(site, ranks);
    }
}
in_layouts!(extensions_on_more_ranks: node = Node, fabric = CondaFabric, hosts = CondaHosts(2));

/// Above eight ranks of a node, barriers and small reductions go through a tree.
#[test]
fn collectives_on_a_large_node() {
    let Some(site) = Layout::Node.site() else { return };
    let chapters = Suite::new().only(["agreement", "collectives", "reductions", "failures"]);
    chapters.without(LARGE).run(&site, 11);
}

/// The whole suite runs seed 1. `C_TESTS_SEEDS` makes a longer campaign.
fn model_with_more_seeds(site: &Site) {
    let model = Suite::new().only(["model", "arguments.while_up"]);
    for seed in 2..2 + count_from("C_TESTS_SEEDS", 2) {
        let model = model.clone().env("C_TESTS_SEED", seed.to_string());
        let model = model.env("GASPI_RS_PROCESS_VM", (seed / 2 % 2).to_string());
        println!("C_TESTS_SEED={seed}");
        model.run(site, 3 + seed as usize % 3);
    }
}
in_layouts!(model_with_more_seeds: node = Node, fabric = CondaFabric, hosts = CondaHosts(2));

#[test]
fn valgrind_finds_no_error() {
    let (Some(valgrind), Some(site)) = (tools::program("valgrind"), Layout::Node.site()) else {
        return;
    };
    let options = "--quiet --error-exitcode=99 --fair-sched=yes --leak-check=full \
        --show-leak-kinds=definite --errors-for-leak-kinds=definite";
    let command = [valgrind.to_str().unwrap()].into_iter().chain(options.split(' '));
    // A forked child has none of its parent's threads, so the blocks that they own look lost there.
    let suite = Suite::new().without(LARGE | DEATHS | FORKS).under(command);
    // Valgrind takes most of a second to start, so cases with a job of their own are left to a
    // longer run.
    let whole = env::var_os("C_TESTS_LONG").is_some();
    let suite = if whole { suite } else { suite.without(OWN_JOB).env("C_TESTS_CYCLES", "5") };
    suite.run(&site, 2);
}

/// The names in a C text that start with `gaspi_` and are followed by a bracket.
fn functions_in(text: &str) -> BTreeSet<&str> {
    let is_name = |letter: char| letter.is_ascii_alphanumeric() || letter == '_';
    let words = text.split_inclusive(|letter| !is_name(letter));
    let called = words.filter_map(|word| word.strip_suffix('('));
    called.filter(|name| name.starts_with("gaspi_")).collect()
}

#[test]
fn every_function_gets_bad_arguments() {
    let read = |path| fs::read_to_string(path).unwrap();
    let headers = fs::read_dir(Prefix::current().include()).unwrap().map(|it| it.unwrap().path());
    let headers: String =
        headers.filter(|it| it.extension() == Some("h".as_ref())).map(read).collect();
    let calls = read(crate::harness::source("c-tests/arguments.c"));
    let (declared, called) = (functions_in(&headers), functions_in(&calls));
    assert!(declared.len() > 100, "{declared:?}");
    let missing: Vec<_> = declared.difference(&called).collect();
    assert!(missing.is_empty(), "c-tests/arguments.c does not call {missing:?}");
}
