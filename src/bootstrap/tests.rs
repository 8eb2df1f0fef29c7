//! Whole start-ups, with threads as ranks.

use std::fs::File;
use std::io::Write;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Barrier, Mutex};
use std::thread::{self, ThreadId};

use super::allgather::Allgather;
use super::backend::{Backend, PolledBackend, Records};
use super::fd_server::{self, Role};
use super::select::Selected;
use super::{LauncherLink, Placement, RankTable, Session, Start, session};
use crate::error::error;
use crate::os::{sealed, unix_socket};
use crate::timeout::Deadline;
use crate::{ErrorKind, Rank, Result, Timeout};

/// A launcher that keeps the records, as a PMI server does.
struct Store {
    barrier: Barrier,
    records: Mutex<Vec<Vec<u8>>>,
    fetches: AtomicUsize,
}

struct StoreClient {
    rank: Rank,
    size: Rank,
    store: Arc<Store>,
}

impl Backend for StoreClient {
    fn rank(&self) -> Rank {
        self.rank
    }
    fn size(&self) -> Rank {
        self.size
    }
    fn name(&self) -> &'static str {
        "a test"
    }
    fn allgather(&mut self, record: &[u8]) -> Result<Records> {
        let store = Arc::clone(&self.store);
        store.records.lock().unwrap()[usize::from(self.rank)] = record.to_vec();
        store.barrier.wait();
        let all = store.records.lock().unwrap().clone();
        store.barrier.wait();
        Ok(Records::AtLauncher(Box::new(move |rank| {
            store.fetches.fetch_add(1, Relaxed);
            Ok(all[usize::from(rank)].clone())
        })))
    }
}

/// Also checks that the ranks fetch a number of records that is linear in `size`.
fn on_ranks<T: Send>(size: Rank, body: impl Fn(Allgather) -> T + Sync) -> Vec<T> {
    let records = Mutex::new(vec![Vec::new(); size.into()]);
    let store = Arc::new(Store { barrier: Barrier::new(size.into()), records, fetches: 0.into() });
    let outcomes = thread::scope(|scope| {
        let start = |rank| {
            let (client, body) = (StoreClient { rank, size, store: Arc::clone(&store) }, &body);
            scope.spawn(move || body(Allgather::new(Box::new(client))))
        };
        let threads: Vec<_> = (0..size).map(start).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    });
    assert!(store.fetches.load(Relaxed) <= 3 * usize::from(size));
    outcomes
}

fn run<T>(allgather: Allgather, join: impl FnOnce(&mut Session) -> Result<T>) -> Result<T> {
    session::run(allgather, LauncherLink::default(), |_| Ok((0..13).map(file_with).collect()), join)
}

fn file_with(byte: u8) -> OwnedFd {
    let file = rustix::fs::memfd_create("test", rustix::fs::MemfdFlags::CLOEXEC).unwrap();
    let mut file = File::from(file);
    file.write_all(&[byte]).unwrap();
    file.into()
}

fn byte_in(file: OwnedFd) -> u8 {
    let mut byte = [0];
    File::from(file).read_exact_at(&mut byte, 0).unwrap();
    byte[0]
}

#[test]
fn ranks_share_a_secret_descriptors_and_tables() {
    let join = |session: &mut Session| {
        assert!(session.take_files().into_iter().map(byte_in).eq(0..13));
        assert_eq!(*session.placement().node_of, [0; 20]);
        let own = vec![7; session.placement().rank.into()];
        let [lengths, same] = session.exchange([&own, b"same"])?;
        assert!(
            (0..20usize)
                .all(|rank| lengths.get(rank) == vec![7; rank] && same.get(rank) == b"same")
        );
        Ok(session.placement().secret)
    };
    let [first, second] = [(); 2].map(|()| on_ranks(20, |allgather| run(allgather, join).unwrap()));
    assert!(first.iter().all(|secret| *secret == first[0]));
    assert_ne!(first[0], second[0]);
}

#[test]
fn any_ranks_failure_reaches_every_rank() {
    for culprit in 0..6 {
        let join = |session: &mut Session| match session.placement().rank == culprit {
            true => Err(error!(Memory, "no room")),
            false => Ok(()),
        };
        for (rank, outcome) in (0..).zip(on_ranks(6, |allgather| run(allgather, join))) {
            let expected = match rank == culprit {
                true => error!(Memory, "no room"),
                false => error!(General, "rank {culprit} failed to start: no room"),
            };
            assert_eq!(outcome, Err(expected));
        }
    }
}

#[test]
fn a_leader_that_cannot_share_memory_tells_the_others_why() {
    let errors = on_ranks(6, |allgather| {
        let create = |_: &Placement| Err(error!(Memory, "no room"));
        session::run(allgather, LauncherLink::default(), create, |_| Ok(())).unwrap_err()
    });
    assert!(errors.iter().all(|error| error.to_string().contains("no room")), "{errors:?}");
    assert_eq!(errors.iter().filter(|error| error.kind() == ErrorKind::Memory).count(), 1);
}

#[test]
fn different_versions_refuse_each_other() {
    let errors = on_ranks(3, |mut allgather| {
        if allgather.rank() == 2 {
            allgather.version = "9.9.9";
        }
        run(allgather, |_| Ok(())).unwrap_err()
    });
    assert!(errors.iter().all(|error| error.to_string().contains("9.9.9")), "{errors:?}");
    assert!(errors.iter().all(|error| error.kind() == ErrorKind::Environment));
}

#[test]
fn descriptors_go_only_to_those_with_the_secret() {
    let name = format!("gaspi-rs/test/{}", super::token::random().unwrap());
    let Ok(Role::Server(server)) = fd_server::serve_or_fetch(&name, &[1; 32]) else { panic!() };
    let (stop, running) = std::io::pipe().unwrap();
    let server = thread::spawn(move || server.serve(&[file_with(7).as_fd()], stop.as_fd()));
    let connect = || unix_socket::connect(&name).unwrap();
    let _silent: Vec<_> = (0..12).map(|_| connect()).collect();
    for wrong in [&[2; 32][..], &[1; 31]] {
        let mut stream = connect();
        stream.write_all(wrong).unwrap();
        let reply = unix_socket::receive(&stream, &mut [0]).unwrap();
        assert_eq!((reply.length, reply.files.len()), (0, 0));
    }
    let Ok(Role::Client(mut files)) = fd_server::serve_or_fetch(&name, &[1; 32]) else { panic!() };
    assert_eq!(byte_in(files.remove(0)), 7);
    drop(running);
    server.join().unwrap().unwrap();
}

/// The API's ranks have 16 bits, but the tables are indexed by `usize`.
#[test]
fn the_tables_hold_a_hundred_thousand_ranks() {
    const SIZE: usize = 100_000;
    let placement = Placement::simulated(6400, SIZE, 64, [0; 32]);
    assert_eq!((placement.size(), placement.nodes()), (SIZE, 1563));
    assert!(placement.local_ranks().eq(6400..6464));
    assert!((0..SIZE).all(|rank| placement.host_name(rank) == format!("node{}", rank / 64)));

    let address = |rank: usize| rank.to_le_bytes().repeat(1 + rank % 3);
    let bytes = RankTable::encode(&Vec::from_iter((0..SIZE).map(address)));
    assert!(bytes.len() <= SIZE * (16 + 4) + 4);
    let file = sealed::create().unwrap();
    assert!(sealed::map(file.as_fd()).unwrap().is_none());
    sealed::fill(file.as_fd(), &bytes).unwrap();
    let table = RankTable::new(sealed::map(file.as_fd()).unwrap().unwrap());
    assert!((0..SIZE).all(|rank| table.get(rank) == address(rank)));
}

/// Rank 0 of two, whose peer is slow and gives the same records.
struct Echo {
    caller: ThreadId,
    record: Vec<u8>,
    polls_left: u32,
}

impl PolledBackend for Echo {
    fn rank(&self) -> Rank {
        0
    }
    fn size(&self) -> Rank {
        2
    }
    fn begin_allgather(&mut self, record: &[u8]) -> Result<()> {
        assert_eq!(thread::current().id(), self.caller);
        (self.record, self.polls_left) = (record.to_vec(), 3);
        Ok(())
    }
    fn poll_allgather(&mut self) -> Result<Option<Vec<Vec<u8>>>> {
        assert_eq!(thread::current().id(), self.caller);
        let is_last = self.polls_left == 1;
        self.polls_left = self.polls_left.saturating_sub(1);
        Ok(is_last.then(|| vec![self.record.clone(); 2]))
    }
}

#[test]
fn a_polled_backend_runs_on_the_callers_thread_across_timeouts() {
    let backend = Echo { caller: thread::current().id(), record: Vec::new(), polls_left: 0 };
    let join = |session: &mut Session| session.exchange([b"x"]);
    let mut start =
        Start::begin_with(Selected::Polled(Box::new(backend)), |_| Ok(Vec::new()), join).unwrap();
    let mut timeouts = 0;
    let [table] = loop {
        match start.finish(&Deadline::new(Timeout::TEST)) {
            Err(error) if error.is_timeout() => timeouts += 1,
            outcome => break outcome.unwrap(),
        }
        thread::yield_now();
    };
    assert_eq!([table.get(0usize), table.get(1usize)], [b"x", b"x"]);
    assert!(timeouts > 0);
}
