//! Many ranks on many hosts, and what each rank holds. `--nocapture` shows the figures.

use crate::harness::{Output, Program, Site};
use crate::in_layouts;

/// The connections and the KiB of memory that each rank reported after a stage.
fn figures(output: &Output, stage: &str) -> (Vec<usize>, Vec<usize>) {
    let rows = output.stdout.lines().filter_map(|line| line.strip_prefix(stage));
    let number = |text: &str| text.parse::<usize>().unwrap();
    let pairs = rows.map(|row| row.trim().split_once(' ').unwrap());
    pairs.map(|(connections, memory)| (number(connections), number(memory))).unzip()
}

fn connections_are_made_only_when_needed(site: &Site) {
    let program = Program::c("tests/programs/scale/exchange.c").build();
    for ranks in [4, 16, 64] {
        let output = site.job(ranks, &program).succeeds();
        for stage in ["init", "collectives", "all-to-all"] {
            let (connections, memory) = figures(&output, stage);
            assert_eq!(connections.len(), ranks, "{output}");
            let mean = |all: &[usize]| all.iter().sum::<usize>() as f64 / ranks as f64;
            let most = *connections.iter().max().unwrap();
            println!(
                "{ranks:2} ranks after {stage:11}: {:4.1} connections (at most {most:2}), {:5.1} MiB",
                mean(&connections),
                mean(&memory) / 1024.0,
            );
            let logarithmic = 4 * ranks.ilog2() as usize;
            let allowed = if stage == "all-to-all" { 2 * ranks + logarithmic } else { logarithmic };
            assert!(most <= allowed, "{most} connections after {stage}\n{output}");
        }
    }
}
in_layouts!(connections_are_made_only_when_needed: debian = Hosts(16), conda = CondaHosts(16));
