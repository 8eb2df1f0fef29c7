//! The core: one rank of a running job, with GASPI's ids and rules.
//!
//! Every method checks its arguments and may be called from any thread.

mod atomics;
mod collective;
mod completions;
pub mod fast;
#[cfg(any(test, fuzzing))]
pub(crate) mod fuzz;
mod groups;
mod join;
mod letters;
mod lifecycle;
mod liveness;
mod notifications;
mod offers;
mod passive;
mod queues;
mod requests;
mod segments;
mod service;
mod tagged;
mod transfers;
mod views;
mod vigil;
mod waiting;

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, OnceLock};

pub(crate) use crate::transport::request::Direction;
pub use lifecycle::{Identity, identity, idle, init, term, with};
pub use notifications::Notification;
pub use tagged::{Envelope, Selector};
pub use transfers::Transfer;
pub(crate) use transfers::{Mode, Post};
pub(crate) use vigil::Vigil;

use crate::control::board::Board;
use crate::error::ensure;
use crate::startup::LauncherLink;
use crate::sync::bell::Bell;
pub use crate::transport::combine::{Combine, Datatype, Operation};
use crate::transport::fabric::Fabric;
use crate::transport::shm::mail::Mail;
use crate::transport::shm::node::{Node, Topic};
use crate::{Config, Rank, Result};

/// This process's part in its job. [`with`] lends it between [`init`] and [`term`].
pub struct Runtime {
    config: Config,
    identity: Identity,
    /// Whether the ranks of this host outnumber its cores.
    crowded: bool,
    /// Set by `term`, for the calls that are still waiting.
    closed: AtomicBool,
    map: join::Map,

    node: Arc<Node>,
    mail: Mail,
    fabric: OnceLock<Fabric>,
    /// Dropping it tells the launcher that this rank has left.
    launcher: Mutex<Option<LauncherLink>>,
    board: Board,
    service: service::Service,

    views: views::Views,
    segments: segments::Segments,
    queues: queues::Queues,
    groups: groups::Groups,
    ledger: collective::Ledger,
    requests: requests::Requests,
    streams: collective::Streams,
    offers: offers::Offers,
    passive: passive::Passive,
    tagged: tagged::Tagged,
}

impl Runtime {
    /// The limits that this rank was initialised with.
    #[inline]
    pub fn config(&self) -> &Config {
        &self.config
    }

    /// This rank's place in the job.
    #[inline]
    pub fn identity(&self) -> Identity {
        self.identity
    }

    /// The transports in use, as one line.
    pub fn describe_network(&self) -> String {
        let shared =
            format!("shared memory among {} of {} ranks", self.node.size, self.identity.size);
        match self.fabric.get() {
            Some(fabric) => format!("{shared}; {}", fabric.describe()),
            None => shared,
        }
    }

    #[inline]
    fn check_rank(&self, rank: Rank) -> Result<()> {
        let size = self.identity.size;
        ensure!(rank < size, Rank, "rank {rank} is not below {size}");
        Ok(())
    }

    /// The way to the ranks that share no memory with this one.
    #[inline]
    fn fabric(&self) -> &Fabric {
        self.fabric.get().expect("opened whenever there is such a rank")
    }

    #[inline]
    fn bell(&self, topic: Topic) -> &Bell {
        self.node.own().bell(topic)
    }
}
