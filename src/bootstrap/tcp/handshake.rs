//! How two processes find out that they are ranks of one job.
//!
//! The end that accepted speaks first, so a rank that dials some other service tells it nothing.
//! Each end then proves that it knows the job's key, with a MAC over both hellos.

use std::io;

use super::connection::Connection;
use super::plan::{Plan, digest};
use crate::Rank;
use crate::wire::{Wire, wire_enum, wire_struct};

/// Far more than a hello or a refusal needs, and all that a stranger can make us hold.
const MESSAGE_MAX: usize = 8 << 10;
const PROTOCOL: u64 = u64::from_le_bytes(*b"GASPIst1");

wire_struct! {
    #[derive(Clone, Debug, PartialEq, Eq)]
    pub struct Hello {
        protocol: u64,
        pub job: String,
        pub size: Rank,
        pub rank: Rank,
        pub is_root: bool,
        /// A digest of the machine file, if this rank has one.
        pub layout: Option<u128>,
        /// Random, and the same on all connections of one rank's start-up.
        pub nonce: u128,
    }
}

impl Hello {
    pub fn new(plan: &Plan, nonce: u128) -> Self {
        let Plan { size, rank, is_root, layout, .. } = *plan;
        Self { protocol: PROTOCOL, job: plan.job.clone(), size, rank, is_root, layout, nonce }
    }
}

wire_enum! {
    /// What the root says to a rank that has proved itself.
    pub enum Verdict {
        0 => Welcome,
        1 => Refused { reason: String },
    }
}

pub enum Progress {
    Waiting,
    /// The root has recognised this rank, and owes it a verdict.
    Recognised(Hello),
    Judged(Verdict),
}

pub struct Handshake {
    pub connection: Connection,
    dialled: bool,
    peer: Option<Hello>,
    proved: bool,
}

impl Handshake {
    pub fn dialled(connection: Connection) -> Self {
        Self { connection, dialled: true, peer: None, proved: false }
    }

    pub fn accepted(connection: Connection, me: &Hello) -> io::Result<Self> {
        connection.send(me)?;
        Ok(Self { connection, dialled: false, peer: None, proved: false })
    }

    /// Whether the other end may already count on this connection.
    pub fn is_binding(&self) -> bool {
        self.proved || (self.dialled && self.peer.is_some())
    }

    /// Handles what has arrived. With `same_layout`, a peer with another machine file is refused.
    pub fn advance(&mut self, me: &Hello, key: &[u8], same_layout: bool) -> io::Result<Progress> {
        if self.peer.is_none() {
            let Some(peer) = self.connection.try_receive(MESSAGE_MAX)? else {
                return Ok(Progress::Waiting);
            };
            if let Some(mismatch) = mismatch(me, &peer, same_layout) {
                return Err(io::Error::new(io::ErrorKind::PermissionDenied, mismatch));
            }
            if self.dialled {
                self.connection.send(me)?;
                self.connection.send(&proof(key, me, &peer))?;
            }
            self.peer = Some(peer);
        }
        let peer = self.peer.as_ref().expect("set above");
        if !self.proved {
            let Some(theirs) = self.connection.try_receive::<u128>(MESSAGE_MAX)? else {
                return Ok(Progress::Waiting);
            };
            let genuine = theirs == proof(key, peer, me);
            if !self.dialled {
                // A wrong proof gets a wrong one back, so that both ends can name the cause.
                self.connection.send(&if genuine { proof(key, me, peer) } else { 0 })?;
            }
            if !genuine {
                let mismatch = format!("rank {} has another GASPI_RS_SECRET", peer.rank);
                return Err(io::Error::new(io::ErrorKind::PermissionDenied, mismatch));
            }
            self.proved = true;
        }
        if me.is_root {
            return Ok(Progress::Recognised(peer.clone()));
        }
        Ok(self.connection.try_receive(MESSAGE_MAX)?.map_or(Progress::Waiting, Progress::Judged))
    }
}

fn mismatch(me: &Hello, peer: &Hello, same_layout: bool) -> Option<String> {
    let layouts_differ = me.layout.zip(peer.layout).is_some_and(|(mine, theirs)| mine != theirs);
    if peer.protocol != PROTOCOL {
        Some("it runs another version of gaspi-rs".into())
    } else if peer.job != me.job || peer.is_root == me.is_root || (same_layout && layouts_differ) {
        Some("it belongs to another job".into())
    } else if peer.size != me.size || peer.rank >= me.size {
        Some(format!("it is rank {} of {}, in a job of {}", peer.rank, peer.size, me.size))
    } else {
        None
    }
}

/// The two hellos differ in `is_root`, so a proof cannot be sent back as the answer.
fn proof(key: &[u8], speaker: &Hello, listener: &Hello) -> u128 {
    digest(key, &[speaker.to_bytes(), listener.to_bytes()].concat())
}

#[cfg(test)]
mod tests {
    use std::os::unix::net::UnixStream;

    use proptest::prelude::*;

    use super::*;
    use crate::bootstrap::frame;
    use crate::bootstrap::tcp::send_all;
    use crate::os::unshared::Unshared;

    fn hello(rank: Rank, size: Rank) -> Hello {
        Hello::new(&Plan::new("job".into(), rank, size, rank == 0).unwrap(), rank.into())
    }

    fn connections() -> [Connection; 2] {
        <[_; 2]>::from(UnixStream::pair().unwrap()).map(|end| {
            end.set_nonblocking(true).unwrap();
            Connection::new(Unshared::new(|| io::Result::Ok(end.into())).unwrap())
        })
    }

    /// What rank 0 of 2 makes of a caller.
    fn outcome(caller: &Hello, key: &[u8]) -> Result<Hello, String> {
        let ([accepting, dialling], root) = (connections(), hello(0, 2));
        let mut accepted = Handshake::accepted(accepting, &root).unwrap();
        let mut dialled = Handshake::dialled(dialling);
        dialled.advance(caller, key, false).map_err(|error| error.to_string())?;
        match accepted.advance(&root, b"key", false).map_err(|error| error.to_string())? {
            Progress::Recognised(peer) => Ok(peer),
            _ => panic!("the handshake did not end"),
        }
    }

    #[test]
    fn only_a_rank_of_the_job_is_recognised() {
        let rank = hello(1, 2);
        assert_eq!(outcome(&rank, b"key").as_ref(), Ok(&rank));
        let refusal = |caller, key| outcome(&caller, key).unwrap_err();
        assert_eq!(refusal(rank.clone(), b"other"), "rank 1 has another GASPI_RS_SECRET");
        assert_eq!(refusal(hello(1, 3), b"key"), "it is rank 0 of 2, in a job of 3");
        assert_eq!(refusal(hello(2, 2), b"key"), "it is rank 2 of 2, in a job of 2");
        assert_eq!(refusal(hello(0, 2), b"key"), "it belongs to another job");
    }

    proptest! {
        #[test]
        fn a_damaged_handshake_is_never_recognised(place: prop::sample::Index, flip in 1..=u8::MAX) {
            let ([accepting, dialling], root, rank) = (connections(), hello(0, 2), hello(1, 2));
            let proof = proof(b"key", &rank, &root);
            let mut bytes = [frame::encode(&rank), frame::encode(&proof)].concat();
            *place.get_mut(&mut bytes) ^= flip;
            send_all(&dialling, &bytes).unwrap();
            let progress = Handshake::accepted(accepting, &root).unwrap().advance(&root, b"key", false);
            prop_assert!(matches!(progress, Err(_) | Ok(Progress::Waiting)));
        }
    }
}
