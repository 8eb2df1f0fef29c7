//! Memory and CPU time: at rest, after many cycles, and as a job grows.

use std::env;

use super::Suite;
use crate::harness::{Layout, Site};
use crate::in_layouts;

fn shortened(suite: Suite, cycles: &str) -> Suite {
    match env::var_os("C_TESTS_LONG") {
        Some(_) => suite,
        None => suite.env("C_TESTS_CYCLES", cycles),
    }
}

#[test]
fn soak_on_one_node() {
    let Some(site) = Layout::Node.site() else { return };
    shortened(Suite::new().only(["soak.segments"]), "20000").run(&site, 2);
    Suite::new().only(["soak"]).except(["soak.segments"]).run(&site, 2);
}

fn soak_on_a_network(site: &Site) {
    let ranks = if site.has_hosts() { 4 } else { 2 };
    shortened(Suite::new().only(["soak"]).except(["soak.init_and_term"]), "2000").run(site, ranks);
    shortened(Suite::new().only(["soak.init_and_term"]), "30").run(site, ranks);
}
in_layouts!(soak_on_a_network: fabric = Fabric, hosts = CondaHosts(2));

fn at_rest_and_in_growth(site: &Site) {
    let elsewhere =
        ["costs.a_barrier_a_segment_and_a_ring", "costs.an_untouched_segment_costs_nothing"];
    Suite::new().only(["costs"]).except(elsewhere).run(site, 2);
}
in_layouts!(at_rest_and_in_growth: node = Node, debian = Hosts(2), conda = CondaHosts(2));

/// `--nocapture` shows the figures.
#[test]
fn a_rank_stays_cheap_up_to_256_ranks() {
    let Some(site) = Layout::Node.site() else { return };
    let suite = Suite::new().only(["costs.a_barrier_a_segment_and_a_ring"]);
    let mean_costs = |ranks: usize| {
        let output = suite.run(&site, ranks).pop()?;
        let rows = output.stdout.lines().filter_map(|it| it.strip_prefix("cost ")?.split_once(' '));
        let share = |text: &str| text.parse::<f64>().unwrap() / ranks as f64;
        let add = |sums: (f64, f64), (kib, cpu)| (sums.0 + share(kib), sums.1 + share(cpu));
        let (kib, cpu) = rows.fold((0.0, 0.0), add);
        println!(
            "{ranks:3} ranks: {kib:.0} KiB and {cpu:.0} us of CPU each, {:.2?}",
            output.elapsed
        );
        Some((kib, cpu))
    };
    let [Some(_), Some(few), Some(many)] = [2, 25, 256].map(mean_costs) else { return };
    // Each rank learns of ten times as many peers.
    assert!(many.0 <= 10.0 * few.0 && many.1 <= 10.0 * few.1, "{few:?} grew to {many:?}");
}
