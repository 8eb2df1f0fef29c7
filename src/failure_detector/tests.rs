//! Many detectors in one process, on loopback.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::ops::Range;
use std::time::Instant;

use super::address_table::Role;
use super::message::{Departure, Message};
use super::*;
use crate::peer_state::PeerState;
use PeerState::{Dead, Left, Present};

/// Longer than every delay after which the detector concludes something, with a link timeout of 2 s.
const SETTLE: Duration = Duration::from_secs(3);

type Events = Arc<Mutex<Vec<(Rank, PeerState)>>>;

/// A rank that listens but has no detector yet is, to the others, a stopped one.
struct Job {
    records: Vec<Vec<u8>>,
    stopped: Vec<Option<ListenSocket>>,
    detectors: Vec<Option<FailureDetector>>,
    events: Vec<Events>,
    expected: Vec<PeerState>,
    _turn: std::sync::MutexGuard<'static, ()>,
}

impl Job {
    fn stopped(size: usize) -> Self {
        // One job at a time keeps within the usual limit on descriptors.
        static TURN: Mutex<()> = Mutex::new(());
        let _turn = TURN.lock().unwrap_or_else(|poisoned| poisoned.into_inner());
        let listen =
            |_| ListenSocket::open(Ipv4Addr::LOCALHOST.into(), Duration::from_secs(1)).unwrap();
        let listeners: Vec<_> = (0..size).map(listen).collect();
        Self {
            records: listeners.iter().map(|it| record(it.address())).collect(),
            stopped: listeners.into_iter().map(Some).collect(),
            detectors: (0..size).map(|_| None).collect(),
            events: (0..size).map(|_| Events::default()).collect(),
            expected: vec![Present; size],
            _turn,
        }
    }

    fn running(size: usize) -> Self {
        let mut job = Self::stopped(size);
        job.resume(0..size);
        job
    }

    fn placement(&self, rank: usize, secret: u8) -> Placement {
        Placement::simulated(rank as Rank, self.records.len(), 4, [secret; 32])
    }

    fn ports(&self) -> RankTable {
        RankTable::new(RankTable::encode(&self.records))
    }

    fn addresses(&self, rank: usize, secret: u8) -> AddressTable {
        AddressTable::new(self.placement(rank, secret), self.ports())
    }

    fn address(&self, rank: usize) -> SocketAddr {
        Ports::from_bytes(&self.records[rank]).unwrap().address
    }

    fn resume(&mut self, ranks: impl IntoIterator<Item = usize>) {
        for rank in ranks {
            let events = self.events[rank].clone();
            let changed = Box::new(move |rank, how| events.lock().unwrap().push((rank, how)));
            let socket = self.stopped[rank].take().unwrap();
            let listener = Listener { placement: self.placement(rank, 7), socket, kill_port: None };
            self.detectors[rank] =
                Some(FailureDetector::start(listener, self.ports(), changed).unwrap());
        }
    }

    /// Ends the ranks all at once.
    fn end(&mut self, ranks: impl IntoIterator<Item = usize>, how: impl Fn(usize) -> PeerState) {
        let ranks = Vec::from_iter(ranks);
        let together = std::sync::Barrier::new(ranks.len());
        thread::scope(|scope| {
            for rank in ranks {
                self.expected[rank] = how(rank);
                let (detector, listener) = (self.detectors[rank].take(), self.stopped[rank].take());
                let (leaves, together) = (how(rank) == Left, &together);
                scope.spawn(move || {
                    together.wait();
                    detector.iter().filter(|_| leaves).for_each(FailureDetector::leave);
                    drop((detector, listener));
                });
            }
        });
    }

    /// Waits until every running rank has been told of each departure once, and of nothing else.
    #[track_caller]
    fn agree(&self) {
        let expected =
            Vec::from_iter((0..).zip(self.expected.clone()).filter(|it| it.1 != Present));
        for rank in (0..self.detectors.len()).filter(|rank| self.detectors[*rank].is_some()) {
            wait_until(|| self.events[rank].lock().unwrap().len() >= expected.len());
            let mut events = self.events[rank].lock().unwrap().clone();
            events.sort_by_key(|event| event.0);
            assert_eq!(events, expected, "as rank {rank} sees it");
        }
    }

    /// The established connections to the ports of `ranks`.
    fn connections(&self, ranks: Range<usize>) -> usize {
        let ports = Vec::from_iter(ranks.map(|rank| format!(":{:04X}", self.address(rank).port())));
        let table = std::fs::read_to_string("/proc/thread-self/net/tcp").unwrap();
        let rows = table.lines().map(|row| Vec::from_iter(row.split_whitespace()));
        rows.filter(|row| row[3] == "01" && ports.iter().any(|port| row[2].ends_with(port))).count()
    }
}

fn record(address: SocketAddr) -> Vec<u8> {
    Ports { address, kill_port: None }.to_bytes()
}

fn wait_until(done: impl Fn() -> bool) -> bool {
    let start = Instant::now();
    while !done() {
        if start.elapsed() > Duration::from_secs(30) {
            return false;
        }
        thread::sleep(Duration::from_millis(2));
    }
    true
}

#[test]
fn everyone_tells_leaving_from_dying() {
    for size in [2, 3, 5, 40] {
        let mut job = Job::running(size);
        for rank in (0..size - 1).map(|step| step * 7 % size).take(12) {
            job.end([rank], |_| if rank % 2 == 0 { Left } else { Dead });
            job.agree();
        }
    }
}

#[test]
fn ranks_that_leave_together_are_never_called_dead() {
    for round in 0..20 {
        let mut job = Job::running(48);
        thread::sleep(Duration::from_millis(round));
        job.end((0..48).filter(|rank| *rank != 5 && *rank as u64 != round), |_| Left);
        job.agree();
    }
}

#[test]
fn news_per_connection_grows_with_time_and_not_with_the_ranks_that_end() {
    use std::sync::atomic::Ordering::Relaxed;
    // Both ends of 96 ranks' connections are in this process.
    let limit = rustix::process::getrlimit(rustix::process::Resource::Nofile);
    let limit = rustix::process::Rlimit { current: limit.maximum, ..limit };
    rustix::process::setrlimit(rustix::process::Resource::Nofile, limit).unwrap();
    for (size, how) in [(12usize, Left), (96, Left), (12, Dead), (96, Dead)] {
        let mut job = Job::running(size);
        let (start, before) = (Instant::now(), connection::NEWS_SENT.load(Relaxed));
        // One at a time, so that each departure is news of its own.
        for step in 1..size {
            job.end([step * 7 % size], |_| how);
        }
        let (sent, time) = (connection::NEWS_SENT.load(Relaxed) - before, start.elapsed());
        job.agree();
        println!(
            "{size} ranks, {how:?}: {:.1} messages each in {time:.0?}",
            sent as f64 / size as f64
        );
        // Each rank has about log2(size) connections. One sends at once, every 50 ms, and at its end.
        let each = 2 * size.ilog2() as usize * (2 + time.as_millis() as usize / 50);
        assert!(sent <= size * each, "{sent} messages in {time:?}");
    }
}

#[test]
fn the_few_that_remain_find_each_other() {
    let mut job = Job::running(64);
    job.end((0..64).filter(|rank| ![3, 30, 41].contains(rank)), |_| Dead);
    job.agree();
    job.end([30], |_| Left);
    job.end([41], |_| Dead);
    job.agree();
}

#[test]
fn connections_stay_logarithmic_as_ranks_go() {
    let mut job = Job::running(64);
    assert!(wait_until(|| job.connections(0..64) == 64 * 3), "{}", job.connections(0..64));
    job.end(16..64, |_| Left);
    job.agree();
    assert!(wait_until(|| job.connections(0..16) == 16 * 2), "{}", job.connections(0..16));
}

#[test]
fn stopped_ranks_stay_present_hide_nothing_and_catch_up() {
    let running = [0, 7, 14, 21];
    let mut job = Job::stopped(32);
    job.resume(running);
    job.end([14], |_| Left);
    job.end([10, 21], |_| Dead);
    job.agree();
    thread::sleep(SETTLE);
    job.agree();
    job.resume((0..32).filter(|rank| !running.contains(rank) && *rank != 10));
    job.agree();
}

#[test]
fn a_stopped_rank_learns_that_all_the_others_left() {
    let mut job = Job::stopped(12);
    job.resume(1..12);
    job.end(1..12, |_| Left);
    job.resume([0]);
    job.agree();
}

#[test]
fn strangers_change_nothing() {
    let mut job = Job::running(4);
    let call = || TcpStream::connect(job.address(1)).unwrap();
    let silent = Vec::from_iter((0..40).map(|_| call()));

    let lie = Message::news(&[Departure { rank: 2, left: false }], true);
    let (ours, another_job) = (job.addresses(0, 7), job.addresses(0, 8));
    let wrong = [
        (0, another_job.proof(Role::Caller, 0, 1)),
        (0, ours.proof(Role::Caller, 0, 3)),
        (0, ours.proof(Role::Answerer, 0, 1)),
        (9, ours.proof(Role::Caller, 9, 1)),
    ];
    let hellos = wrong.map(|(rank, proof)| Message::Hello { rank, proof });
    let mut inputs = Vec::from_iter(hellos.into_iter().chain([lie.clone()]).map(|first| {
        let mut bytes = Vec::new();
        [&first, &lie].iter().for_each(|message| message.put_frame(&mut bytes));
        bytes
    }));
    inputs.extend([b"GET / HTTP/1.0\r\n\r\n".to_vec(), vec![0; 1000], vec![0xff; 1000]]);
    for input in inputs {
        let (mut stranger, mut answer) = (call(), Vec::new());
        stranger.write_all(&input).unwrap();
        stranger.read_to_end(&mut answer).unwrap();
        assert_eq!(Message::take_frame(&mut answer), Ok(Some(Message::Rejected)));
    }
    assert_eq!((&silent[0]).read(&mut [0]).unwrap(), 0, "silent callers are not kept");
    job.end([0], |_| Left);
    job.agree();
}

#[test]
fn a_stranger_on_a_dead_ranks_port_does_not_pass_for_it() {
    let mut job = Job::stopped(2);
    let stranger = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    job.records[1] = record(stranger.local_addr().unwrap());
    job.end([1], |_| Dead);
    job.resume([0]);
    let (mut caller, mut hello) = (stranger.accept().unwrap().0, [0; 21]);
    caller.read_exact(&mut hello).unwrap();
    caller.write_all(&hello).unwrap();
    job.agree();
}

#[test]
fn a_forked_child_neither_hides_a_death_nor_leaves_for_its_parent() {
    let mut job = Job::running(3);
    assert!(wait_until(|| job.connections(0..3) == 3));
    // SAFETY: the child takes no lock and allocates nothing before it is killed.
    let child = unsafe { libc::fork() };
    if child == 0 {
        job.detectors.iter().flatten().for_each(FailureDetector::leave);
        // SAFETY: both calls are async-signal-safe.
        unsafe {
            libc::sleep(60);
            libc::_exit(0);
        }
    }
    job.end([1], |_| Dead);
    job.agree();
    let child = Pid::from_raw(child).unwrap();
    rustix::process::kill_process(child, rustix::process::Signal::KILL).unwrap();
    rustix::process::waitpid(Some(child), rustix::process::WaitOptions::empty()).unwrap();
}
