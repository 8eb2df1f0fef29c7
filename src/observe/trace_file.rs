//! One rank's timeline on disk, in the JSON array format of Chrome's trace events.
//!
//! The file is valid after every write, however the rank ends: each write replaces the closing
//! line and adds it again. `[` starts the first line and `]` ends the last, which is all that
//! merging the files of a job has to change. Each event has a line of its own. A call that sets, finds
//! or resets a notification says so in a field that viewers ignore, from which merging draws arrows.

use std::fmt::{self, Display, Write};
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::{SystemTime, UNIX_EPOCH};

pub use super::event::Role;
use super::event::{Event, Kind, now};
use crate::os::memory::file_size_limit;
use crate::{Error, ErrorKind, Rank, Result, log};

/// Viewers want thread ids that are unique in the job and not 0, so each rank gets a range.
const IDS_PER_RANK: u32 = 10_000;
/// Ranks share the wall clock, but viewers read times as doubles, in which the microseconds since
/// 1970 would lose their fraction. So they count from the last multiple of this, about 49 days.
const ERA_NANOSECONDS: u128 = (1 << 22) * 1_000_000_000;

/// One call, or a run of polls that found nothing. Times are those of [`now`].
#[derive(Clone, Copy)]
pub struct Slice {
    pub name: &'static str,
    pub thread: u32,
    pub start: u64,
    pub end: u64,
    pub event: Event,
    pub failure: Option<ErrorKind>,
    pub calls: u64,
    pub has_ended: bool,
}

pub struct TraceFile {
    /// `None` once a write has failed.
    file: Option<File>,
    path: PathBuf,
    rank: Rank,
    process: u32,
    /// What to add to a slice's time.
    clock_offset: u64,
    /// The bytes before the closing line.
    length: u64,
    closing_line: String,
}

pub fn path_of(folder: &Path, rank: Rank) -> PathBuf {
    folder.join(format!("rank-{rank}.json"))
}

/// The field whose value is a notification's rank, segment and id.
pub fn field_of(role: Role) -> &'static str {
    match role {
        Role::Sets => "sets",
        Role::Finds => "finds",
        Role::Resets => "resets",
    }
}

/// What to add to [`now`] to get the wall clock. Of several readings the quickest counts, since a
/// thread that is preempted between the two clocks would shift its rank's whole trace.
fn clock_offset() -> u64 {
    let readings = (0..5).map(|_| (now(), SystemTime::now(), now()));
    let (_, wall_clock, own_clock) =
        readings.min_by_key(|(before, _, after)| after - before).expect("five readings");
    let wall_clock = wall_clock.duration_since(UNIX_EPOCH).unwrap_or_default();
    ((wall_clock.as_nanos() % ERA_NANOSECONDS) as u64).wrapping_sub(own_clock)
}

impl TraceFile {
    pub fn create(folder: &Path, rank: Rank) -> Result<Self> {
        let path = path_of(folder, rank);
        let failed = |error| {
            let doing = format!("GASPI_RS_TRACE: writing {}", path.display());
            Error::os(ErrorKind::Environment, doing, error)
        };
        let file = fs::create_dir_all(folder).and_then(|()| File::create(&path)).map_err(failed)?;
        let process = (u32::from(rank) + 1) * IDS_PER_RANK;
        let host = plain(rustix::system::uname().nodename().to_bytes());
        let name = format!(r#""name":"rank {rank} on {host}""#);
        let closing_line = metadata("process_name", process, process, &name) + "]\n";
        let mut trace = Self {
            file: Some(file),
            path: path.clone(),
            rank,
            process,
            clock_offset: clock_offset(),
            length: 0,
            closing_line,
        };
        let order =
            metadata("process_sort_index", process, process, &format!(r#""sort_index":{rank}"#));
        trace.try_append(format!("[{order},\n")).map_err(failed)?;
        Ok(trace)
    }

    pub fn name_calling_thread(&mut self, thread: u32) {
        let name = rustix::thread::name().map_or(String::new(), |name| plain(name.to_bytes()));
        let id = rustix::thread::gettid().as_raw_nonzero();
        let name = format!(r#""name":"{name} ({id})""#);
        self.append(metadata("thread_name", self.process, self.track(thread), &name) + ",\n");
    }

    pub fn add(&mut self, slices: &[Slice]) {
        let mut text = String::with_capacity(160 * slices.len());
        for slice in slices {
            self.format(slice, &mut text).expect("a string takes any text");
        }
        self.append(text);
    }

    fn track(&self, thread: u32) -> u32 {
        self.process + thread % IDS_PER_RANK
    }

    fn format(&self, slice: &Slice, text: &mut String) -> fmt::Result {
        let Slice { name, event, .. } = slice;
        let (process, track) = (self.process, self.track(slice.thread));
        let start = Microseconds(slice.start.wrapping_add(self.clock_offset));
        let length = Microseconds(slice.end - slice.start);
        write!(text, r#"{{"ph":"X","name":"{name}","pid":{process},"tid":{track},"#)?;
        write!(text, r#""ts":{start},"dur":{length},"#)?;
        if let Some((role, segment, id)) = event.notification.filter(|_| slice.failure.is_none()) {
            let is_read = matches!(event.kind, Kind::ReadNotify | Kind::ReadList);
            let owner = event.peer.filter(|_| !is_read).unwrap_or(self.rank);
            write!(text, r#""{}":"{owner} {segment} {id}","#, field_of(role))?;
        }
        text.write_str(r#""args":{"#)?;
        let common = [
            event.peer.map(|peer| ("rank", peer.into())),
            (event.bytes > 0).then_some(("bytes", event.bytes)),
            (slice.calls > 1).then_some(("calls", slice.calls)),
        ];
        let mut comma = "";
        for (name, value) in common.into_iter().chain(event.details).flatten() {
            write!(text, r#"{comma}"{name}":{value}"#)?;
            comma = ",";
        }
        if let Some(failure) = slice.failure {
            write!(text, r#"{comma}"result":"{failure}""#)?;
        } else if !slice.has_ended {
            write!(text, r#"{comma}"result":"still waiting""#)?;
        }
        text.write_str("}},\n")
    }

    /// A trace that cannot be written ends there, and the job goes on.
    fn append(&mut self, text: String) {
        let Err(error) = self.try_append(text) else { return };
        log::line(format_args!("the trace in {} ends here: {error}", self.path.display()));
        if let Some(file) = self.file.take() {
            // The closing line had this room before, and nothing more can be done if it has not now.
            let _ = file.write_all_at(self.closing_line.as_bytes(), self.length);
            let _ = file.set_len(self.length + self.closing_line.len() as u64);
        }
    }

    fn try_append(&mut self, mut text: String) -> io::Result<()> {
        let Some(file) = &self.file else { return Ok(()) };
        let length = self.length + text.len() as u64;
        text += &self.closing_line;
        // Passing the limit would raise SIGXFSZ.
        let limit = file_size_limit();
        if self.length + text.len() as u64 > limit {
            return Err(io::Error::other(format!("it would exceed ulimit -f ({limit} bytes)")));
        }
        file.write_all_at(text.as_bytes(), self.length)?;
        self.length = length;
        Ok(())
    }
}

fn metadata(kind: &str, process: u32, track: u32, arguments: &str) -> String {
    format!(r#"{{"ph":"M","name":"{kind}","pid":{process},"tid":{track},"args":{{{arguments}}}}}"#)
}

/// A name as it can stand in a JSON string.
fn plain(name: &[u8]) -> String {
    String::from_utf8_lossy(name).replace(|it: char| it.is_control() || "\"\\".contains(it), "_")
}

/// Displays nanoseconds as microseconds, exactly.
pub struct Microseconds(pub u64);

impl Display for Microseconds {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{:03}", self.0 / 1000, self.0 % 1000)
    }
}
