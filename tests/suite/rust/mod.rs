//! The Rust API. The ranks are this test binary, which runs itself under `gaspi_run`.

mod dependency;
mod everyday;
mod failures;
mod groups;
mod locks;
mod segments;
mod testing;
mod windows;

use std::env;

use gaspi_rs::{ErrorKind, Job, Rank, Result, Timeout};

use crate::harness::{Output, Run, Scratch, Site};
use crate::in_layouts;
use crate::mistakes::findings;
use crate::observing::{arrows, parse, row, text};

const BLOCK: Timeout = Timeout::BLOCK;
const SCENARIO: &str = "RUST_API_SCENARIO";

type Part = fn(&Job) -> Result<()>;

/// The parts of the scenario `everything`, which work on any number of ranks.
const EVERYTHING: &[Part] = &[
    segments::transfers,
    segments::atomics_and_accumulates,
    segments::messages,
    segments::refusals,
    segments::dropped_and_forgotten,
    everyday::slices,
    everyday::strides,
    everyday::collectives,
    groups::collectives,
    groups::timeouts,
    groups::unfinished_creation,
    groups::panicking_reduction,
    groups::disagreements,
    groups::creation_in_threads,
    windows::fences,
    windows::atomics,
    windows::modes,
    locks::exclusion,
    locks::timeouts,
    locks::writer_among_readers,
    locks::poison,
];

#[test]
#[ignore = "a rank of the other tests' jobs"]
fn rank() -> Result<()> {
    let Ok(scenario) = env::var(SCENARIO) else { return Ok(()) };
    let job = Job::init(BLOCK)?;
    match scenario.as_str() {
        "everything" => EVERYTHING.iter().try_for_each(|part| part(&job))?,
        "large" => windows::large(&job).and_then(|()| segments::dropped_queue(&job))?,
        "stop" => failures::stopped_target(&job)?,
        "abort" => everyday::abort(&job)?,
        "pollers" => failures::dead_pollers(&job)?,
        "deaths" => failures::deaths(&job)?,
        "departure" => failures::departure(&job)?,
        "deadlock" => locks::deadlock(&job)?,
        "idle" => locks::waiting_sleeps(&job)?,
        "lifecycle" => failures::lifecycle(job)?,
        other => panic!("there is no scenario {other}"),
    }
    println!("scenario finished");
    Ok(())
}

fn job(site: &Site, ranks: usize, scenario: &str) -> Run {
    let job = site.job(ranks, env::current_exe().unwrap());
    job.args(["--exact", "rust::rank", "--ignored", "--nocapture"]).env(SCENARIO, scenario)
}

fn run(site: &Site, ranks: usize, scenario: &str) -> Output {
    job(site, ranks, scenario).succeeds()
}

#[track_caller]
fn assert_finished(output: &Output, ranks: usize) {
    assert_eq!(output.stdout.matches("scenario finished").count(), ranks, "{output}");
}

fn everything_is_observed(site: &Site) {
    let scratch = Scratch::new();
    let job = job(site, 2, "everything").env("GASPI_RS_STATS", "1").env("GASPI_RS_CHECK", "1");
    let output = job.env("GASPI_RS_TRACE", scratch.path()).succeeds();
    assert_eq!(findings(&output), [""; 0]);
    for name in [
        "Queue::write",
        "Segment::fetch_add",
        "Job::send",
        "Group::allreduce",
        "Window::put",
        "Window::lock",
    ] {
        assert_ne!(row(&output, name)[0], "-");
    }
    let events = parse(&scratch.join("job.json"));
    let mut ends = arrows(&events).into_iter().map(|ends| ends.map(|slice| text(&slice["name"])));
    assert!(ends.any(|ends| ends == ["Queue::write_notify", "Segment::wait_notification"]));
}
in_layouts!(everything_is_observed: node = Node, fabric = CondaFabric);

fn everything(site: &Site) {
    for ranks in [1, 2, 3, 5, 8] {
        assert_finished(&run(site, ranks, "everything"), ranks);
    }
}
in_layouts!(everything);

fn large_transfers(site: &Site) {
    assert_finished(&run(site, 3, "large"), 3);
}
in_layouts!(large_transfers);

fn holders_that_go(site: &Site) {
    assert_finished(&run(site, 5, "deaths"), 2);
    assert_finished(&run(site, 2, "departure"), 2);
}
in_layouts!(holders_that_go);

fn dead_waiters_do_not_look_like_holders(site: &Site) {
    assert_finished(&run(site, 8, "pollers"), 3);
}
in_layouts!(dead_waiters_do_not_look_like_holders: node = Node, hosts = CondaHosts(2));

fn a_fence_times_out_beside_a_stuck_get(site: &Site) {
    assert_finished(&run(site, 2, "stop"), 2);
}
in_layouts!(a_fence_times_out_beside_a_stuck_get: hosts = Hosts(2));

fn waiting_for_a_lock_sleeps(site: &Site) {
    assert_finished(&run(site, 4, "idle"), 4);
}
in_layouts!(waiting_for_a_lock_sleeps: node = Node, hosts = Hosts(2));

fn a_deadlock_names_the_holders(site: &Site) {
    let mut job = job(site, 2, "deadlock").spawn();
    job.wait_until("the locks", |job| (job.stdout().matches("locked").count() == 2).then_some(()));
    job.wait_until("both waits in the table", |job| {
        let table = Run::tool("gaspi_info").arg("--job").arg(job.pid().to_string()).output().stdout;
        let line = |rank| format!("lock of rank {rank}'s part of a window: rank {rank} holds it");
        (table.contains(&line(0)) && table.contains(&line(1))).then_some(())
    });
}
in_layouts!(a_deadlock_names_the_holders: node = Node);

fn abort(site: &Site) {
    let output = job(site, 3, "abort").fails();
    assert_eq!(output.assert_stdout("last words").status.code(), Some(42), "{output}");
}
in_layouts!(abort: node = Node);

fn lifecycle(site: &Site) {
    assert_finished(&run(site, 2, "lifecycle"), 2);
}
in_layouts!(lifecycle: node = Node);

/// The ranks after and before this one, in a ring.
fn neighbours(job: &Job) -> (Rank, Rank) {
    ((job.rank() + 1) % job.size(), (job.rank() + job.size() - 1) % job.size())
}

#[track_caller]
fn refused<T>(outcome: Result<T>, kind: ErrorKind, text: &str) {
    let error = outcome.map(drop).expect_err("the call should fail");
    assert!(error.kind() == kind && error.to_string().contains(text), "{error:?}");
}

/// Repeats a call until it no longer times out.
fn polled<T>(mut call: impl FnMut(Timeout) -> Result<T>) -> Result<T> {
    loop {
        match call(Timeout::TEST) {
            Err(error) if error.is_timeout() => std::thread::yield_now(),
            outcome => return outcome,
        }
    }
}
