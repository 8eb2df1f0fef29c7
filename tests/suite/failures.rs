//! Ranks that die, stop or are cut off, and the others' recovery.
//!
//! `CHAOS_RUNS` and `CHAOS_SEED` make campaigns of them; see docs/testing.md.

use std::collections::BTreeMap;
use std::env;
use std::path::PathBuf;
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};

use crate::harness::{Layout, Output, Program, Run, Scratch, Site, eventually};
use crate::in_layouts;

/// What a test allows for a promised time, since the machine may be loaded.
pub fn allowance(promised: Duration) -> Duration {
    2 * promised
}

/// The clock by which the programs tell the time.
pub fn now() -> Duration {
    clock_gettime(ClockId::Monotonic).try_into().unwrap()
}

fn program(name: &str) -> PathBuf {
    let file = |name| format!("tests/programs/failures/{name}.c");
    Program::c(file(name)).source(file("common")).source(file("workload")).build()
}

fn variable(name: &str) -> Option<u64> {
    env::var(name).ok().map(|text| text.parse().unwrap_or_else(|_| panic!("{name} is no number")))
}

/// When each rank printed "EVENT RANK MICROSECONDS".
fn times(output: &Output, event: &str) -> BTreeMap<usize, Duration> {
    let parse = |line: &str| {
        let (rank, time) = line.strip_prefix(event)?.strip_prefix(' ')?.split_once(' ')?;
        Some((rank.parse().ok()?, Duration::from_micros(time.parse().ok()?)))
    };
    output.stdout.lines().filter_map(parse).collect()
}

#[track_caller]
fn assert_all(output: &Output, event: &str, ranks: impl IntoIterator<Item = usize>) {
    assert!(!output.stdout.contains("WRONG"), "{output}");
    assert!(times(output, event).into_keys().eq(ranks), "not every rank {event}\n{output}");
}

/// Runs a job, and checks that it leaves no process and no temporary file.
fn leaves_nothing(job: Run) -> Output {
    let folder = Scratch::new();
    let mut running = job.env("TMPDIR", folder.path()).dir(folder.path()).spawn();
    let output = running.wait();
    eventually("the job's processes to end", || running.processes().is_empty().then_some(()));
    assert_eq!(folder.path().read_dir().unwrap().count(), 0, "files are left\n{output}");
    output
}

/// One run of `survive.c` in which ranks die.
struct Death<'a> {
    seed: u64,
    kind: &'a str,
    ranks: usize,
    victims: &'a [usize],
    phase: &'a str,
    delay: Duration,
}

impl Death<'_> {
    /// Gives the output and, unless init failed, how long the last survivor took to learn of it.
    fn survive(&self, site: &Site) -> (Output, Option<Duration>) {
        let set: u32 = self.victims.iter().map(|victim| 1 << victim).sum();
        let job = site.job(self.ranks, program("survive")).arg(self.seed.to_string());
        let job = job.args([self.kind, &set.to_string(), self.phase]);
        // No death may be found by a mere timeout.
        let job = job.arg(self.delay.as_micros().to_string()).env("GASPI_RS_LINK_TIMEOUT", "600");
        let output = leaves_nothing(job);
        assert_all(&output, "dies", self.victims.iter().copied());
        let death = times(&output, "dies").into_values().max().unwrap();
        let survivors = (0..self.ranks).filter(|rank| !self.victims.contains(rank));

        let (refused, deserted) = (times(&output, "refused"), times(&output, "deserted"));
        if !refused.is_empty() {
            let gave_up = |rank| refused.get(&rank).or(deserted.get(&rank));
            assert!(survivors.map(gave_up).all(|time| time >= Some(&death)), "{output}");
            return (output, None);
        }
        assert_all(&output, "recovered", survivors.clone());
        // The program has dealt with the failure.
        let output = output.assert_success();
        let (up, learnt) = (times(&output, "up"), times(&output, "learnt"));
        assert!(learnt.values().all(|time| *time >= death), "marked while alive\n{output}");
        let slowest = survivors.map(|rank| learnt[&rank] - death.max(up[&rank])).max().unwrap();
        let promised = Duration::from_secs(if site.has_hosts() { 2 } else { 1 });
        assert!(slowest <= allowance(promised), "a survivor took {slowest:?}\n{output}");
        (output, Some(slowest))
    }
}

fn chaos(site: &Site) {
    let (first, runs) = (variable("CHAOS_SEED").unwrap_or(0), variable("CHAOS_RUNS").unwrap_or(6));
    let (mut init_time, mut delays) = (Duration::from_millis(10), Vec::new());
    for seed in first..first + runs {
        let mut random = fastrand::Rng::with_seed(seed);
        let ranks = random.usize(2..=6);
        // A death "in init" may also come just after it, while the first segments are made.
        let (phase, span) = match seed % 3 {
            2 => ("init", init_time.mul_f64(1.3)),
            _ => ("work", Duration::from_millis(60)),
        };
        let (victim, delay) = (random.usize(..ranks), span.mul_f64(random.f64()));
        let death = Death { seed, kind: "mixed", ranks, victims: &[victim], phase, delay };
        let (output, slowest) = death.survive(site);
        if let Some(up) = times(&output, "up").get(&victim) {
            init_time = *up - times(&output, "began")[&victim];
        }
        delays.extend(slowest);
    }
    delays.sort();
    if let Some(worst) = delays.last() {
        let (count, median) = (delays.len(), delays[delays.len() / 2]);
        println!(
            "{count} of {runs} got through init; all knew after {median:.1?}, at worst {worst:.1?}"
        );
    }
}
in_layouts!(chaos);

fn chaos_in_blocking_calls(site: &Site) {
    let (first, runs) = (variable("CHAOS_SEED").unwrap_or(0), variable("CHAOS_RUNS").unwrap_or(6));
    for seed in first..first + runs {
        let mut random = fastrand::Rng::with_seed(seed);
        let ranks = random.usize(3..=6);
        let victim = random.usize(..ranks);
        let arguments = [seed, victim as u64, random.u64(1..30_000)].map(|it| it.to_string());
        let job = site.job(ranks, program("regroup")).args(arguments);
        let output = leaves_nothing(job.env("GASPI_RS_LINK_TIMEOUT", "600")).assert_success();
        assert_all(&output, "recovered", (0..ranks).filter(|rank| *rank != victim));
    }
}
in_layouts!(chaos_in_blocking_calls);

fn a_death_inside_each_kind_of_call(site: &Site) {
    let transfers = ["transfer", "list", "notify", "atomic", "passive"];
    let collectives =
        ["barrier", "allreduce", "allreduce_user", "commit", "segment_create", "segment_use"];
    for (index, kind) in transfers.into_iter().chain(collectives).enumerate() {
        let seed = variable("CHAOS_SEED").unwrap_or(0) + index as u64;
        let (victim, delay) = (seed as usize % 4, Duration::from_millis(20));
        Death { seed, kind, ranks: 4, victims: &[victim], phase: "work", delay }.survive(site);
    }
}
in_layouts!(a_death_inside_each_kind_of_call: node = Node, hosts = CondaHosts(2));

fn most_ranks_die_at_once(site: &Site) {
    let (seed, delay) = (variable("CHAOS_SEED").unwrap_or(0), Duration::from_millis(20));
    let victims = &[0, 2, 3, 4, 6];
    Death { seed, kind: "mixed", ranks: 8, victims, phase: "work", delay }.survive(site);
}
in_layouts!(most_ranks_die_at_once: node = Node, hosts = CondaHosts(4));

fn blocked_calls_end_however_a_rank_goes(site: &Site) {
    for (victim, how) in [(2, "kill"), (0, "exit"), (1, "proc_kill"), (3, "fork"), (2, "term")] {
        let job = site.job(4, program("blocked")).args([&victim.to_string(), how]);
        let output = job.env("GASPI_RS_LINK_TIMEOUT", "600").output();
        assert_all(&output, "finished", (0..4).filter(|rank| *rank != victim));
        output.assert_success();
    }
}
in_layouts!(blocked_calls_end_however_a_rank_goes);

fn a_kill_works_on_a_stopped_rank_and_from_a_handler(site: &Site) {
    for case in ["stopped", "handler"] {
        let job = site.job(4, program("kill")).arg(case).env("GASPI_RS_LINK_TIMEOUT", "600");
        let output = leaves_nothing(job).assert_success();
        assert_all(&output, "finished", [0]);
        assert_eq!(output.stderr.matches("status 255").count(), 3, "{output}");
    }
}
in_layouts!(a_kill_works_on_a_stopped_rank_and_from_a_handler);

fn a_handler_terminates_a_call_that_is_inside_the_allocator(site: &Site) {
    let program = Program::c("tests/programs/failures/handler_in_malloc.c").build();
    for case in ["refusal", "segment", "first_call", "term"] {
        // With one lock for all threads, the news of the term may not get out before the exit.
        let output = site.launcher(2).arg("--keep-going").arg(&program).arg(case).output();
        output.assert_stdout("terminated").assert_stdout("survived");
        if case == "segment" {
            output
                .assert_stderr("rank 0: a signal handler is ending this rank inside another call");
        }
    }
    let output = site.job(1, &program).arg("before_init").succeeds();
    output.assert_stdout("terminated").assert_stderr("called before gaspi_proc_init");
}
in_layouts!(
    a_handler_terminates_a_call_that_is_inside_the_allocator: node = Node,
    fabric = CondaFabric,
);

#[test]
fn a_handler_that_ends_its_rank_inside_a_receive_still_delivers() {
    let program = Program::c("tests/programs/failures/handler_in_receive.c").build();
    let Some(site) = Layout::Node.site() else { return };
    for (case, is_checking) in [("term", "0"), ("exit", "0"), ("term", "1"), ("exit", "1")] {
        let job = site.job(2, &program).arg(case).env("GASPI_RS_PROCESS_VM", "0");
        job.env("GASPI_RS_CHECK", is_checking).succeeds().assert_stdout("delivered");
    }
}

fn a_stopped_rank_holds_up_nobody_else_and_stays_healthy(site: &Site) {
    let seed = variable("CHAOS_SEED").unwrap_or(0);
    let stops = variable("CHAOS_RUNS").unwrap_or(10);
    // In the first run no timeout ends a wait for the stopped rank. In the second it is the first
    // rank of its host, and its last stop outlasts the link timeout.
    for (sleeper, last_stop, link_timeout) in [("1", "0", "600"), ("2", "2500", "2")] {
        let job = site.job(4, program("stopped")).env("GASPI_RS_LINK_TIMEOUT", link_timeout);
        let job = job.args([&seed.to_string(), sleeper, &stops.to_string(), last_stop]);
        let output = leaves_nothing(job.watchdog(Duration::from_secs(120 + stops)));
        assert_all(&output.assert_success(), "finished", 0..4);
    }
}
in_layouts!(a_stopped_rank_holds_up_nobody_else_and_stays_healthy);

fn a_stopped_holder_of_a_lock_delays_only_accumulates(site: &Site) {
    for (fate, finishers) in [("continue", &[0, 1, 2, 3][..]), ("kill", &[0, 2, 3])] {
        let job = site.job(4, program("holder")).arg(fate).env("GASPI_RS_LINK_TIMEOUT", "600");
        assert_all(&job.succeeds(), "finished", finishers.iter().copied());
    }
}
in_layouts!(
    a_stopped_holder_of_a_lock_delays_only_accumulates: debian = Hosts(2),
    conda = CondaHosts(2),
);

#[test]
fn a_rank_may_go_while_its_accumulate_is_held() {
    let Some(site) = Layout::CondaHosts(2).site() else { return };
    let job = |fate| site.job(4, program("holder")).arg(fate).env("GASPI_RS_LINK_TIMEOUT", "4");
    assert_all(&job("sender-ends").succeeds(), "finished", 0..4);
    assert_all(&job("sender-dies").succeeds(), "finished", [0, 1, 3]);
}

#[test]
fn nobody_waits_behind_a_member_that_saw_the_root_delete_the_group() {
    let Some(site) = Layout::CondaHosts(2).site() else { return };
    assert_all(&site.job(3, program("deleted")).succeeds(), "finished", 0..3);
}

fn both_sides_of_a_cut_link_carry_on(site: &Site) {
    let link_timeout = Duration::from_secs(4);
    // Ranks 4 and 5 are on the host that is cut off.
    let job =
        site.job(8, program("survive")).args(["1", "mixed", &0b11_0000.to_string(), "cut", "0"]);
    let mut running = job.env("GASPI_RS_LINK_TIMEOUT", link_timeout.as_secs().to_string()).spawn();
    running.wait_for_lines("working ", 8);
    site.hosts().cut(2);
    let cut = now();
    let output = running.wait();
    assert_all(&output, "recovered", 0..8);
    output.assert_stderr("host node2 does not answer");
    let slowest = times(&output, "learnt").into_values().max().unwrap() - cut;
    assert!(slowest <= allowance(link_timeout), "a rank took {slowest:?}\n{output}");
    println!("all knew after {slowest:.1?} of {link_timeout:?}");
}
in_layouts!(both_sides_of_a_cut_link_carry_on: debian = Hosts(4), conda = CondaHosts(4));

#[test]
fn a_short_outage_only_delays_the_work() {
    let Some(site) = Layout::CondaHosts(2).site() else { return };
    let job = site.job(4, program("stopped")).args(["1", "1", "1", "1000"]);
    let mut running = job.env("GASPI_RS_LINK_TIMEOUT", "60").spawn();
    running.wait_for_lines("working ", 4);
    site.hosts().cut(1);
    std::thread::sleep(Duration::from_millis(1200));
    site.hosts().mend(1);
    assert_all(&running.wait().assert_success(), "finished", 0..4);
}

fn the_example_solver_recovers_with_its_spare(site: &Site) {
    let solver = Program::c("examples/recovery.c").build();
    let right = "0 of 256 cells differ from the serial result";
    assert_eq!(site.job(5, &solver).succeeds().sorted_lines(), [right]);
    for (victim, step, checkpoint) in [("2", "450", 400), ("3", "200", 100), ("1", "7", 0)] {
        let output = site.job(5, &solver).args([victim, step]).succeeds();
        let replaced = format!("rank 4 replaces rank {victim} from step {checkpoint}");
        assert_eq!(output.sorted_lines(), [right, &replaced], "{output}");
    }
}
in_layouts!(the_example_solver_recovers_with_its_spare: node = Node, hosts = CondaHosts(2));
