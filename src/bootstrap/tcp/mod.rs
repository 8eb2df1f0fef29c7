//! A start-up with no launcher to talk to: the ranks connect to one of them, the root.

mod connect;
mod connection;
mod connector;
mod endpoint;
mod handshake;
mod plan;
mod target;

use std::net::IpAddr;

pub use connection::send_all;
pub use endpoint::Endpoint;
pub use plan::{Plan, digest};
pub use target::Target;

use super::backend::{Backend, Records};
use super::frame::Blob;
use super::slow_start;
use crate::error::{ensure, error};

use crate::{Rank, Result};
use connect::{Answer, Connect, broadcast};
use connection::Connection;

type Planner = Box<dyn FnOnce(&mut Plan) -> Result<()> + Send>;

enum State {
    Unconnected(Box<Plan>, Planner),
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
    pub fn boxed(
        plan: Plan,
        planner: impl FnOnce(&mut Plan) -> Result<()> + Send + 'static,
    ) -> Box<dyn Backend> {
        let Plan { rank, size, .. } = plan;
        let state = State::Unconnected(Box::new(plan), Box::new(planner));
        Box::new(Self { rank, size, state, address: None })
    }
}

fn connect(mut plan: Plan, planner: Planner) -> Result<State> {
    let planned = planner(&mut plan);
    if plan.is_root {
        Connect::new(plan)?.accept_ranks(planned).map(State::Root)
    } else {
        planned.and_then(|()| Connect::new(plan)?.reach_root()).map(State::Client)
    }
}

impl Backend for TcpBackend {
    fn rank(&self) -> Rank {
        self.rank
    }

    fn size(&self) -> Rank {
        self.size
    }

    fn name(&self) -> &'static str {
        "an exchange through rank 0"
    }

    fn allgather(&mut self, record: &[u8]) -> Result<Records> {
        let awaited = slow_start::awaited();
        self.state = match std::mem::replace(&mut self.state, State::Failed) {
            State::Unconnected(plan, planner) => connect(*plan, planner)?,
            connected => connected,
        };
        slow_start::waiting(awaited);
        let answer = match &mut self.state {
            State::Root(connections) => {
                let answer = collect(connections, self.rank, record);
                broadcast(
                    connections.iter().map(|(rank, connection)| (*rank, connection)),
                    &answer,
                );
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
                Ok(Records::Delivered(records.into_iter().map(|record| record.0).collect()))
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
