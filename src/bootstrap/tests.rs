//! Whole start-ups, with threads as ranks.

use std::fs::File;
use std::io::Write;
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileExt;
use std::sync::{Arc, Barrier, Mutex};
use std::thread::{self, ThreadId};

use super::allgather::Allgather;
use super::backend::{Backend, Found, PolledBackend};
use super::fd_server::{self, FdServer};
use super::{Session, Start, session};
use crate::error::error;
use crate::timeout::Deadline;
use crate::{ErrorKind, Rank, Result, Timeout};

struct Member {
    rank: Rank,
    size: Rank,
    table: Arc<(Barrier, Mutex<Vec<Vec<u8>>>)>,
}

impl Backend for Member {
    fn rank(&self) -> Rank {
        self.rank
    }
    fn size(&self) -> Rank {
        self.size
    }
    fn allgather(&mut self, record: &[u8]) -> Result<Vec<Vec<u8>>> {
        let (barrier, records) = &*self.table;
        records.lock().unwrap()[usize::from(self.rank)] = record.to_vec();
        barrier.wait();
        let all = records.lock().unwrap().clone();
        barrier.wait();
        Ok(all)
    }
}

fn on_ranks<T: Send>(size: Rank, body: impl Fn(Allgather) -> T + Sync) -> Vec<T> {
    let table = Arc::new((Barrier::new(size.into()), Mutex::new(vec![Vec::new(); size.into()])));
    thread::scope(|scope| {
        let start = |rank| {
            let (member, body) = (Member { rank, size, table: Arc::clone(&table) }, &body);
            scope.spawn(move || body(Allgather::new(Box::new(member))))
        };
        let threads: Vec<_> = (0..size).map(start).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    })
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

fn share(session: &mut Session, bytes: &[u8]) -> Result<Vec<u8>> {
    let own = bytes.iter().filter(|_| session.placement().rank == 0);
    let files = session.share_with_node(own.copied().map(file_with).collect())?;
    Ok(files.into_iter().map(byte_in).collect())
}

#[test]
fn ranks_share_a_secret_and_descriptors() {
    let many: Vec<u8> = (0..16).collect();
    let join = |session: &mut Session| {
        for bytes in [&many[..], &[], &[42]] {
            assert_eq!(share(session, bytes)?, bytes);
        }
        assert_eq!(session.placement().node_of, [0; 20]);
        Ok(session.placement().secret)
    };
    let [first, second] =
        [(); 2].map(|()| on_ranks(20, |allgather| session::run(allgather, join).unwrap()));
    assert!(first.iter().all(|secret| *secret == first[0]));
    assert_ne!(first[0], second[0]);
}

#[test]
fn a_failure_at_any_step_reaches_every_rank() {
    for (culprit, step) in (0..3).flat_map(|rank| (0..3).map(move |step| (rank, step))) {
        let join = |session: &mut Session| {
            let is_culprit = session.placement().rank == culprit;
            let reach = |now| match is_culprit && now == step {
                true => Err(error!(Memory, "no room")),
                false => Ok(()),
            };
            reach(0)?;
            share(session, &[1])?;
            reach(1)?;
            session.allgather(b"record")?;
            reach(2)
        };
        for (rank, outcome) in (0..).zip(on_ranks(3, |allgather| session::run(allgather, join))) {
            let expected = match rank == culprit {
                true => error!(Memory, "no room"),
                false => error!(General, "rank {culprit} failed to start: no room"),
            };
            assert_eq!(outcome, Err(expected), "step {step}");
        }
    }
}

#[test]
fn different_versions_refuse_each_other() {
    let outcomes = on_ranks(3, |mut allgather| {
        if allgather.backend.rank() == 2 {
            allgather.version = "9.9.9";
        }
        session::run(allgather, |_| Ok(())).unwrap_err()
    });
    assert!(outcomes[0].to_string().contains("rank 2 runs gaspi-rs 9.9.9"), "{outcomes:?}");
    assert!(outcomes.iter().all(|error| error.kind() == ErrorKind::Environment));
}

#[test]
fn a_counter_serves_only_those_with_the_secret() {
    let mut counter = FdServer::open().unwrap();
    let id = counter.id();
    counter.offer(&[file_with(7)], &[1; 32]).unwrap();
    let connect = || crate::os::unix_socket::connect(&fd_server::socket_name(id, 0)).unwrap();
    let _silent: Vec<_> = (0..12).map(|_| connect()).collect();
    for wrong in [&[2; 32][..], &[1; 31]] {
        let mut stream = connect();
        stream.write_all(wrong).unwrap();
        let reply = crate::os::unix_socket::receive(&stream, &mut [0]).unwrap();
        assert_eq!((reply.length, reply.files.len()), (0, 0));
    }
    assert_eq!(byte_in(fd_server::collect(id, 0, &[1; 32]).unwrap().unwrap().remove(0)), 7);
    drop(counter);
    assert!(fd_server::collect(id, 0, &[1; 32]).unwrap().is_none());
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
    let join = |session: &mut Session| session.allgather(b"x");
    let mut start = Start::begin_with(Found::Polled(Box::new(backend)), join).unwrap();
    let mut timeouts = 0;
    let records = loop {
        match start.finish(&Deadline::new(Timeout::TEST)) {
            Err(error) if error.is_timeout() => timeouts += 1,
            outcome => break outcome.unwrap(),
        }
        thread::yield_now();
    };
    assert_eq!(records, [b"x", b"x"]);
    assert!(timeouts > 0);
}
