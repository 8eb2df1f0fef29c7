//! A start-up with no launcher to talk to: the ranks connect to one of them, the root.

mod connect;
mod connection;
mod connector;
mod endpoint;
mod handshake;
mod known_root;

use std::net::IpAddr;

pub use connection::send_all;
pub use connector::Target;
pub use endpoint::Endpoint;
pub use handshake::digest;

use super::backend::Backend;
use super::frame::{self, Blob};
use crate::error::{ensure, error};
use crate::wire::{Wire, wire_enum};
use crate::{Rank, Result, settings};
use connect::Connect;
use connection::Connection;

/// Who this rank is, and how it meets the others.
pub struct Plan {
    pub rank: Rank,
    pub size: Rank,
    pub is_root: bool,
    /// What all ranks of the job can say about it, to tell it from other jobs.
    job: String,
    pub secret: String,
    /// A digest of the machine file, if this rank has one.
    pub layout: Option<u128>,
    /// For each listener, the places to try.
    pub listen: Vec<Vec<Endpoint>>,
    /// Whether the root may have no other way to this rank.
    pub must_listen: bool,
    pub targets: Vec<Target>,
    /// What to say when another job seems to be in the way.
    pub busy_hint: &'static str,
}

impl Plan {
    pub fn new(job: String, rank: Rank, size: Rank, is_root: bool) -> Result<Self> {
        Ok(Self {
            rank,
            size,
            is_root,
            job,
            secret: settings::SECRET.get()?.unwrap_or_default(),
            layout: None,
            listen: Vec::new(),
            must_listen: true,
            targets: Vec::new(),
            busy_hint: "another job may be starting there",
        })
    }

    /// Where the root meets the ranks of its own host. `detail` is more that they all know.
    pub fn local_endpoint(&self, detail: &[u8]) -> Endpoint {
        let job = [self.job.to_bytes(), self.size.to_bytes(), detail.to_vec()].concat();
        let user = rustix::process::geteuid().as_raw();
        Endpoint::Local(format!("gaspi-rs-{user}-{:032x}", digest(self.secret.as_bytes(), &job)))
    }
}

wire_enum! {
    /// The root's answer to a record.
    enum Answer {
        /// The ranks of the root's host learn from `outward` how it reaches the other hosts.
        0 => Records { records: Vec<Blob>, outward: Option<String> },
        1 => Failed { reason: String },
    }
}

/// Ranks that cannot be told have gone, which the next round or the running job will notice.
fn tell<L: std::os::fd::AsFd>(connections: impl IntoIterator<Item = (Rank, L)>, answer: &Answer) {
    let bytes = frame::encode(answer);
    connections.into_iter().for_each(|(_, connection)| drop(send_all(connection, &bytes)));
}

type Planner = Box<dyn FnOnce(&mut Plan) -> Result<()> + Send>;

enum State {
    Apart(Box<Plan>, Planner),
    Root(Vec<(Rank, Connection)>),
    Client(Connection),
    Failed,
}

pub struct TcpBackend {
    rank: Rank,
    size: Rank,
    state: State,
    address: Option<IpAddr>,
}

impl TcpBackend {
    /// `planner` completes the plan on the start-up thread, where it may wait for a name server.
    pub fn backend(
        plan: Plan,
        planner: impl FnOnce(&mut Plan) -> Result<()> + Send + 'static,
    ) -> Box<dyn Backend> {
        let Plan { rank, size, .. } = plan;
        let state = State::Apart(Box::new(plan), Box::new(planner));
        Box::new(Self { rank, size, state, address: None })
    }
}

fn meet(mut plan: Plan, planner: Planner) -> Result<State> {
    let planned = planner(&mut plan);
    if plan.is_root {
        Connect::new(plan)?.gather(planned).map(State::Root)
    } else {
        planned.and_then(|()| Connect::new(plan)?.attend()).map(State::Client)
    }
}

impl Backend for TcpBackend {
    fn rank(&self) -> Rank {
        self.rank
    }

    fn size(&self) -> Rank {
        self.size
    }

    fn allgather(&mut self, record: &[u8]) -> Result<Vec<Vec<u8>>> {
        self.state = match std::mem::replace(&mut self.state, State::Failed) {
            State::Apart(plan, planner) => meet(*plan, planner)?,
            met => met,
        };
        let answer = match &mut self.state {
            State::Root(connections) => {
                let answer = collect(connections, self.rank, record);
                tell(connections.iter().map(|(rank, connection)| (*rank, connection)), &answer);
                answer
            }
            State::Client(connection) => {
                // A root that has gone may have left its reason.
                let _ = connection.send(&Blob(record.to_vec()));
                self.address = connection.outward_address();
                let gone = |error| error!(Environment, "rank 0 ended during start-up: {error}");
                connection.receive().map_err(gone)?
            }
            _ => unreachable!("an allgather follows one that failed"),
        };
        match answer {
            Answer::Records { records, outward } => {
                ensure!(
                    records.len() == self.size.into(),
                    Control,
                    "rank 0 sent a malformed answer"
                );
                self.address = self.address.or_else(|| outward?.parse().ok());
                Ok(records.into_iter().map(|record| record.0).collect())
            }
            Answer::Failed { reason } => Err(error!(Environment, "{reason}")),
        }
    }

    fn address(&self) -> Option<IpAddr> {
        self.address
    }
}

fn collect(connections: &mut [(Rank, Connection)], root: Rank, record: &[u8]) -> Answer {
    let receive = |(rank, connection): &mut (Rank, Connection)| {
        connection.receive().map_err(|error| format!("rank {rank} ended during start-up: {error}"))
    };
    match connections.iter_mut().map(receive).collect::<Result<Vec<_>, _>>() {
        Ok(mut records) => {
            records.insert(root.into(), Blob(record.to_vec()));
            let outward =
                connections.iter().find_map(|(_, connection)| connection.outward_address());
            Answer::Records { records, outward: outward.map(|address| address.to_string()) }
        }
        Err(reason) => Answer::Failed { reason },
    }
}

#[cfg(any(test, fuzzing))]
pub fn fuzz(bytes: &[u8]) {
    use crate::bootstrap::frame::frames_encode_back;

    frames_encode_back::<handshake::Hello>(bytes);
    frames_encode_back::<handshake::Verdict>(bytes);
    frames_encode_back::<Answer>(bytes);
}
