//! Defining, committing and deleting groups.
//!
//! Commits of equal members normally pair up in the order of the calls. But threads may commit
//! several such groups at once, in another order on each rank. So a commit's round also compares
//! where the group stands, by order of creation, among the uncommitted groups of those members. If
//! all ranks have equally many but mean different ones, each commit goes on to a second round under
//! a key made from that place, and there meets its true partners. The exception is members that all
//! have one thread and wait in the call: they could never meet, so they mean the order of the calls.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use super::accumulator::CollOp;
use super::commit_order::{CommitOrder, mix};
use super::context::{Call, CollContext};
use super::guard::CollGuard;
use super::signature::{Collective, Signature};
use super::table::{ContextTable, GROUP_IDS, Locked};
use super::topology::{CollKind, GroupTopology};
use crate::error::{ensure, error};
use crate::memory::reduce_op::{Combine, Datatype, Operation};
use crate::os::thread::is_only_thread;
use crate::runtime::am::message::ActiveMessage;
use crate::runtime::am::send::am_send_or_log;
use crate::runtime::context::Context;
use crate::runtime::wait;
use crate::sync::lock;
use crate::timeout::Deadline;
use crate::transport::shm::node::WaitChannel;
use crate::wire::Wire;
use crate::{Error, Rank, Result, Timeout};

pub const GROUP_ALL: u8 = 0;
/// How long deleting a half-committed group waits for the other nodes to hear of it.
const WITHDRAWAL_TIMEOUT: Timeout = Timeout::from_millis(2000);
const MAX: CollOp =
    CollOp::Reduce(Combine { operation: Operation::Max, datatype: Datatype::U64, scale: None });

pub struct Groups {
    context: Arc<Context>,
    table: Arc<ContextTable>,
    /// Taken after a lock of the table, never before.
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    definitions: BTreeMap<u8, Definition>,
    created: u64,
    order: CommitOrder,
}

#[derive(Default)]
struct Definition {
    /// Ascending.
    members: Vec<Rank>,
    committed: bool,
    /// Counts the groups that this rank has created.
    age: u64,
    /// Set when the first of the uncommitted groups with these members begins its commit.
    place: Option<Place>,
}

#[derive(Clone, Copy, Default)]
struct Place {
    /// A hash of that first commit's key and of how many such groups there were.
    batch: u64,
    /// This group's place among them, by order of creation.
    index: u64,
    /// Whether there are several such groups, and this rank may be committing more than one at a time.
    may_overlap: bool,
}

impl Place {
    /// With each word's complement beside it, a maximum over the members shows whether they agree.
    fn contribution(self) -> [u64; 5] {
        [self.batch, !self.batch, self.index, !self.index, self.may_overlap.into()]
    }

    fn is_crosswise(maximum: &[u8]) -> bool {
        let [batch, not_batch, index, not_index, may_overlap]: [u64; 5] =
            bytemuck::pod_read_unaligned(maximum);
        batch == !not_batch && index != !not_index && may_overlap != 0
    }
}

impl State {
    fn get(&mut self, id: u8) -> Result<&mut Definition> {
        self.definitions.get_mut(&id).ok_or_else(|| no_such_group(id))
    }

    /// The place of group `id`, whose commit is about to begin under `key`.
    fn place(&mut self, id: u8, key: u64, timeout: Timeout) -> Result<Place> {
        if self.get(id)?.place.is_none() {
            let members = self.get(id)?.members.clone();
            let is_alike =
                |it: &&mut Definition| !it.committed && it.place.is_none() && it.members == members;
            let mut alike: Vec<_> = self.definitions.values_mut().filter(is_alike).collect();
            alike.sort_by_key(|definition| definition.age);
            let batch = mix(key, alike.len() as u64);
            let may_overlap = alike.len() > 1 && (timeout == Timeout::TEST || !is_only_thread());
            for (definition, index) in alike.into_iter().zip(0..) {
                definition.place = Some(Place { batch, index, may_overlap });
            }
        }
        Ok(self.get(id)?.place.expect("just set"))
    }
}

#[cold]
fn no_such_group(id: u8) -> Error {
    error!(Group, "there is no group {id}")
}

impl Groups {
    pub fn new(context: &Arc<Context>, table: &Arc<ContextTable>) -> Self {
        Self { context: Arc::clone(context), table: Arc::clone(table), state: Mutex::default() }
    }

    /// Every rank has met in init, so this group needs no commit.
    pub fn create_group_of_all(&self) -> Result<()> {
        let members: Vec<_> = (0..self.context.identity.size).collect();
        let key = lock(&self.state).order.next_key(&members);
        let topology = GroupTopology::new(&self.context, key, &members.as_slice().into())?;
        for kind in CollKind::ALL {
            *self.table.group(GROUP_ALL).lock(kind) = Some(self.table.open(&topology, kind));
        }
        let definition = Definition { members, committed: true, ..Definition::default() };
        lock(&self.state).definitions.insert(GROUP_ALL, definition);
        Ok(())
    }

    /// Makes an empty group with the lowest free id.
    pub fn create(&self) -> Result<u8> {
        let mut state = lock(&self.state);
        let limit = (self.context.config.group_max as usize).min(GROUP_IDS);
        let id = (0..limit).map(|id| id as u8).find(|id| !state.definitions.contains_key(id));
        let id = id.ok_or_else(|| error!(TooManyGroups, "all {limit} groups exist"))?;
        state.created += 1;
        let definition = Definition { age: state.created, ..Definition::default() };
        state.definitions.insert(id, definition);
        Ok(id)
    }

    /// Adds a member. A group that was committed has to be committed again.
    pub fn add(&self, id: u8, rank: Rank) -> Result<()> {
        self.context.check_rank(rank)?;
        let mut state = lock(&self.state);
        let definition = state.get(id)?;
        let Err(index) = definition.members.binary_search(&rank) else {
            return Err(error!(Rank, "rank {rank} is in group {id} already"));
        };
        definition.members.insert(index, rank);
        definition.place = None;
        drop(state);
        self.uncommit(id);
        Ok(())
    }

    /// Returns once every member has committed a group with the same members.
    pub fn commit(&self, id: u8, timeout: Timeout) -> Result<()> {
        self.commit_under(id, None, &Deadline::new(timeout))
    }

    /// With `agreed`, the members already have a key that names the group.
    pub fn commit_under(&self, id: u8, mut agreed: Option<u64>, deadline: &Deadline) -> Result<()> {
        if self.check_committed(id).is_ok() {
            return Ok(());
        }
        let mut locked = self.table.lock(id, CollKind::Setup, deadline)?;
        if self.check_committed(id).is_ok() {
            return Ok(());
        }
        let (members, rank) = (self.ranks(id)?, self.context.identity.rank);
        ensure!(members.contains(&rank), Group, "rank {rank} is not a member of group {id}");
        let is_withdrawn =
            |state: &CollContext| lock(&self.state).order.is_withdrawn(state.topology().key);
        let topology = loop {
            self.context.transport.poll_node()?;
            if let Some(withdrawn) = locked.take_if(|state| is_withdrawn(state)) {
                lock(&self.state).order.forget(withdrawn.topology().key);
                self.table.close(withdrawn, false);
            }
            let mut guard = match locked.is_some() {
                true => CollGuard::new(&self.table, id, locked),
                false => {
                    self.begin_commit(id, &members, agreed.take(), deadline.timeout(), locked)?
                }
            };
            let topology = guard.topology();
            let verdict = guard.complete_unless(deadline, &is_withdrawn)?.map(Place::is_crosswise);
            locked = guard.into_locked();
            match verdict {
                Some(false) => break topology,
                Some(true) => {
                    let Place { batch, index, .. } =
                        lock(&self.state).place(id, topology.key, deadline.timeout())?;
                    agreed = Some(mix(batch, index));
                    self.table.close(locked.take().expect("it was in use"), true);
                }
                None => {}
            }
        };
        for kind in CollKind::ALL.into_iter().filter(|kind| *kind != CollKind::Setup) {
            *self.table.group(id).lock(kind) = Some(self.table.open(&topology, kind));
        }
        lock(&self.state).get(id)?.committed = true;
        Ok(())
    }

    fn begin_commit<'a>(
        &'a self,
        id: u8,
        members: &Arc<[Rank]>,
        agreed: Option<u64>,
        timeout: Timeout,
        mut locked: Locked<'a>,
    ) -> Result<CollGuard<'a>> {
        self.table.free_retired();
        let mut state = lock(&self.state);
        let key = agreed.unwrap_or_else(|| state.order.next_key(members));
        let place =
            if agreed.is_some() { Place::default() } else { state.place(id, key, timeout)? };
        drop(state);
        let topology = GroupTopology::new(&self.context, key, members)?;
        *locked = Some(self.table.open(&topology, CollKind::Setup));
        let mut guard = CollGuard::new(&self.table, id, locked);
        let call = Call::new(Signature::new(Collective::Commit, 0), MAX);
        guard.begin(call, bytemuck::bytes_of(&place.contribution())).map(|()| guard)
    }

    pub fn on_withdrawn(&self, key: u64) {
        lock(&self.state).order.withdraw(key);
    }

    pub fn check_committed(&self, id: u8) -> Result<()> {
        ensure!(lock(&self.state).get(id)?.committed, Group, "group {id} is not committed");
        Ok(())
    }

    pub fn committed_size(&self, id: u8) -> Result<usize> {
        self.check_committed(id)?;
        Ok(lock(&self.state).get(id)?.members.len())
    }

    /// Waits until no other thread is in that kind of collective on a committed group.
    #[inline(always)]
    pub fn enter(&self, id: u8, kind: CollKind, deadline: &Deadline) -> Result<CollGuard<'_>> {
        let locked = self.table.lock(id, kind, deadline)?;
        if locked.is_none() || kind == CollKind::Setup {
            self.check_committed(id)?;
            ensure!(locked.is_some(), Group, "group {id} is being deleted");
        }
        Ok(CollGuard::new(&self.table, id, locked))
    }

    /// Deletes a group here. Other members still finish what this rank has contributed to.
    pub fn delete(&self, id: u8) -> Result<()> {
        ensure!(id != GROUP_ALL, Group, "the group of all ranks cannot be deleted");
        self.uncommit(id);
        lock(&self.state).definitions.remove(&id).map(drop).ok_or_else(|| no_such_group(id))
    }

    /// Undoes a commit, whole or begun. Threads that wait in the group give up.
    fn uncommit(&self, id: u8) {
        let contexts = self.table.group(id);
        contexts.deleting.fetch_add(1, Relaxed);
        let mut locked = contexts.lock(CollKind::Setup);
        if let Some(setup) = locked.take() {
            let others = CollKind::ALL.into_iter().filter(|kind| *kind != CollKind::Setup);
            let others: Vec<_> = others.filter_map(|kind| contexts.lock(kind).take()).collect();
            let was_committed = !others.is_empty();
            // Even a commit that is unfinished here may have succeeded on other members.
            self.announce_deletion(setup.topology());
            if !was_committed {
                self.withdraw_commit(setup.topology());
            }
            others
                .into_iter()
                .chain([setup])
                .for_each(|state| self.table.close(state, was_committed));
            if let Ok(definition) = lock(&self.state).get(id) {
                definition.committed = false;
            }
            self.table.free_retired();
        }
        contexts.deleting.fetch_sub(1, Relaxed);
    }

    /// The members of this node see a deletion in shared memory. Other nodes would wait for the leader.
    fn announce_deletion(&self, topology: &GroupTopology) {
        let (key, rank) = (topology.key, self.context.identity.rank);
        self.table.partials.forward_unfinished(Some(key));
        for receiver in topology.receivers(0).filter(|_| topology.is_leader()) {
            am_send_or_log(&self.context, receiver, &ActiveMessage::Deleted { key, rank }, &[]);
        }
    }

    /// Waits a little for members on other nodes to hear of it. One that the program tells to commit
    /// afterwards, say through MPI, would otherwise still count the withdrawn contribution.
    fn withdraw_commit(&self, topology: &GroupTopology) {
        let (transport, message) =
            (&self.context.transport, ActiveMessage::Withdrawn { key: topology.key });
        // Once a member has gone, no commit of these members can follow, and all of them would send.
        if !topology.members.iter().all(|rank| transport.is_present(*rank)) {
            return;
        }
        let mut tickets = Vec::new();
        for &rank in topology.members.iter().filter(|rank| **rank != self.context.identity.rank) {
            match transport.map.local_rank(rank) {
                None => {
                    tickets.push(transport.fabric().send_confirmed(rank, &[&message.to_bytes()]))
                }
                Some(_) => am_send_or_log(&self.context, rank, &message, &[]),
            }
        }
        // A member that is stopped hears of it later.
        let deadline = Deadline::new(WITHDRAWAL_TIMEOUT);
        let _ =
            wait::until(&self.context, transport.event(WaitChannel::Progress), &deadline, |poll| {
                poll.describe(|| "group_delete: withdrawing an unfinished commit".into());
                tickets.retain(|ticket| transport.fabric().outcome(*ticket).is_none());
                Ok(tickets.is_empty().then_some(()))
            });
    }

    /// How many groups exist, the group of all ranks included.
    pub fn count(&self) -> u32 {
        lock(&self.state).definitions.len() as u32
    }

    /// A group's members, ascending.
    pub fn ranks(&self, id: u8) -> Result<Arc<[Rank]>> {
        Ok(lock(&self.state).get(id)?.members.as_slice().into())
    }
}
