//! Init: building a runtime together with the other ranks.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::os::fd::OwnedFd;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, OnceLock, Weak};

use super::coll::GROUP_ALL;
use super::context::{Context, Identity};
use super::current::{self, CURRENT, INIT_LOCK};
use super::finalize::{self, watch_process};
use super::parts::Runtime;
use crate::bootstrap::{LauncherLink, Placement, Session, Start};
use crate::diagnostics::wait_table::{Owner, WaitTable};
use crate::error::ensure;
use crate::memory::pool::Pool;
use crate::peer_state::PeerState;
use crate::sync::{epoch, lock};
use crate::timeout::Deadline;
use crate::transport::Transport;
use crate::transport::rank_map::RankMap;
use crate::transport::shm::node::Node;
use crate::transport::shm::queued::Options;
use crate::wire::Wire;
use crate::{Config, Rank, Result, Timeout, log, observe, os, settings};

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
            os::thread::make_room_in_default_stacks();
            epoch::prepare();
            epoch::collect();
            let config = config.clone();
            none.insert(Start::begin(config.sn_port, create_shared_memory, move |session| {
                join(session, config)
            })?)
        }
    };
    let outcome = start.finish(&Deadline::new(timeout));
    if !outcome.as_ref().is_err_and(|error| error.is_timeout()) {
        *starting = None;
    }
    let joined = outcome?;
    joined.0.iter().try_for_each(|runtime| begin_observing(&runtime.context))?;
    let runtime = joined.into_runtime();
    watch_process();
    // A launcher may end this process at any time. A program that runs by itself keeps its buffering.
    let has_gaspi_run =
        lock(&runtime.context.launcher).as_ref().is_some_and(LauncherLink::is_connected);
    if has_gaspi_run || runtime.identity().size > 1 {
        os::streams::flush_stdout_by_line();
    }
    current::publish(runtime);
    Ok(())
}

fn begin_observing(context: &Context) -> Result<()> {
    let Identity { rank, size, .. } = context.identity;
    let on_node = (0..size).map(|peer| context.transport.map.local_rank(peer).is_some());
    let launcher = lock(&context.launcher).clone().unwrap_or_default();
    observe::begin(rank, on_node, launcher.clone())?;
    if observe::is_on()
        && let Err(error) = launcher.before_end(observe::write_now)
    {
        log::line(format_args!("statistics and traces will be lost if the job is ended: {error}"));
    }
    Ok(())
}

/// Runs on one rank of each node.
fn create_shared_memory(placement: &Placement) -> Result<Vec<OwnedFd>> {
    Pool::create_files(if placement.wants_fabric { 0 } else { placement.local_ranks().count() })
}

/// Whether the ranks on this kernel outnumber the cores that they have between them.
fn is_oversubscribed(placement: &Placement) -> bool {
    let own = rustix::thread::sched_getaffinity(None).map_or(0, |cores| cores.count() as usize);
    // This is below the affinity mask only where a cgroup rations processor time.
    let ration = std::thread::available_parallelism().map_or(usize::MAX, usize::from);
    placement.ranks_on_kernel > if ration < own { ration } else { placement.cores_on_kernel }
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
            // Init has failed already.
            let _ = finalize::close(runtime, PeerState::Dead);
        }
    }
}

/// Builds this rank's runtime between the two allgathers of start-up.
fn join(session: &mut Session, config: Config) -> Result<Joined> {
    let placement = session.placement().clone();
    let (rank, map) = (placement.rank, RankMap::new(&placement));
    let files = if placement.wants_fabric { Pool::create_files(1)? } else { session.take_files() };
    let local_rank = map.local_rank(rank).expect("a rank is on its own node");
    let node = Node::open(files, local_rank, map.local_ranks.len())?;
    let identity = Identity {
        rank,
        size: placement.size() as Rank,
        local_rank: placement.local_rank_of[usize::from(rank)],
        local_size: placement.local_ranks().count() as Rank,
    };
    let salt = u64::take(&mut &placement.secret[..]).expect("32 bytes");
    let launcher = session.launcher();
    let wait_table = WaitTable::new(&Owner {
        job: BuildHasherDefault::<DefaultHasher>::default().hash_one(placement.secret),
        rank,
        size: identity.size,
        pid: std::process::id(),
        has_gaspi_run: launcher.is_connected(),
        node_ranks: placement.local_ranks().collect(),
    })?;
    launcher.publish_wait_table(wait_table.file());
    let (use_cma, oversubscribed) = (settings::PROCESS_VM.get()?, is_oversubscribed(&placement));
    let options = Options { rank, salt, oversubscribed, use_cma };
    let runtime = Arc::new_cyclic(|handler: &Weak<Runtime>| {
        let context = Context {
            config,
            identity,
            oversubscribed,
            closed: AtomicBool::new(false),
            transport: Transport::new(map, node, options, handler.clone()),
            launcher: Mutex::new(Some(launcher)),
            wait_table,
            wait_remark: OnceLock::new(),
        };
        Runtime::new(context)
    });
    let joined = Joined(Some(Arc::clone(&runtime)));
    open(&runtime, session).map(|()| joined)
}

fn open(runtime: &Arc<Runtime>, session: &mut Session) -> Result<()> {
    runtime.groups.create_group_of_all()?;
    runtime.service.start(&runtime.context, &runtime.coll_contexts)?;
    runtime.standby.start()?;
    runtime.context.transport.open_network(session, runtime.context.config.network_device)?;
    let runtime = Arc::clone(runtime);
    session.offer_barrier(move || runtime.collectives.barrier(GROUP_ALL, Timeout::BLOCK));
    Ok(())
}
