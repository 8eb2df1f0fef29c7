//! Jobs that cannot go on. Each finding takes 10 s, so a test starts all of its jobs at once.

use std::path::PathBuf;

use rustix::process::Signal;

use super::{assert_nothing_left, rows, table};
use crate::harness::run::signal;
use crate::harness::{Layout, Program, Run, Running, Scratch, Site, eventually};

fn program() -> PathBuf {
    Program::c("tests/programs/launch/stuck.c").flags(["-pthread"]).build()
}

/// Waits for a table under `headline`, and gives all of stderr.
fn await_report(job: &mut Running, headline: &str) -> String {
    job.wait_until(headline, |job| {
        Some(job.stderr()).filter(|text| text.contains(headline) && text.contains("RANK"))
    })
}

/// Checks that the job has gone on and reported only once, and that ending it loses no line.
fn interrupt(mut job: Running) {
    signal(job.pid(), Signal::TERM);
    let output = job.wait();
    output.assert_stderr("ending the job on signal 15");
    assert_eq!(output.stderr.matches("RANK").count(), 1, "{output}");
    assert_eq!(output.stdout.matches("exchanging\n").count(), 4, "{output}");
}

fn mistakes_are_reported_unasked(site: &Site) {
    let start = |mistake| site.job(4, program()).arg(mistake).spawn();
    let [mut crash, mut wrong_id, mut full_queue, mut collective] =
        ["crash", "wrong-id", "full-queue", "collective"].map(start);

    let output = crash.wait();
    output.assert_stderr("rank 1 failed, and every other rank has been blocked for 10 s; ending");
    assert!(rows(&output.stderr, "0,2-3").ends_with("segment 3: notification 5"), "{output}");
    assert!(rows(&output.stderr, "1").contains("SIGSEGV"), "{output}");
    assert_eq!(output.stdout.matches("exchanging\n").count(), 4, "{output}");
    assert_eq!(output.status.code(), Some(1));
    assert_nothing_left(&crash);

    let text = await_report(&mut wrong_id, "probable deadlock");
    assert!(rows(&text, "2").ends_with("notification 5; notification 7 is set"), "{text}");
    let text = await_report(&mut full_queue, "probable deadlock");
    assert!(rows(&text, "1").ends_with("queue 2 is full and has refused a post"), "{text}");
    let text = await_report(&mut collective, "probable deadlock");
    assert!(rows(&text, "1").contains("allreduce on group 0"), "{text}");
    assert!(text.contains("rank 1 is in allreduce"), "{text}");
    [wrong_id, full_queue, collective].into_iter().for_each(interrupt);
}
crate::in_layouts!(mistakes_are_reported_unasked: node = Node, hosts = Hosts(2));

#[test]
fn a_job_that_may_recover_goes_on() {
    let Some(site) = Layout::Node.site() else { return };
    let cases = [
        (&["--keep-going"][..], "crash", "the job goes on (--keep-going)"),
        (&[], "crash-pinged", "since the program checks for failures"),
        (&[], "crash-asked", "since the program checks for failures"),
        (&[], "crash-timed", "a call has been blocked for 15 s"),
        (&[], "crash-sleeping", "a call has been blocked for 15 s"),
        (&["--keep-going"], "crash-joining", "the job goes on (--keep-going)"),
        (&[], "crash-busy", "a call has been blocked for 15 s"),
    ];
    let mut slow = site.job(4, program()).arg("slow").spawn();
    let mut jobs = cases.map(|(options, mistake, headline)| {
        (site.launcher(4).args(options).arg(program()).arg(mistake).spawn(), headline)
    });
    jobs.iter_mut().for_each(|(job, headline)| drop(await_report(job, headline)));
    jobs.into_iter().for_each(|(job, _)| interrupt(job));

    slow.wait_for_lines("exchanging", 4);
    let table = table(&site, &slow);
    assert!(rows(&table, "1").ends_with("not blocked in a GASPI call"), "{table}");
    assert_eq!(slow.stderr(), "");
}

#[test]
fn traces_and_statistics_are_written_before_the_job_is_ended() {
    let (Some(site), folder) = (Layout::Node.site(), Scratch::new()) else { return };
    let job = Run::job(2, program()).arg("slow").env("GASPI_RS_STATS", "1");
    let mut job = job.env("GASPI_RS_TRACE", folder.path()).spawn();
    job.wait_for_lines("exchanging", 2);
    eventually("rank 0 to wait", || rows(&table(&site, &job), 0).find("notify_waitsome"));
    signal(job.pid(), Signal::TERM);
    job.wait().assert_stderr("statistics of ranks 0-1\n");
    let trace = std::fs::read_to_string(folder.join("job.json")).unwrap();
    assert_eq!(trace.matches("barrier").count(), 2, "{trace}");
    assert!(
        trace.contains("notify_waitsome"),
        "the call that was still waiting is missing\n{trace}"
    );
}

#[test]
fn info_finds_a_job_by_any_rank_and_lists_it() {
    let mut job = Run::job(3, program()).arg("slow").spawn();
    let pid = job.wait_for_lines("ready 2 ", 1).remove(0);
    let info = |words: &[&str]| Run::tool("gaspi_info").arg("--job").args(words).succeeds().stdout;
    eventually("ranks 0 and 2 to wait", || rows(&info(&[&pid]), "0,2").find("notify_waitsome"));
    assert!(rows(&info(&[&pid, "--each"]), "2").contains(&pid));
    let listed = rows(&info(&[]), job.pid());
    assert_eq!(listed.split_whitespace().skip(1).take(2).collect::<Vec<_>>(), ["3", "0-2"]);
}
