//! Statistics and traces.

use std::collections::{BTreeSet, HashMap};
use std::fs;
use std::path::{Path, PathBuf};

use tinyjson::JsonValue as Value;

use crate::harness::{Output, Prefix, Program, Run, Scratch, Site};
use crate::in_layouts;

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

/// The cells of the report's one row that starts with `name`.
pub fn row<'a>(output: &'a Output, name: &str) -> Vec<&'a str> {
    let start = format!("  {name}  ");
    let rows: Vec<_> = output.stderr.lines().filter_map(|it| it.strip_prefix(&start)).collect();
    assert_eq!(rows.len(), 1, "{name}\n{output}");
    rows[0].split("  ").map(str::trim).filter(|cell| !cell.is_empty()).collect()
}

fn a_job_has_one_report(site: &Site) {
    // The program's exit handler has a barrier too, and so has its second init.
    for (mode, barriers) in [("term", "4"), ("exit", "8"), ("fork", "4"), ("again", "8")] {
        let output =
            site.job(4, workload().build()).arg(mode).env("GASPI_RS_STATS", "1").succeeds();
        output.assert_stderr("gaspi_run: statistics of ranks 0-3\n");
        assert!(!output.stderr.contains("stats:") && !output.stderr.contains("gaspi_allreduce"));
        assert_eq!(row(&output, "gaspi_barrier")[..3], [barriers, "-", "-"]);
        assert_eq!(row(&output, "gaspi_write")[..3], ["16", "4", "1.2 KiB"]);
        let waits = row(&output, "gaspi_notify_waitsome");
        let times: Vec<f64> = waits[3..6].iter().map(|cell| cell.parse().unwrap()).collect();
        assert!(times.is_sorted() && times[0] >= 30.0, "{output}");
        assert_eq!(row(&output, "128 B")[0], "12");
        assert_eq!(row(&output, "1 KiB")[0], "4");
    }
}
in_layouts!(a_job_has_one_report: node = Node, hosts = Hosts(2));

#[test]
fn bytes_are_counted_by_path() {
    use crate::harness::Layout::{CondaFabric, Hosts, Node};
    for (layout, paths) in [
        (Node, "shared memory 5.2 KiB, user memory 32 B"),
        (CondaFabric, "network 5.2 KiB"),
        (Hosts(2), "shared memory 2.6 KiB, user memory 16 B, network 2.6 KiB"),
    ] {
        let Some(site) = layout.site() else { continue };
        let job = site.job(4, workload().build()).arg("bound").env("GASPI_RS_STATS", "1");
        job.succeeds().assert_stderr(&format!("bytes by path: {paths}\n"));
    }
}

#[test]
fn a_rank_prints_for_itself_on_request_or_without_our_launcher() {
    let alone = Run::new(workload().build()).arg("term").env("GASPI_RS_STATS", "1").succeeds();
    assert_eq!(alone.stderr.matches("gaspi-rs: rank 0: stats: gaspi_write_list ").count(), 1);

    let asked = Run::job(2, workload().build()).arg("print").env("GASPI_RS_STATS", "1").succeeds();
    for line in COUNTS.lines() {
        asked.assert_stderr(&format!("gaspi-rs: rank 1: stats: {line}\n"));
    }
    assert_eq!(row(&asked, "gaspi_write_list")[0], "2");
}

#[test]
fn a_rank_that_is_killed_is_left_out_of_the_report() {
    let output = Run::job(3, workload().build()).arg("lose").env("GASPI_RS_STATS", "1").fails();
    output.assert_stderr("statistics of ranks 0, 2 (none came from rank 1)");
}

#[test]
fn calls_that_still_wait_at_the_end_are_shown() {
    let trace = Trace::new();
    let output = trace.job(2, "blocked").env("GASPI_RS_STATS", "1").succeeds();
    output.assert_stderr("still waiting in gaspi_notify_waitsome: rank 0 for ");
    let events = trace.events(1);
    let last = named(&events, "gaspi_notify_waitsome").pop().unwrap();
    assert_eq!(last["args"], json(r#"{"result": "still waiting"}"#));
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

pub fn parse(file: &Path) -> Vec<Value> {
    json(&fs::read_to_string(file).unwrap()).try_into().unwrap()
}

fn json(text: &str) -> Value {
    text.parse().unwrap()
}

pub fn text(value: &Value) -> &str {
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
fn the_launcher_merges_the_ranks_onto_one_clock() {
    let trace = Trace::new();
    let (output, merged) = (trace.job(3, "term").succeeds(), trace.folder().join("job.json"));
    output.assert_stderr(&format!("the job's trace is {}", merged.display()));
    let events = parse(&merged);
    fs::remove_file(&merged).unwrap();
    Run::tool("gaspi_info").arg("--merge-trace").arg(trace.folder()).succeeds();
    assert_eq!(parse(&merged), events);

    // Each rank has one arrow, with its two ends.
    assert_eq!(events.len(), (0..3).map(|rank| trace.events(rank).len() + 2).sum::<usize>());
    let tracks = named(&events, "thread_name").into_iter().map(|it| number(&it["tid"]) as u32);
    assert_eq!(tracks.collect::<BTreeSet<_>>().len(), 6);
    // Nobody leaves a barrier before all have entered it. The clocks agree to well under 100 us.
    let barriers: Vec<_> = named(&events, "gaspi_barrier").into_iter().map(span).collect();
    assert_eq!(barriers.len(), 3);
    for (_, end) in &barriers {
        assert!(barriers.iter().all(|(start, _)| *start < end + 100.0), "{barriers:?}");
    }
}

/// For each arrow, the slices at its two ends.
pub fn arrows(events: &[Value]) -> Vec<[&Value; 2]> {
    let of_phase = |phase| events.iter().filter(move |event| text(&event["ph"]) == phase);
    let slice_at = |end: &Value| {
        let encloses = |slice: &&Value| {
            let (start, stop) = span(slice);
            slice["tid"] == end["tid"] && (start..=stop + 0.002).contains(&number(&end["ts"]))
        };
        of_phase("X").find(encloses).unwrap_or_else(|| panic!("no slice at {end:?}"))
    };
    let head = |tail: &Value| of_phase("f").find(|head| head["id"] == tail["id"]).unwrap();
    of_phase("s").map(|tail| [slice_at(tail), slice_at(head(tail))]).collect()
}

fn an_arrow_leads_from_each_notification_to_its_wait(site: &Site) {
    let (trace, heat) = (Trace::new(), Program::c("examples/heat.c").build());
    site.job(4, heat).args(["16", "10", "30"]).env("GASPI_RS_TRACE", trace.folder()).succeeds();
    let events = parse(&trace.folder().join("job.json"));
    let arrows = arrows(&events);
    assert_eq!(arrows.len(), 6 * 30);
    let waits = arrows.iter().map(|[_, to]| (number(&to["tid"]) as u32, span(to).0.to_bits()));
    assert_eq!(waits.collect::<BTreeSet<_>>().len(), arrows.len());
    for [from, to] in arrows {
        assert_eq!(text(&from["name"]), "gaspi_write_notify");
        assert_eq!(text(&to["name"]), "gaspi_notify_waitsome");
        assert_eq!(from["args"]["notification"], to["args"]["notification"]);
        assert_eq!(number(&to["pid"]), (number(&from["args"]["rank"]) + 1.0) * 10_000.0);
        assert!(span(from).0 < span(to).1 + 100.0, "{from:?} is after {to:?}");
    }
}
in_layouts!(an_arrow_leads_from_each_notification_to_its_wait);

#[test]
fn merging_needs_a_trace() {
    let scratch = Scratch::new();
    let output = Run::tool("gaspi_info").arg("--merge-trace").arg(scratch.path()).fails();
    output.assert_stderr("holds no rank's trace");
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
