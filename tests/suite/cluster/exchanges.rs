//! What init asks of a PMI launcher, counted in the launcher's own log.

use super::mpi_builds::Build;
use super::{hosts, pure_program};

#[test]
fn init_has_two_exchanges_and_each_node_fetches_them_once() {
    const NODES: usize = 4;
    let Some(hosts) = hosts(NODES) else { return };
    for ranks in [12, 96] {
        let Some(launcher) = Build::Mpich.launcher(&hosts, NODES, ranks / NODES) else { return };
        let output = launcher.arg("-verbose").arg(pure_program()).succeeds();
        let commands = output.stdout.lines().filter(|line| line.contains("got pmi command"));
        let count =
            |name: &str| commands.clone().filter(|line| line.trim_end().ends_with(name)).count();
        let (barriers, gets) = (count(": barrier_in"), count(": get"));
        println!("{ranks} ranks: {} exchanges, {gets} records fetched", barriers / ranks);
        assert_eq!(barriers, 2 * ranks);
        // Each rank also fetches rank 0's first record, which names its node's socket.
        assert_eq!(gets, 2 * NODES * ranks + ranks);
    }
}
