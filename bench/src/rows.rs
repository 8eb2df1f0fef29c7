//! What is measured, and the targets.

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;

/// "Level" allows for 10% of noise.
const LEVEL: f64 = 1.0 / 1.1;

/// How a job is laid out. All have two ranks with a core each, except `Crowded`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Setting {
    Node,
    /// One node, with the program's own memory as the segment or window.
    UserMemory,
    /// Eight ranks on two cores.
    Crowded,
    /// TCP on loopback.
    Tcp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Work {
    /// A timing loop of `programs/`, and its size argument.
    Kernel(Setting, &'static str, usize),
    /// From starting the launcher to its exit, with this many ranks.
    EmptyJob(usize),
}

/// What a row is held against, apart from the peers.
#[derive(Clone, Copy, Debug)]
pub enum Reference {
    /// The same work with no library, and how many times its time is allowed.
    Floor(Option<f64>),
    /// Other work on gaspi-rs: its name in the table, the kernel, its size, and the times allowed.
    Kernel(&'static str, &'static str, usize, Option<f64>),
    /// The row runs from Julia, and may take this many seconds more than from C.
    C(f64),
}

#[derive(Clone, Debug)]
pub struct Row {
    pub id: String,
    pub title: String,
    pub work: Work,
    pub has_peers: bool,
    /// How many times as fast as the best peer gaspi-rs should be.
    pub target: Option<f64>,
    pub reference: Option<Reference>,
}

impl Row {
    pub fn new(id: impl Into<String>, title: impl Into<String>, work: Work) -> Self {
        let (id, title) = (id.into(), title.into());
        Self { id, title, work, has_peers: true, target: None, reference: None }
    }

    fn target(self, times_as_fast: f64) -> Self {
        Self { target: Some(times_as_fast), ..self }
    }

    pub fn floor(self, limit: Option<f64>) -> Self {
        Self { reference: Some(Reference::Floor(limit)), ..self }
    }

    fn only_against(self, reference: Reference) -> Self {
        Self { has_peers: false, reference: Some(reference), ..self }
    }
}

/// The rows of one table.
pub struct Section {
    pub title: &'static str,
    pub rows: Vec<Row>,
}

/// Rows of one setting stand together, since a change of setting starts every job anew.
pub fn sections() -> Vec<Section> {
    let section = |title, rows| Section { title, rows };
    vec![
        section("One node", one_node()),
        section("Extensions", extensions()),
        section("Programs", programs()),
        section("User memory", user_memory()),
        section("Crowded cores and start-up", launches()),
        section("TCP on loopback", tcp()),
    ]
}

const TWO_THREADS: &str = "8 B write, 2 threads on their own queues";
const POLLING: &str = "8 B with notification, polled with `gaspi_notify_reset`";
const BUSY_WRITE: &str = "8 B write, 256 per wait, to a target that computes";
const BUSY_READ: &str = "8 B read with wait, from a target that computes";

fn one_thread(limit: f64) -> Reference {
    Reference::Kernel("1 thread", "threads", 1, Some(limit))
}

fn waiting_target(kernel: &'static str, size: usize, limit: Option<f64>) -> Reference {
    Reference::Kernel("a waiting target", kernel, size, limit)
}

#[rustfmt::skip]
fn one_node() -> Vec<Row> {
    let row = |id, title, kernel, size| Row::new(id, title, Work::Kernel(Setting::Node, kernel, size));
    vec![
        row("write-8", "8 B write, 256 per wait", "write", 8).target(3.0).floor(None),
        row("read-8", "8 B read with wait", "read", 8).target(3.0).floor(None),
        row("fetch-add", "fetch-add", "fetch_add", 8).target(4.0).floor(None),
        row("notify-8", "8 B with notification, one way", "notify", 8).target(1.3).floor(Some(1.3)),
        row("notify-4k", "4 KiB with notification, one way", "notify", 4 * KIB).target(1.1).floor(None),
        row("poll-8", POLLING, "poll", 8).only_against(waiting_target("notify", 8, Some(1.0 / LEVEL))),
        row("barrier", "barrier", "barrier", 0).target(2.0).floor(Some(1.5)),
        row("allreduce-1", "allreduce of 1 double", "allreduce", 8).target(2.0),
        row("allreduce-255", "allreduce of 255 doubles", "allreduce", 255 * 8).target(1.5),
        row("write-1m", "1 MiB write", "write", MIB).target(1.5).floor(None),
        row("busy-write-1m", "1 MiB write to a target that computes", "busy_write", MIB)
            .only_against(waiting_target("write", MIB, None)),
        row("write-64m", "64 MiB write", "write", 64 * MIB).target(1.4).floor(None),
        row("threads", TWO_THREADS, "threads", 2).only_against(one_thread(0.55)),
        row("waitsome", "notify, waitsome over 65,536 ids, reset", "waitsome", 65536)
            .only_against(Reference::Kernel("1 id", "waitsome", 1, Some(2.0))),
        row("list", "list of 255 writes of 16 B, with wait", "list", 0).target(1.0),
    ]
}

#[rustfmt::skip]
fn extensions() -> Vec<Row> {
    const SIZES: [(&str, usize); 3] = [("8", 8), ("64k", 64 * KIB), ("16m", 16 * MIB)];
    // The last part has a target for each size that is measured.
    let calls: &[(_, _, _, &[f64])] = &[
        ("accumulate", "accumulate", "accumulate", &[1.0, 1.0, 1.0]),
        ("broadcast", "broadcast", "broadcast", &[1.1, 1.1, 1.0]),
        ("allgather", "allgather", "allgather", &[1.1, 1.1, 1.0]),
        ("alltoall", "all-to-all", "alltoall", &[1.1, 1.1, 1.0]),
        ("allreduce", "unbounded allreduce", "unbounded_allreduce", &[1.0, 1.0, 1.0]),
        ("reduce", "reduce", "reduce", &[1.0, 1.0]),
        ("scan", "scan and barrier", "scan", &[1.0, 1.0]),
        ("allgatherv", "allgatherv of uneven blocks", "allgatherv", &[1.0, 1.0]),
        ("alltoallv", "alltoallv of uneven blocks", "alltoallv", &[1.2, 1.2]),
        ("tagged", "tagged message, one way", "tagged", &[1.1, 1.0, 1.0]),
        ("put", "put from any memory", "plain_put", &[1.0, 1.0]),
        ("get", "get into any memory, with wait", "plain_get", &[1.0, 1.0]),
    ];
    let mut rows = Vec::new();
    for &(id, title, kernel, targets) in calls {
        for ((suffix, size), target) in SIZES.into_iter().zip(targets) {
            let title = format!("{title}, {}", crate::units::bytes(size));
            let work = Work::Kernel(Setting::Node, kernel, size);
            rows.push(Row::new(format!("rs-{id}-{suffix}"), title, work).target(*target));
        }
    }
    let face = |id, title, block| Row::new(id, title, Work::Kernel(Setting::Node, "face", block)).target(1.2);
    rows.push(face("rs-face-8", "strided face of 64³ doubles, in blocks of 8 B", 8));
    rows.push(face("rs-face-512", "strided face of 64³ doubles, in blocks of 512 B", 512));
    rows
}

#[rustfmt::skip]
fn programs() -> Vec<Row> {
    let row = |id, title, kernel, size| Row::new(id, title, Work::Kernel(Setting::Node, kernel, size));
    let from_c = Reference::C(10e-9);
    vec![
        row("app-halo", "halo-exchange solver, one step", "halo", 0).target(1.2),
        row("app-transpose", "pipelined transpose", "transpose", 0).target(1.2),
        row("julia-write", "from Julia: 8 B write", "write", 8).only_against(from_c),
        row("julia-read", "from Julia: 8 B read with wait", "read", 8).only_against(from_c),
        row("julia-fetch-add", "from Julia: fetch-add", "fetch_add", 8).only_against(from_c),
    ]
}

#[rustfmt::skip]
fn user_memory() -> Vec<Row> {
    let row = |id, title, kernel, size| Row::new(id, title, Work::Kernel(Setting::UserMemory, kernel, size));
    vec![
        row("user-notify-8", "8 B with notification, one way", "notify", 8).target(1.0),
        row("user-notify-4k", "4 KiB with notification, one way", "notify", 4 * KIB).target(1.0),
        row("user-poll-8", POLLING, "poll", 8).only_against(waiting_target("notify", 8, Some(1.0 / LEVEL))),
        row("user-write-8", "8 B write, 256 per wait", "write", 8).target(2.0),
        row("user-busy-write-8", BUSY_WRITE, "busy_write", 8).only_against(waiting_target("write", 8, None)),
        row("user-read-8", "8 B read with wait", "read", 8).target(1.0),
        row("user-busy-read-8", BUSY_READ, "busy_read", 8).only_against(waiting_target("read", 8, None)),
        row("user-fetch-add", "fetch-add", "fetch_add", 8).target(1.0),
        row("user-write-1m", "1 MiB write", "write", MIB).target(1.0),
        row("user-halo", "halo-exchange solver, one step", "halo", 0).target(1.0),
        row("user-transpose", "pipelined transpose", "transpose", 0).target(1.0),
    ]
}

fn launches() -> Vec<Row> {
    let crowded = Work::Kernel(Setting::Crowded, "barrier", 0);
    vec![
        Row::new("crowded-barrier", "barrier, 8 ranks on 2 cores", crowded).target(1.5),
        Row::new("job-2", "whole empty job, 2 ranks", Work::EmptyJob(2)).target(10.0),
        Row::new("job-64", "whole empty job, 64 ranks", Work::EmptyJob(64)).target(10.0),
    ]
}

#[rustfmt::skip]
fn tcp() -> Vec<Row> {
    let row = |id, title, kernel, size| Row::new(id, title, Work::Kernel(Setting::Tcp, kernel, size));
    vec![
        row("tcp-notify-8", "8 B with notification, one way", "notify", 8).target(1.0).floor(Some(1.1)),
        row("tcp-poll-8", POLLING, "poll", 8).only_against(waiting_target("notify", 8, Some(1.0 / LEVEL))),
        row("tcp-spin-8", "8 B write to a target that spins on its memory, one way", "spin", 8)
            .only_against(waiting_target("notify", 8, Some(8.0))),
        row("tcp-barrier", "barrier", "barrier", 0).target(LEVEL),
        row("tcp-write-1m", "1 MiB write", "write", MIB).target(1.0),
        row("tcp-read-8", "8 B read with wait", "read", 8).target(LEVEL),
        row("tcp-busy-read-8", BUSY_READ, "busy_read", 8).only_against(waiting_target("read", 8, None)),
        row("tcp-fetch-add", "fetch-add", "fetch_add", 8).target(LEVEL),
        row("tcp-write-8", "8 B write, 256 per wait", "write", 8).target(1.0),
        row("tcp-busy-write-8", BUSY_WRITE, "busy_write", 8).only_against(waiting_target("write", 8, None)),
        row("tcp-threads", TWO_THREADS, "threads", 2).only_against(one_thread(1.0)),
    ]
}

/// A kernel at many sizes, for a plot.
#[derive(Clone, Copy, Debug)]
pub struct Sweep {
    pub id: &'static str,
    pub title: &'static str,
    pub setting: Setting,
    pub shows_bandwidth: bool,
    largest: usize,
}

impl Sweep {
    pub fn rows(&self) -> impl Iterator<Item = (usize, Row)> {
        let kernel = if self.shows_bandwidth { "write" } else { "notify" };
        let sizes = std::iter::successors(Some(16), |size| Some(size * 4));
        sizes.take_while(|size| *size <= self.largest).map(move |size| {
            let work = Work::Kernel(self.setting, kernel, size);
            (size, Row::new(self.id, self.title, work).floor(None))
        })
    }
}

#[rustfmt::skip]
pub const SWEEPS: [Sweep; 4] = [
    Sweep { id: "plot-latency", title: "One node: data with notification, one way", setting: Setting::Node, shows_bandwidth: false, largest: MIB },
    Sweep { id: "plot-bandwidth", title: "One node: write bandwidth", setting: Setting::Node, shows_bandwidth: true, largest: 64 * MIB },
    Sweep { id: "plot-tcp-latency", title: "TCP on loopback: data with notification, one way", setting: Setting::Tcp, shows_bandwidth: false, largest: MIB },
    Sweep { id: "plot-tcp-bandwidth", title: "TCP on loopback: write bandwidth", setting: Setting::Tcp, shows_bandwidth: true, largest: 4 * MIB },
];

/// Whether `pattern` is `id`, or some of the words at its start: `tcp` selects `tcp-barrier`.
pub fn selects(pattern: &str, id: &str) -> bool {
    id.strip_prefix(pattern).is_some_and(|rest| rest.is_empty() || rest.starts_with('-'))
}
