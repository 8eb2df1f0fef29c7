//! Building a runtime together with the other ranks.

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, OnceLock};

use rustix::thread::{CpuSet, sched_getaffinity};

use super::groups::GROUP_ALL;
use super::{Identity, Runtime};
use crate::control::Presence;
use crate::control::board::Board;
use crate::error::error;
use crate::settings::{self, Transport};
use crate::startup::Session;
use crate::transport::fabric::Fabric;
use crate::transport::shm::mail::Mail;
use crate::transport::shm::node::Node;
use crate::transport::shm::pool::Pool;
use crate::wire::{Wire, wire_struct};
use crate::{Config, Rank, Result, Timeout};

wire_struct! {
    /// What every rank tells the others.
    pub(super) struct Card {
        wants_fabric: bool,
        /// Equal for ranks that run on one kernel, even in different containers.
        kernel: u128,
        /// The cores that it may run on, as a bit mask.
        cores: Vec<u8>,
    }
}

impl Card {
    fn own() -> Result<Self> {
        let boot = std::fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
        let kernel = u128::from_str_radix(&boot.trim().replace('-', ""), 16).unwrap_or(0);
        let mut cores = Vec::new();
        let allowed = sched_getaffinity(None).unwrap_or_default();
        for core in (0..CpuSet::MAX_CPU).filter(|core| allowed.is_set(*core)) {
            cores.resize(core / 8 + 1, 0);
            cores[core / 8] |= 1 << (core % 8);
        }
        Ok(Self { wants_fabric: settings::TRANSPORT.get()? == Transport::Fabric, kernel, cores })
    }

    /// Whether the ranks on this card's kernel outnumber the cores that they have between them.
    fn is_crowded(&self, all: &[Self]) -> bool {
        let count = |mask: &[u8]| mask.iter().map(|byte| byte.count_ones() as usize).sum::<usize>();
        let neighbours: Vec<_> = all.iter().filter(|card| card.kernel == self.kernel).collect();
        let mut union = Vec::new();
        for card in &neighbours {
            union.resize(union.len().max(card.cores.len()), 0);
            union.iter_mut().zip(&card.cores).for_each(|(all, more)| *all |= more);
        }
        // This is below the affinity mask only where a cgroup rations processor time.
        let ration = std::thread::available_parallelism().map_or(usize::MAX, usize::from);
        neighbours.len() > if ration < count(&self.cores) { ration } else { count(&union) }
    }
}

/// Which ranks share memory.
pub(super) struct Map {
    /// By rank, its host.
    pub host: Vec<u16>,
    /// By rank, a number that it has in common with the ranks that it shares memory with.
    pub node: Vec<u16>,
    /// The ranks of this node.
    pub neighbours: Vec<Rank>,
    /// By rank, its number on this node, or `Rank::MAX`.
    member: Vec<Rank>,
}

impl Map {
    fn new(rank: Rank, host: Vec<u16>, alone: bool) -> Self {
        let ranks = 0..host.len() as Rank;
        let node = if alone { ranks.clone().collect() } else { host.clone() };
        let own = node[usize::from(rank)];
        let neighbours: Vec<_> = ranks.filter(|other| node[usize::from(*other)] == own).collect();
        let mut member = vec![Rank::MAX; host.len()];
        for (number, rank) in neighbours.iter().enumerate() {
            member[usize::from(*rank)] = number as Rank;
        }
        Self { host, node, neighbours, member }
    }

    /// A rank's number on this node, or `None` if it is on another.
    #[inline]
    pub fn member(&self, rank: Rank) -> Option<usize> {
        self.member
            .get(usize::from(rank))
            .filter(|member| **member != Rank::MAX)
            .map(|m| *m as usize)
    }
}

/// A runtime whose init may still fail. Dropping it then looks like a death to the others.
pub(super) struct Joined(Option<Arc<Runtime>>);

impl Joined {
    pub fn into_runtime(mut self) -> Arc<Runtime> {
        self.0.take().expect("taken only here")
    }
}

impl Drop for Joined {
    fn drop(&mut self) {
        if let Some(runtime) = &self.0 {
            runtime.close(Presence::Dead);
        }
    }
}

/// The start-up ends with a barrier, so nobody sends before everyone can answer.
pub(super) fn join(session: &mut Session, config: Config) -> Result<Joined> {
    let placement = session.placement().clone();
    let rank = placement.rank;
    let own = Card::own()?;
    let cards = session.allgather(&own.to_bytes())?;
    let cards: Option<Vec<_>> = cards.iter().map(|bytes| Card::from_bytes(bytes)).collect();
    let cards = cards.ok_or_else(|| error!(Control, "another rank sent an unreadable greeting"))?;

    let alone = cards.iter().any(|card| card.wants_fabric);
    let map = Map::new(rank, placement.node_of, alone);
    let (me, members) = (map.member(rank).expect("its own neighbour"), map.neighbours.len());
    let files = if me == 0 { Pool::create_files(members)? } else { Vec::new() };
    let files = if alone { files } else { session.share_with_node(files)? };
    let node = Node::open(files, me, members)?;

    let on_host = |hosts: &[u16]| {
        hosts.iter().filter(|host| **host == map.host[usize::from(rank)]).count() as Rank
    };
    let identity = Identity {
        rank,
        size: map.host.len() as Rank,
        local_rank: on_host(&map.host[..usize::from(rank)]),
        local_size: on_host(&map.host),
    };
    let salt = u64::take(&mut &placement.secret[..]).expect("32 bytes");
    let (launcher, board) = (session.launcher(), Board::new()?);
    launcher.publish_board(board.file());
    let runtime = Arc::new(Runtime {
        identity,
        crowded: own.is_crowded(&cards),
        closed: AtomicBool::new(false),
        map,
        mail: Mail::new(Arc::clone(&node), salt),
        node,
        fabric: OnceLock::new(),
        launcher: Mutex::new(Some(launcher)),
        board,
        service: Default::default(),
        views: super::views::Views::new(identity, settings::PROCESS_VM.get()?),
        segments: Default::default(),
        queues: super::queues::Queues::new(&config),
        groups: Default::default(),
        ledger: Default::default(),
        requests: Default::default(),
        streams: Default::default(),
        offers: Default::default(),
        passive: Default::default(),
        tagged: super::tagged::Tagged::new(identity.size),
        config,
    });
    let joined = Joined(Some(Arc::clone(&runtime)));
    open(&runtime, session).map(|()| joined)
}

fn open(runtime: &Arc<Runtime>, session: &mut Session) -> Result<()> {
    runtime.create_group_of_all()?;
    runtime.start_service()?;
    if runtime.node.size < usize::from(runtime.identity.size) {
        let fabric = Fabric::open(session, Arc::clone(runtime) as _)?;
        runtime.fabric.get_or_init(|| fabric);
    }
    let runtime = Arc::clone(runtime);
    session.offer_barrier(move || runtime.barrier(GROUP_ALL, Timeout::BLOCK));
    Ok(())
}
