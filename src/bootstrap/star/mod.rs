//! A start-up with no launcher to talk to: the ranks connect to one of them, the hub.

mod door;
mod endpoint;
mod handshake;
mod hub;
mod link;
mod meeting;

use std::net::IpAddr;

pub use door::Target;
pub use endpoint::Endpoint;
pub use handshake::digest;
pub use link::send_all;

use super::frame::{self, Blob};
use super::source::Source;
use crate::error::{ensure, error};
use crate::wire::{Wire, wire_enum};
use crate::{Rank, Result, settings};
use link::Link;
use meeting::Meeting;

/// Who this rank is, and how it meets the others.
pub struct Plan {
    pub rank: Rank,
    pub size: Rank,
    pub is_hub: bool,
    /// What all ranks of the job can say about it, to tell it from other jobs.
    job: String,
    pub secret: String,
    /// A digest of the machine file, if this rank has one.
    pub layout: Option<u128>,
    /// For each listener, the places to try.
    pub listen: Vec<Vec<Endpoint>>,
    /// Whether the hub may have no other way to this rank.
    pub must_listen: bool,
    pub targets: Vec<Target>,
    /// What to say when another job seems to be in the way.
    pub busy_hint: &'static str,
}

impl Plan {
    pub fn new(job: String, rank: Rank, size: Rank, is_hub: bool) -> Result<Self> {
        Ok(Self {
            rank,
            size,
            is_hub,
            job,
            secret: settings::SECRET.get()?.unwrap_or_default(),
            layout: None,
            listen: Vec::new(),
            must_listen: true,
            targets: Vec::new(),
            busy_hint: "another job may be starting there",
        })
    }

    /// Where the hub meets the ranks of its own host. `detail` is more that they all know.
    pub fn local_endpoint(&self, detail: &[u8]) -> Endpoint {
        let job = [self.job.to_bytes(), self.size.to_bytes(), detail.to_vec()].concat();
        let user = rustix::process::geteuid().as_raw();
        Endpoint::Local(format!("gaspi-rs-{user}-{:032x}", digest(self.secret.as_bytes(), &job)))
    }
}

wire_enum! {
    /// The hub's answer to a card.
    enum Answer {
        /// The ranks of the hub's host learn from `outward` how it reaches the other hosts.
        0 => Cards { cards: Vec<Blob>, outward: Option<String> },
        1 => Failed { reason: String },
    }
}

/// Ranks that cannot be told have gone, which the next round or the running job will notice.
fn tell<L: std::os::fd::AsFd>(links: impl IntoIterator<Item = (Rank, L)>, answer: &Answer) {
    let bytes = frame::encode(answer);
    links.into_iter().for_each(|(_, link)| drop(send_all(link, &bytes)));
}

type Planner = Box<dyn FnOnce(&mut Plan) -> Result<()> + Send>;

enum State {
    Apart(Box<Plan>, Planner),
    Hub(Vec<(Rank, Link)>),
    Spoke(Link),
    Failed,
}

pub struct Star {
    rank: Rank,
    size: Rank,
    state: State,
    address: Option<IpAddr>,
}

impl Star {
    /// `planner` completes the plan on the start-up thread, where it may wait for a name server.
    pub fn source(
        plan: Plan,
        planner: impl FnOnce(&mut Plan) -> Result<()> + Send + 'static,
    ) -> Box<dyn Source> {
        let Plan { rank, size, .. } = plan;
        let state = State::Apart(Box::new(plan), Box::new(planner));
        Box::new(Self { rank, size, state, address: None })
    }
}

fn meet(mut plan: Plan, planner: Planner) -> Result<State> {
    let planned = planner(&mut plan);
    if plan.is_hub {
        Meeting::new(plan)?.gather(planned).map(State::Hub)
    } else {
        planned.and_then(|()| Meeting::new(plan)?.attend()).map(State::Spoke)
    }
}

impl Source for Star {
    fn rank(&self) -> Rank {
        self.rank
    }

    fn size(&self) -> Rank {
        self.size
    }

    fn allgather(&mut self, card: &[u8]) -> Result<Vec<Vec<u8>>> {
        self.state = match std::mem::replace(&mut self.state, State::Failed) {
            State::Apart(plan, planner) => meet(*plan, planner)?,
            met => met,
        };
        let answer = match &mut self.state {
            State::Hub(links) => {
                let answer = collect(links, self.rank, card);
                tell(links.iter().map(|(rank, link)| (*rank, link)), &answer);
                answer
            }
            State::Spoke(link) => {
                // A hub that has gone may have left its reason.
                let _ = link.send(&Blob(card.to_vec()));
                self.address = link.outward_address();
                let gone = |error| error!(Environment, "rank 0 ended during start-up: {error}");
                link.receive().map_err(gone)?
            }
            _ => unreachable!("an allgather follows one that failed"),
        };
        match answer {
            Answer::Cards { cards, outward } => {
                ensure!(cards.len() == self.size.into(), Control, "rank 0 sent a malformed answer");
                self.address = self.address.or_else(|| outward?.parse().ok());
                Ok(cards.into_iter().map(|card| card.0).collect())
            }
            Answer::Failed { reason } => Err(error!(Environment, "{reason}")),
        }
    }

    fn address(&self) -> Option<IpAddr> {
        self.address
    }
}

fn collect(links: &mut [(Rank, Link)], hub: Rank, card: &[u8]) -> Answer {
    let receive = |(rank, link): &mut (Rank, Link)| {
        link.receive().map_err(|error| format!("rank {rank} ended during start-up: {error}"))
    };
    match links.iter_mut().map(receive).collect::<Result<Vec<_>, _>>() {
        Ok(mut cards) => {
            cards.insert(hub.into(), Blob(card.to_vec()));
            let outward = links.iter().find_map(|(_, link)| link.outward_address());
            Answer::Cards { cards, outward: outward.map(|address| address.to_string()) }
        }
        Err(reason) => Answer::Failed { reason },
    }
}

#[cfg(any(test, fuzzing))]
pub fn fuzz(bytes: &[u8]) {
    use crate::fuzz::frames_encode_back;

    frames_encode_back::<handshake::Greeting>(bytes);
    frames_encode_back::<handshake::Verdict>(bytes);
    frames_encode_back::<Answer>(bytes);
}
