//! Many ranks on many hosts, and what each rank holds. `--nocapture` shows the figures.

use std::time::Duration;

use rustix::process::Signal;

use crate::failures::{allowance, now};
use crate::harness::run::signal;
use crate::harness::{Layout, Output, Program, Running, Site};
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
            // The mean, since a rank whose neighbour is slow to answer calls a few more for a moment.
            assert!(mean(&connections) <= allowed as f64, "too many after {stage}\n{output}");
        }
    }
}
in_layouts!(connections_are_made_only_when_needed: debian = Hosts(16), conda = CondaHosts(16));

#[test]
fn a_low_soft_limit_on_descriptors_severs_nobody() {
    let Some(site) = Layout::CondaFabric.site() else { return };
    let program = Program::c("tests/programs/scale/exchange.c").build();
    site.job(24, "sh").args(["-c", "ulimit -Sn 32; exec \"$0\""]).arg(program).succeeds();
}

/// How long the last of 64 idle ranks takes to notice what `lose` does to the `lost` range.
fn time_to_learn(
    site: &Site,
    lost: [&str; 2],
    learners: usize,
    lose: impl FnOnce(&mut Running),
) -> Duration {
    let job = site.job(64, Program::c("tests/programs/scale/idle.c").build());
    let mut running = job.args(lost).env("GASPI_RS_LINK_TIMEOUT", "5").spawn();
    running.wait_for_lines("up ", 64);
    lose(&mut running);
    let start = now();
    let times = running.wait_for_lines("learnt ", learners);
    running.wait().assert_success();
    let last = times.iter().map(|time| time.parse().unwrap()).max().unwrap();
    Duration::from_micros(last).saturating_sub(start)
}

#[test]
fn idle_ranks_learn_of_a_death_and_of_a_cut_link() {
    let Some(site) = Layout::CondaHosts(16).site() else { return };
    let death = time_to_learn(&site, ["37", "37"], 63, |running| {
        signal(running.wait_for_lines("up 37 ", 1)[0].parse().unwrap(), Signal::KILL);
    });
    // The ranks of the host that is cut off have to give up 15 hosts in that time.
    let cut = time_to_learn(&site, ["20", "23"], 64, |_| site.hosts().cut(5));
    println!("all knew of the death after {death:.1?}, and of the cut link after {cut:.1?}");
    assert!(death <= allowance(Duration::from_secs(2)) && cut <= allowance(Duration::from_secs(5)));
}
