//! Init: building a runtime together with the other ranks.

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, Weak};

use rustix::thread::{CpuSet, sched_getaffinity};

use super::coll::GROUP_ALL;
use super::context::{Context, Identity};
use super::current::{self, CURRENT, INIT_LOCK};
use super::finalize::{self, watch_process};
use super::parts::Runtime;
use crate::bootstrap::{Session, Start};
use crate::diagnostics::wait_table::WaitTable;
use crate::error::{ensure, error};
use crate::memory::pool::Pool;
use crate::peer_state::PeerState;
use crate::sync::{epoch, lock};
use crate::timeout::Deadline;
use crate::transport::Transport;
use crate::transport::rank_map::RankMap;
use crate::transport::shm::node::Node;
use crate::wire::{Wire, wire_struct};
use crate::{Config, Rank, Result, Timeout, os, settings};

/// An init that has timed out.
static STARTING: Mutex<Option<Start<Joined>>> = Mutex::new(None);

/// Joins the job. After a timeout, the next call carries on.
pub fn init(config: &Config, timeout: Timeout) -> Result<()> {
    let _turn = lock(&INIT_LOCK);
    let mut starting = lock(&STARTING);
    ensure!(CURRENT.is_empty(), AlreadyInitialized, "this process has already joined its job");
    let start = match &mut *starting {
        Some(start) => start,
        none => {
            config.validate()?;
            settings::check_all()?;
            os::streams::reserve_closed();
            epoch::prepare();
            epoch::collect();
            let config = config.clone();
            none.insert(Start::begin(config.sn_port, move |session| join(session, config))?)
        }
    };
    let outcome = start.finish(&Deadline::new(timeout));
    if !outcome.as_ref().is_err_and(|error| error.is_timeout()) {
        *starting = None;
    }
    let runtime = outcome?.into_runtime();
    watch_process();
    current::publish(runtime);
    Ok(())
}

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
        Ok(Self {
            wants_fabric: settings::TRANSPORT.get()? == settings::Transport::Fabric,
            kernel,
            cores,
        })
    }

    /// Whether the ranks on this card's kernel outnumber the cores that they have between them.
    fn is_oversubscribed(&self, all: &[Self]) -> bool {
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
            finalize::close(runtime, PeerState::Dead);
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
    let map = RankMap::new(rank, placement.node_of, alone);
    let (me, members) = (map.local_rank(rank).expect("its own neighbour"), map.local_ranks.len());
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
    let (launcher, board) = (session.launcher(), WaitTable::new()?);
    launcher.publish_board(board.file());
    let use_cma = settings::PROCESS_VM.get()?;
    let runtime = Arc::new_cyclic(|handler: &Weak<Runtime>| {
        let context = Context {
            config,
            identity,
            oversubscribed: own.is_oversubscribed(&cards),
            closed: AtomicBool::new(false),
            transport: Transport::new(map, node, salt, handler.clone()),
            launcher: Mutex::new(Some(launcher)),
            wait_table: board,
        };
        Runtime::new(context, use_cma)
    });
    let joined = Joined(Some(Arc::clone(&runtime)));
    open(&runtime, session).map(|()| joined)
}

fn open(runtime: &Arc<Runtime>, session: &mut Session) -> Result<()> {
    runtime.collectives.create_group_of_all()?;
    runtime.service.start(&runtime.context, &runtime.collectives)?;
    runtime.context.transport.open_network(session)?;
    let runtime = Arc::clone(runtime);
    session.offer_barrier(move || runtime.collectives.barrier(GROUP_ALL, Timeout::BLOCK));
    Ok(())
}
