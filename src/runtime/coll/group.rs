//! Defining, committing and deleting groups.
//!
//! Ids differ between ranks, so members recognise a group by a key made from its members and from
//! how many commits those members have begun before.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use super::{Call, Collectives, Lane, LaneId, Lanes, Rule, Team, Turn};
use crate::error::{ensure, error};
use crate::runtime::am::message::ActiveMessage;
use crate::runtime::am::send::am_send_or_log;
use crate::runtime::wait;
use crate::sync::{Padded, lock};
use crate::timeout::Deadline;
use crate::transport::shm::coll_buffers::Desk;
use crate::transport::shm::node::WaitChannel;
use crate::wire::Wire;
use crate::{Error, Rank, Result, Timeout};

pub const GROUP_ALL: u8 = 0;
const IDS: usize = 256;
const WITHDRAWAL_PATIENCE: Timeout = Timeout::from_millis(2000);
const COMMIT: Call = Call { name: "group_commit", rule: Rule::Meet, subject: 0 };

pub(super) struct Groups {
    pub lanes: Box<[Padded<Lanes>; IDS]>,
    /// Taken after a lane, never before.
    definitions: Mutex<BTreeMap<u8, Definition>>,
    /// By the hash of the members.
    commits: Mutex<HashMap<u64, Commits>>,
    /// The desks of deleted groups that other members still read.
    deleted: Mutex<Vec<Desk>>,
}

impl Default for Groups {
    fn default() -> Self {
        let lanes = Box::new(std::array::from_fn(|_| Padded::default()));
        Self {
            lanes,
            definitions: Mutex::default(),
            commits: Mutex::default(),
            deleted: Mutex::default(),
        }
    }
}

#[derive(Default)]
struct Definition {
    /// Ascending.
    members: Vec<Rank>,
    committed: bool,
}

#[derive(Default)]
struct Commits {
    next: u64,
    /// Attempts that a member has given up, and that the others therefore skip.
    withdrawn: BTreeSet<u64>,
}

/// One step of the hash behind group keys: the finaliser of SplitMix64.
fn mix(state: u64, value: u64) -> u64 {
    let x = (state ^ value).wrapping_add(0x9e37_79b9_7f4a_7c15);
    let x = (x ^ x >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let x = (x ^ x >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    x ^ x >> 31
}

fn hash(members: &[Rank]) -> u64 {
    members.iter().fold(0, |state, rank| mix(state, u64::from(*rank)))
}

#[cold]
fn no_such_group(id: u8) -> Error {
    error!(Group, "there is no group {id}")
}

impl Collectives {
    /// Every rank has met in init, so this group needs no commit.
    pub fn create_group_of_all(&self) -> Result<()> {
        let members: Vec<_> = (0..self.context.identity.size).collect();
        let team = self.next_team(&members)?;
        for id in LaneId::ALL {
            *self.groups.lanes[0].lock(id) = Some(Lane::new(&team, id));
        }
        lock(&self.groups.definitions).insert(GROUP_ALL, Definition { members, committed: true });
        Ok(())
    }

    fn next_team(&self, members: &[Rank]) -> Result<Arc<Team>> {
        self.free_deleted_groups();
        let hash = hash(members);
        let mut commits = lock(&self.groups.commits);
        let commits = commits.entry(hash).or_default();
        while commits.withdrawn.remove(&commits.next) {
            commits.next += 1;
        }
        let team = Team::new(self, mix(hash, commits.next), commits.next, members)?;
        commits.next += 1;
        Ok(team)
    }

    /// Makes an empty group with the lowest free id.
    pub fn group_create(&self) -> Result<u8> {
        let mut definitions = lock(&self.groups.definitions);
        let limit = (self.context.config.group_max as usize).min(IDS);
        let id = (0..limit).map(|id| id as u8).find(|id| !definitions.contains_key(id));
        let id = id.ok_or_else(|| error!(TooManyGroups, "all {limit} groups exist"))?;
        definitions.insert(id, Definition::default());
        Ok(id)
    }

    /// Adds a member. A group that was committed has to be committed again.
    pub fn group_add(&self, id: u8, rank: Rank) -> Result<()> {
        self.context.check_rank(rank)?;
        let mut definitions = lock(&self.groups.definitions);
        let members = &mut definitions.get_mut(&id).ok_or_else(|| no_such_group(id))?.members;
        let Err(place) = members.binary_search(&rank) else {
            return Err(error!(Rank, "rank {rank} is in group {id} already"));
        };
        members.insert(place, rank);
        drop(definitions);
        self.dissolve(id);
        Ok(())
    }

    /// Returns once every member has committed a group with the same members.
    pub fn group_commit(&self, id: u8, timeout: Timeout) -> Result<()> {
        if self.check_committed(id).is_ok() {
            return Ok(());
        }
        let deadline = Deadline::new(timeout);
        let mut lane = self.lock_lane(id, LaneId::Setup, &deadline)?;
        if self.check_committed(id).is_ok() {
            return Ok(());
        }
        let (members, rank) = (self.group_ranks(id)?, self.context.identity.rank);
        ensure!(members.contains(&rank), Group, "rank {rank} is not a member of group {id}");
        let team = loop {
            self.context.transport.poll_node()?;
            if let Some(withdrawn) = lane.take_if(|lane| self.is_withdrawn(lane.team())) {
                // Its commit had no bytes, so nobody can be reading its seat.
                drop(self.close_lane(withdrawn));
            }
            if lane.is_none() {
                *lane = Some(Lane::new(&self.next_team(&members)?, LaneId::Setup));
            }
            let team = Arc::clone(lane.as_ref().expect("just made").team());
            let mut turn = Turn::new(self, id, lane);
            if turn.pending().is_none() {
                turn.begin(COMMIT, &[])?;
            }
            let met = turn.complete_unless(&deadline, || self.is_withdrawn(&team))?.is_some();
            lane = turn.into_guard();
            if met {
                break team;
            }
        };
        for other in LaneId::ALL.into_iter().filter(|other| *other != LaneId::Setup) {
            *self.groups.lanes[usize::from(id)].lock(other) = Some(Lane::new(&team, other));
        }
        lock(&self.groups.definitions).get_mut(&id).ok_or_else(|| no_such_group(id))?.committed =
            true;
        Ok(())
    }

    fn is_withdrawn(&self, team: &Team) -> bool {
        let commits = lock(&self.groups.commits);
        commits
            .get(&hash(&team.members))
            .is_some_and(|commits| commits.withdrawn.contains(&team.attempt))
    }

    pub fn note_withdrawal(&self, members: u64, attempt: u64) {
        lock(&self.groups.commits).entry(members).or_default().withdrawn.insert(attempt);
    }

    pub fn check_committed(&self, id: u8) -> Result<()> {
        let committed =
            lock(&self.groups.definitions).get(&id).ok_or_else(|| no_such_group(id))?.committed;
        ensure!(committed, Group, "group {id} is not committed");
        Ok(())
    }

    /// Deletes a group here. Other members still finish what this rank has contributed to.
    pub fn group_delete(&self, id: u8) -> Result<()> {
        ensure!(id != GROUP_ALL, Group, "the group of all ranks cannot be deleted");
        self.dissolve(id);
        lock(&self.groups.definitions).remove(&id).map(drop).ok_or_else(|| no_such_group(id))
    }

    /// Undoes a commit, whole or begun. Threads that wait in the group give up.
    fn dissolve(&self, id: u8) {
        let lanes = &self.groups.lanes[usize::from(id)];
        // Waiters see it at their next tick at the latest, so it orders nothing.
        lanes.closing.fetch_add(1, Relaxed);
        let mut setup = lanes.lock(LaneId::Setup);
        if let Some(lane) = setup.take() {
            let team = Arc::clone(lane.team());
            let others = LaneId::ALL.into_iter().filter(|other| *other != LaneId::Setup);
            let others: Vec<_> = others.filter_map(|other| lanes.lock(other).take()).collect();
            if others.is_empty() {
                self.withdraw_commit(&team);
                drop(self.close_lane(lane));
            } else {
                self.bequeath(team.key);
                let desks: Vec<_> =
                    others.into_iter().chain([lane]).map(|lane| self.close_lane(lane)).collect();
                lock(&self.groups.deleted).extend(desks);
            }
            if let Some(definition) = lock(&self.groups.definitions).get_mut(&id) {
                definition.committed = false;
            }
            self.free_deleted_groups();
        }
        lanes.closing.fetch_sub(1, Relaxed);
    }

    /// Waits a little for members on other nodes to hear of it. One that the program tells to commit
    /// afterwards, say through MPI, would otherwise still count the withdrawn contribution.
    fn withdraw_commit(&self, team: &Team) {
        let message =
            ActiveMessage::Withdrawn { members: hash(&team.members), attempt: team.attempt };
        let mut tickets = Vec::new();
        for &rank in team.members.iter().filter(|rank| self.context.transport.is_present(**rank)) {
            match self.context.transport.map.local_rank(rank) {
                None => tickets.push(
                    self.context.transport.fabric().send_confirmed(rank, &[&message.to_bytes()]),
                ),
                Some(_) if rank != self.context.identity.rank => {
                    am_send_or_log(&self.context, rank, &message, &[])
                }
                Some(_) => {}
            }
        }
        // A member that is stopped hears of it later.
        let deadline = Deadline::new(WITHDRAWAL_PATIENCE);
        let _ = wait::until(
            &self.context,
            self.context.transport.event(WaitChannel::Progress),
            &deadline,
            |poll| {
                poll.describe(|| "group_delete: withdrawing an unfinished commit".into());
                tickets.retain(|ticket| self.context.transport.fabric().outcome(*ticket).is_none());
                Ok(tickets.is_empty().then_some(()))
            },
        );
    }

    pub fn free_deleted_groups(&self) {
        lock(&self.groups.deleted).retain(|desk| !desk.is_read());
    }

    /// How many groups exist, the group of all ranks included.
    pub fn group_count(&self) -> u32 {
        lock(&self.groups.definitions).len() as u32
    }

    /// A group's members, ascending.
    pub fn group_ranks(&self, id: u8) -> Result<Arc<[Rank]>> {
        let definitions = lock(&self.groups.definitions);
        Ok(definitions.get(&id).ok_or_else(|| no_such_group(id))?.members.as_slice().into())
    }
}
