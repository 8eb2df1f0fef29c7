//! Statistics and traces.

use std::collections::{BTreeSet, HashMap};
use std::fs;
use std::path::{Path, PathBuf};

use tinyjson::JsonValue as Value;

use crate::harness::{Prefix, Program, Run, Scratch, source};

/// What one rank of workload.c counts, apart from times.
const COUNTS: &str = "BytesWritten 320
BytesRead 9
NumberOfBarriers 1
NumberOfWaits 1
NumberOfWrites 3
NumberOfWriteNotifys 1
NumberOfReads 2
NumberOfReadNotifys 1
NumberOfSegmentCreate 1
NumberOfSegmentAlloc 1
NumberOfSegmentRegister 1
NumberOfSegmentDelete 1
NumberOfSegmentBind 1
NumberOfSegmentUse 1
";

fn workload() -> Program {
    Program::c("tests/programs/observing/workload.c").include("tests/programs/abi")
}

/// The number that follows `label`.
fn figure(text: &str, label: &str) -> f64 {
    let (_, rest) = text.split_once(label).unwrap_or_else(|| panic!("no {label:?} in {text}"));
    rest.split_whitespace().next().unwrap().parse().unwrap()
}

#[test]
fn counters_are_on_by_the_setting_or_by_the_librarys_name() {
    let archive = Prefix::current().lib().join("libGPI2-stats.a");
    for run in [
        Run::job(2, workload().build()).env("GASPI_RS_STATS", "1"),
        Run::job(2, workload().library(Some("GPI2-stats")).build()),
        Run::job(2, workload().library(None).flags([archive]).build()),
    ] {
        let output = run.arg("counters").succeeds();
        assert!(output.stdout.starts_with(COUNTS), "{output}");
        assert!(figure(&output.stdout, "TimeInWaitSome ") >= 30.0, "{output}");
    }
}

#[test]
fn counters_stay_at_zero_otherwise() {
    let output = Run::job(2, workload().build()).arg("counters").succeeds();
    assert_eq!(output.stdout.lines().filter(|line| line.ends_with(" 0")).count(), 18, "{output}");
    assert!(!output.stderr.contains("stats:"), "{output}");
}

#[test]
fn each_rank_prints_one_summary_with_or_without_term() {
    for mode in ["term", "exit", "fork"] {
        let output =
            Run::job(3, workload().build()).arg(mode).env("GASPI_RS_STATS", "1").succeeds();
        for rank in 0..3 {
            let start = format!("gaspi-rs: rank {rank}: stats: ");
            let lines: Vec<_> =
                output.stderr.lines().filter_map(|it| it.strip_prefix(&start)).collect();
            assert_eq!(lines.len(), 18 + 2, "{output}");
            // The program's exit handler has a barrier too.
            let barriers = if mode == "exit" { "Barriers 2" } else { "Barriers 1" };
            assert_eq!(lines[..14].join("\n") + "\n", COUNTS.replace("Barriers 1", barriers));
            let next = (rank + 1) % 3;
            assert_eq!(lines[18], format!("bytes with rank {next}: 1320 written, 9 read, 0 sent"));
            let waited = figure(lines[19], "waited ");
            assert!((30.0..=figure(lines[19], " of ")).contains(&waited), "{output}");
        }
    }
}

struct Trace {
    scratch: Scratch,
}

impl Trace {
    fn new() -> Self {
        Self { scratch: Scratch::new() }
    }

    fn folder(&self) -> PathBuf {
        self.scratch.join("not yet/there")
    }

    fn job(&self, ranks: usize, mode: &str) -> Run {
        Run::job(ranks, workload().build()).arg(mode).env("GASPI_RS_TRACE", self.folder())
    }

    fn events(&self, rank: usize) -> Vec<Value> {
        parse(&self.folder().join(format!("rank-{rank}.json")))
    }
}

fn parse(file: &Path) -> Vec<Value> {
    json(&fs::read_to_string(file).unwrap()).try_into().unwrap()
}

fn json(text: &str) -> Value {
    text.parse().unwrap()
}

fn text(value: &Value) -> &str {
    value.get::<String>().unwrap()
}

fn number(value: &Value) -> f64 {
    *value.get().unwrap()
}

fn named<'a>(events: &'a [Value], name: &str) -> Vec<&'a Value> {
    events.iter().filter(|event| text(&event["name"]) == name).collect()
}

fn span(event: &Value) -> (f64, f64) {
    let start = number(&event["ts"]);
    (start, start + number(&event["dur"]))
}

#[test]
fn a_trace_has_each_call_on_the_track_of_its_rank_and_thread() {
    let trace = Trace::new();
    trace.job(2, "term").succeeds();
    for rank in 0..2 {
        let events = trace.events(rank);
        let process = named(&events, "process_name")[0];
        assert!(text(&process["args"]["name"]).starts_with(&format!("rank {rank} on ")));
        assert!(events.iter().all(|event| event["pid"] == process["pid"]));

        let [main, second] = named(&events, "thread_name")[..] else { panic!("{events:?}") };
        let calls = |name, thread: &Value| -> Vec<Value> {
            let own = named(&events, name).into_iter().filter(|it| it["tid"] == thread["tid"]);
            own.map(|event| event["args"].clone()).collect()
        };
        let peer = 1 - rank;
        let write = json(&format!(r#"{{"rank": {peer}, "bytes": 100, "queue": 1}}"#));
        assert_eq!(calls("gaspi_write", second), vec![write; 3]);
        let refused = json(&format!(
            r#"{{"rank": {peer}, "bytes": 8, "queue": 99, "result": "invalid queue"}}"#
        ));
        assert_eq!(calls("gaspi_write", main), [refused]);
        let list = json(&format!(r#"{{"rank": {peer}, "bytes": 1000, "queue": 0}}"#));
        assert_eq!(calls("gaspi_write_list", main), [list]);
        let found = json(r#"{"segment": 0, "notification": 7}"#);
        let timed_out = json(r#"{"segment": 0, "begin": 100, "result": "timeout"}"#);
        assert_eq!(calls("gaspi_notify_waitsome", main), [found, timed_out]);
        assert!(number(&named(&events, "gaspi_notify_waitsome")[1]["dur"]) >= 30_000.0);
    }
}

#[test]
fn the_manuals_command_merges_the_ranks_onto_one_clock() {
    let trace = Trace::new();
    trace.job(3, "term").succeeds();
    let manual = fs::read_to_string(source("docs/observing.md")).unwrap();
    let command = manual.lines().find(|line| line.starts_with("sed ")).unwrap();
    std::os::unix::fs::symlink(trace.folder(), trace.scratch.join("trace")).unwrap();
    Run::new("sh").args(["-c", command]).dir(trace.scratch.path()).succeeds();

    let events = parse(&trace.scratch.join("job.json"));
    assert_eq!(events.len(), (0..3).map(|rank| trace.events(rank).len()).sum::<usize>());
    let tracks = named(&events, "thread_name").into_iter().map(|it| number(&it["tid"]) as u32);
    assert_eq!(tracks.collect::<BTreeSet<_>>().len(), 6);
    // Nobody leaves a barrier before all have entered it. The clocks agree to well under 100 us.
    let barriers: Vec<_> = named(&events, "gaspi_barrier").into_iter().map(span).collect();
    assert_eq!(barriers.len(), 3);
    for (_, end) in &barriers {
        assert!(barriers.iter().all(|(start, _)| *start < end + 100.0), "{barriers:?}");
    }
}

#[test]
fn a_trace_is_whole_after_exit_fork_or_a_second_init() {
    for (mode, barriers) in [("exit", 2), ("fork", 1), ("again", 2)] {
        let trace = Trace::new();
        trace.job(2, mode).succeeds();
        assert_eq!(named(&trace.events(1), "gaspi_barrier").len(), barriers, "{mode}");
    }
}

#[test]
fn a_killed_rank_leaves_a_valid_trace() {
    let trace = Trace::new();
    trace.job(1, "kill").fails();
    assert!(named(&trace.events(0), "gaspi_write").len() > 3000 - 1024);
}

#[test]
fn a_long_trace_loses_nothing_and_needs_no_more_memory() {
    let trace = Trace::new();
    trace.job(1, "flood").succeeds();
    assert_eq!(named(&trace.events(0), "gaspi_write").len(), 100_004);
}

#[test]
fn a_polling_loop_is_a_few_slices() {
    let trace = Trace::new();
    trace.job(1, "poll").succeeds();
    let events = trace.events(0);
    let polls =
        ["polling", "gaspi_notify_reset", "gaspi_notify_waitsome"].map(|it| named(&events, it));
    let calls = polls.iter().flatten().map(|event| {
        event["args"].get::<HashMap<_, _>>().unwrap().get("calls").map_or(1.0, number)
    });
    assert_eq!(calls.sum::<f64>(), 40_002.0);
    assert!(events.len() < 4000, "{} events", events.len());
}

#[test]
fn a_trace_that_cannot_grow_ends_and_the_job_goes_on() {
    let trace = Trace::new();
    let output = trace.job(1, "limit").succeeds();
    assert_eq!(output.stderr.matches("rank-0.json ends here: it would exceed ulimit").count(), 1);
    assert!(named(&trace.events(0), "gaspi_write").len() > 900);
}

#[test]
fn a_folder_that_cannot_be_made_fails_init() {
    let trace = Trace::new();
    trace.scratch.write("not yet", "a file");
    let output = Run::new(workload().build()).env("GASPI_RS_TRACE", trace.folder()).fails();
    output.assert_stderr("GASPI_RS_TRACE: writing").assert_stderr("(GASPI_ERR_ENV)");
    assert_eq!(output.status.code(), Some(3));
}
