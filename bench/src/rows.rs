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
    /// The same kernel with another size: its name, the size, and the times allowed.
    Size(&'static str, usize, f64),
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

pub fn all() -> Vec<Row> {
    [one_node(), extensions(), real_programs(), launches(), tcp()].concat()
}

#[rustfmt::skip]
fn one_node() -> Vec<Row> {
    let row = |id, title, kernel, size| Row::new(id, title, Work::Kernel(Setting::Node, kernel, size));
    vec![
        row("write-8", "8 B write, 256 per wait", "write", 8).target(3.0),
        row("read-8", "8 B read with wait", "read", 8).target(3.0),
        row("fetch-add", "fetch-add", "fetch_add", 8).target(4.0).floor(None),
        row("notify-8", "8 B with notification, one way", "notify", 8).target(1.3).floor(Some(1.3)),
        row("notify-4k", "4 KiB with notification, one way", "notify", 4 * KIB).target(1.1).floor(None),
        row("barrier", "barrier", "barrier", 0).target(2.0).floor(Some(1.5)),
        row("allreduce-1", "allreduce of 1 double", "allreduce", 8).target(2.0),
        row("allreduce-255", "allreduce of 255 doubles", "allreduce", 255 * 8).target(1.5),
        row("write-1m", "1 MiB write", "write", MIB).target(1.0).floor(Some(1.0 / LEVEL)),
        row("write-64m", "64 MiB write", "write", 64 * MIB).target(1.4).floor(None),
    ]
}

fn extensions() -> Vec<Row> {
    let calls = [
        ("accumulate", "accumulate", "accumulate"),
        ("broadcast", "broadcast", "broadcast"),
        ("allgather", "allgather", "allgather"),
        ("alltoall", "all-to-all", "alltoall"),
        ("allreduce", "unbounded allreduce", "unbounded_allreduce"),
        ("tagged", "tagged message, one way", "tagged"),
    ];
    let mut rows = Vec::new();
    for (id, title, kernel) in calls {
        for (suffix, size) in [("8", 8), ("64k", 64 * KIB), ("16m", 16 * MIB)] {
            let title = format!("{title}, {}", crate::units::bytes(size));
            let work = Work::Kernel(Setting::Node, kernel, size);
            rows.push(Row::new(format!("rs-{id}-{suffix}"), title, work).target(LEVEL));
        }
    }
    rows
}

#[rustfmt::skip]
fn real_programs() -> Vec<Row> {
    let row = |id, title, kernel, size| Row::new(id, title, Work::Kernel(Setting::Node, kernel, size));
    let user = |id, title, kernel, size| Row::new(id, title, Work::Kernel(Setting::UserMemory, kernel, size));
    let from_c = Reference::C(10e-9);
    vec![
        row("threads", "8 B write, 2 threads on their own queues", "threads", 2)
            .only_against(Reference::Size("1 thread", 1, 0.6)),
        row("waitsome", "notify, waitsome over 65,536 ids, reset", "waitsome", 65536)
            .only_against(Reference::Size("1 id", 1, 2.0)),
        row("list", "list of 255 writes of 16 B, with wait", "list", 0).target(1.0),
        row("app-halo", "halo-exchange solver, one step", "halo", 0).target(1.0),
        row("app-transpose", "pipelined transpose", "transpose", 0).target(1.0),
        row("julia-write", "from Julia: 8 B write", "write", 8).only_against(from_c),
        row("julia-read", "from Julia: 8 B read with wait", "read", 8).only_against(from_c),
        row("julia-fetch-add", "from Julia: fetch-add", "fetch_add", 8).only_against(from_c),
        user("user-write-8", "user memory: 8 B write", "write", 8).target(LEVEL),
        user("user-read-8", "user memory: 8 B read with wait", "read", 8).target(LEVEL),
        user("user-write-1m", "user memory: 1 MiB write", "write", MIB).target(LEVEL),
        user("user-notify-8", "user memory: 8 B with notification", "notify", 8),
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
        row("tcp-notify-8", "TCP: 8 B with notification, one way", "notify", 8).target(1.0).floor(Some(1.15)),
        row("tcp-barrier", "TCP: barrier", "barrier", 0).target(1.0),
        row("tcp-write-1m", "TCP: 1 MiB write", "write", MIB).target(1.0),
        row("tcp-read-8", "TCP: 8 B read with wait", "read", 8).target(1.0),
        row("tcp-fetch-add", "TCP: fetch-add", "fetch_add", 8).target(1.0),
        row("tcp-write-8", "TCP: 8 B write, 256 per wait", "write", 8).target(30.0),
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
