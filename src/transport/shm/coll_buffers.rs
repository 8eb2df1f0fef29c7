//! Where the members of a group on one node leave their contributions for each other.
//!
//! Each member writes only its own slots and reads the others', so nobody holds anything that a death
//! could leave locked. A round's sequence number is the group's random key plus the round, so what an
//! earlier group has left in a slot cannot be mistaken for it.

use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicPtr, AtomicU64, fence};

use super::coll_slot::SlotRole::{self, Contribution, Subtree};
use super::coll_slot::{INLINE, KINDS, RankSlots, SLOT_SETS, SLOTS, Slot, Value};
use super::node::{Node, WaitChannel};
use crate::Result;
use crate::error::ensure;
use crate::memory::pool::ShmMapping;
use crate::peer_state::PeerState;
use crate::sync::event_count::EventCount;
use crate::sync::lock;

/// Where long contributions start in their pages. Large blocks from `malloc` start 16 bytes into a
/// page, and AMD's processors copy several times more slowly to just after the source's offset.
const OVERFLOW_START: usize = 1024;

fn find_slots(node: &Node, local_rank: usize, key: u64) -> Option<&RankSlots> {
    // Both loads pair with the Release stores in `ShmGroup::new`.
    let used = node.ranks()[local_rank].slot_sets_used.load(Acquire) as usize;
    (0..used).map(|set| node.slots(local_rank, set)).find(|slots| slots.key.load(Acquire) == key)
}

/// The signature and bytes that a rank contributed to a round, for a caller that need not be in the
/// group. That rank must be unable to go two rounds further meanwhile.
pub fn contribution(
    node: &Node,
    local_rank: usize,
    key: u64,
    kind: usize,
    round: u64,
) -> Option<(u64, Vec<u8>)> {
    let slot = &find_slots(node, local_rank, key)?.slots.get(kind)?[Contribution.index(round)];
    let mut overflow = None;
    let bytes =
        slot.shows(key.wrapping_add(round)).then(|| bytes_of(node, slot, &mut overflow).ok())??;
    Some((slot.signature(), bytes.to_vec()))
}

/// A slot's bytes, mapped through `overflow` if they are too long for it.
#[inline(always)]
fn bytes_of<'a>(
    node: &Node,
    slot: &'a Slot,
    overflow: &'a mut Option<ShmMapping>,
) -> Result<&'a [u8]> {
    let length = slot.length();
    let start = if length <= INLINE {
        slot.inline()
    } else {
        if overflow.as_ref().is_none_or(|mapping| mapping.range() != slot.range()) {
            *overflow = Some(node.pool.attach(slot.range())?);
        }
        overflow.as_ref().expect("just attached").mapping().bytes(OVERFLOW_START, length)
    };
    // SAFETY: the bytes are mapped, and their owner leaves them alone until all members have finished
    // the round.
    Ok(unsafe { std::slice::from_raw_parts(start, length) })
}

/// A group's members on this node, indexed from 0.
pub struct ShmGroup {
    node: Arc<Node>,
    key: u64,
    own_set: usize,
    me: usize,
    /// Each member's local rank, and its slots once they have been found.
    members: Box<[(usize, AtomicPtr<RankSlots>)]>,
    /// By kind, this rank's latest round. Only descriptions of waits read it, so it orders nothing.
    begun: [AtomicU64; KINDS],
}

impl ShmGroup {
    /// Takes a set of slots. This rank is among `local_ranks`.
    pub fn new(node: &Arc<Node>, key: u64, local_ranks: &[usize]) -> Result<Arc<Self>> {
        let mut spare = lock(&node.spare_slot_sets);
        let used = &node.own().slot_sets_used;
        let own_set = spare.pop().unwrap_or(used.load(Relaxed) as usize);
        ensure!(
            own_set < SLOT_SETS,
            TooManyGroups,
            "other members have not finished the collectives of hundreds of deleted groups"
        );
        // Both pair with the Acquire loads in `find_slots`.
        node.slots(node.me, own_set).key.store(key, Release);
        used.fetch_max(own_set as u32 + 1, Release);
        let me = local_ranks.iter().position(|rank| *rank == node.me).expect("a member");
        let members = local_ranks.iter().map(|rank| (*rank, AtomicPtr::default())).collect();
        Ok(Arc::new(Self {
            node: Arc::clone(node),
            key,
            own_set,
            me,
            members,
            begun: Default::default(),
        }))
    }

    #[inline]
    fn slots(&self, index: usize) -> Option<&RankSlots> {
        // The pointer is only a cache: the sequence numbers order what lies behind it.
        match NonNull::new(self.members[index].1.load(Relaxed)) {
            // SAFETY: it points into the memory of `self.node`.
            Some(slots) => Some(unsafe { slots.as_ref() }),
            None => self.look_for_slots(index),
        }
    }

    #[cold]
    fn look_for_slots(&self, index: usize) -> Option<&RankSlots> {
        let (local_rank, cache) = &self.members[index];
        let slots = find_slots(&self.node, *local_rank, self.key)?;
        cache.store(ptr::from_ref(slots).cast_mut(), Relaxed);
        Some(slots)
    }

    #[inline]
    fn own(&self) -> &RankSlots {
        self.slots(self.me).expect("taken in `new`")
    }

    #[inline(always)]
    fn published(&self, index: usize, kind: usize, role: SlotRole, round: u64) -> Option<&Slot> {
        Some(&self.slots(index)?.slots[kind][role.index(round)])
            .filter(|slot| slot.shows(self.key.wrapping_add(round)))
    }

    pub fn rounds_begun(&self, kind: usize) -> u64 {
        self.begun[kind].load(Relaxed)
    }

    /// `None` unless the member has arrived in that round.
    pub fn signature_of(&self, index: usize, kind: usize, round: u64) -> Option<u64> {
        self.published(index, kind, Contribution, round).map(Slot::signature)
    }

    /// Tells the others that this rank will contribute no more.
    pub fn close(&self) {
        // Pairs with `has_closed`: earlier contributions are visible.
        self.own().closed.store(self.key, Release);
    }

    pub fn has_closed(&self, index: usize) -> bool {
        // Pairs with `close`, and with `new` for slots that another group has taken over.
        let closed = |slots: &RankSlots| {
            slots.closed.load(Acquire) == self.key || slots.key.load(Acquire) != self.key
        };
        self.slots(index).is_some_and(closed)
    }
}

impl Drop for ShmGroup {
    fn drop(&mut self) {
        lock(&self.node.spare_slot_sets).push(self.own_set);
    }
}

/// One kind of collective of a group. A member starts a round only after finishing the last.
pub struct ShmColl {
    group: Arc<ShmGroup>,
    kind: usize,
    /// Parts of `group.node`, found once.
    event: NonNull<EventCount>,
    own: NonNull<RankSlots>,
    published: u64,
    /// By member and slot, the memory of bytes that are too long for the slot.
    overflow: Vec<[Option<ShmMapping>; SLOTS]>,
}

// SAFETY: the pointers are to `Sync` values that `group` keeps alive.
unsafe impl Send for ShmColl {}

impl ShmColl {
    pub fn new(group: &Arc<ShmGroup>, kind: usize) -> Self {
        let event = group.node.group_event(group.key.wrapping_add(kind as u64)).into();
        let overflow = group.members.iter().map(|_| Default::default()).collect();
        Self {
            group: Arc::clone(group),
            kind,
            event,
            own: group.own().into(),
            published: 0,
            overflow,
        }
    }

    #[inline(always)]
    pub fn size(&self) -> usize {
        self.group.members.len()
    }

    /// Woken by the members that see a round complete on this node. It lives as long as `node`.
    #[inline(always)]
    pub fn event<'a>(&self, node: &'a Arc<Node>) -> &'a EventCount {
        assert!(Arc::ptr_eq(node, &self.group.node));
        // SAFETY: it points into the memory of `node`.
        unsafe { self.event.as_ref() }
    }

    #[inline(always)]
    fn own(&self) -> &RankSlots {
        // SAFETY: it points into the memory of `self.group.node`.
        unsafe { self.own.as_ref() }
    }

    #[inline(always)]
    fn own_slot(&self, role: SlotRole, round: u64) -> &Slot {
        &self.own().slots[self.kind][role.index(round)]
    }

    #[inline(always)]
    fn sequence(&self, round: u64) -> u64 {
        self.group.key.wrapping_add(round)
    }

    /// Copies this rank's contribution into place, where nobody looks before [`Self::publish`].
    #[inline(always)]
    pub fn stage(&mut self, round: u64, signature: u64, bytes: &[u8]) -> Result<()> {
        self.write(Contribution, round, signature, bytes)
    }

    /// As `stage`, where `fill` writes the `length` bytes.
    #[inline(always)]
    pub fn stage_with(
        &mut self,
        round: u64,
        signature: u64,
        length: usize,
        fill: impl FnOnce(&mut [u8]),
    ) -> Result<()> {
        if length > INLINE {
            return self.overflow(Contribution, round, signature, length).map(fill);
        }
        let bytes = &mut [0; INLINE][..length];
        fill(bytes);
        self.stage(round, signature, bytes)
    }

    #[inline(always)]
    pub fn publish(&mut self, round: u64) {
        self.published = round;
        self.group.begun[self.kind].store(round, Relaxed);
        self.own_slot(Contribution, round).publish(self.sequence(round));
        // Pairs with the other members' fences here and in `EventCount::prepare_wait`: the last to
        // arrive sees all contributions, and sees anyone who sleeps for want of this one.
        fence(SeqCst);
    }

    #[inline(always)]
    fn write(&mut self, role: SlotRole, round: u64, signature: u64, bytes: &[u8]) -> Result<()> {
        if bytes.len() > INLINE {
            return self
                .overflow(role, round, signature, bytes.len())
                .map(|target| target.copy_from_slice(bytes));
        }
        self.own_slot(role, round).fill(signature, bytes);
        Ok(())
    }

    /// Makes one of this rank's slots refer to `length` bytes, and lends them.
    fn overflow(
        &mut self,
        role: SlotRole,
        round: u64,
        signature: u64,
        length: usize,
    ) -> Result<&mut [u8]> {
        let overflow = &mut self.overflow[self.group.me][role.index(round)];
        let end = OVERFLOW_START + length;
        if overflow.as_ref().is_none_or(|memory| memory.mapping().length() < end) {
            crate::os::memory::check_capacity(end as u64)?;
            *overflow = Some(self.group.node.pool.allocate(end as u64)?);
        }
        let memory = overflow.as_ref().expect("just made");
        self.group.own().slots[self.kind][role.index(round)].refer(
            signature,
            memory.range(),
            length,
        );
        // SAFETY: `bytes` checks the range, and everyone has finished with the slot's last round.
        Ok(unsafe {
            std::slice::from_raw_parts_mut(memory.mapping().bytes(OVERFLOW_START, length), length)
        })
    }

    #[inline(always)]
    pub fn has_arrived(&self, index: usize, round: u64) -> bool {
        self.group.published(index, self.kind, Contribution, round).is_some()
    }

    /// The signature of a member that has arrived.
    #[inline(always)]
    pub fn signature(&self, index: usize, round: u64) -> u64 {
        self.group.signature_of(index, self.kind, round).expect("a member that has arrived")
    }

    /// The signature and bytes of a member that has arrived, or this rank's staged ones. The bytes
    /// stay in place until this rank finishes the round.
    #[inline(always)]
    pub fn read(&mut self, index: usize, round: u64) -> Result<(u64, &[u8])> {
        self.read_slot(index, Contribution.index(round))
    }

    #[inline(always)]
    fn read_slot(&mut self, index: usize, number: usize) -> Result<(u64, &[u8])> {
        let slot =
            &self.group.slots(index).expect("a member that has arrived").slots[self.kind][number];
        Ok((slot.signature(), bytes_of(&self.group.node, slot, &mut self.overflow[index][number])?))
    }

    /// A copy of a published slot, if it holds its bytes itself.
    pub fn load(&mut self, index: usize, role: SlotRole, round: u64) -> Option<Value> {
        self.group
            .published(index, self.kind, role, round)
            .filter(|slot| slot.length() <= INLINE)?;
        let (signature, bytes) = self.read_slot(index, role.index(round)).ok()?;
        Some(Value::new(signature, bytes))
    }

    pub fn store(&self, role: SlotRole, round: u64, value: &Value) {
        let slot = self.own_slot(role, round);
        slot.fill(value.signature, value.bytes());
        slot.publish(self.sequence(round));
    }

    /// For the leader: passes on the result of a round that spans nodes.
    pub fn publish_result(&mut self, round: u64, bytes: &[u8]) -> Result<()> {
        self.write(Subtree, round, 0, bytes)?;
        self.own_slot(Subtree, round).publish(self.sequence(round));
        Ok(())
    }

    pub fn result(&mut self, round: u64) -> Result<Option<&[u8]>> {
        let is_there = self.group.published(0, self.kind, Subtree, round).is_some();
        is_there.then(|| Ok(self.read_slot(0, Subtree.index(round))?.1)).transpose()
    }

    /// Says whether this rank's service thread wants to be woken when a member arrives.
    pub fn set_background(&self, is_on: bool) {
        self.own().background[self.kind].store(is_on.into(), Relaxed);
        // Pairs with the fence in `publish`: an arriving member sees the flag, or the caller sees it arrive.
        fence(SeqCst);
    }

    /// To be called after `publish`.
    pub fn wake_background_leader(&self) {
        let group = &self.group;
        if group.me != 0
            && group.slots(0).is_some_and(|slots| slots.background[self.kind].load(Relaxed) != 0)
        {
            group.node.ranks()[group.members[0].0].event(WaitChannel::Service).wake_after_fence();
        }
    }

    /// Says that this rank has read all that it needs of the round.
    #[inline(always)]
    pub fn finish(&self, round: u64) {
        // Pairs with `is_read`.
        self.own().finished[self.kind].store(self.sequence(round), Release);
    }

    /// Whether no other member will read this rank's contributions any more.
    pub fn is_read(&self) -> bool {
        let group = &self.group;
        let has_finished = |index: usize| {
            // Pairs with `finish`.
            let finished = group.slots(index).map(|slots| slots.finished[self.kind].load(Acquire));
            finished == Some(self.sequence(self.published))
                || group.has_closed(index)
                || group.node.ranks()[group.members[index].0].liveness.peer_state()
                    != PeerState::Present
        };
        self.published == 0 || (0..self.size()).filter(|index| *index != group.me).all(has_finished)
    }
}

impl Drop for ShmColl {
    fn drop(&mut self) {
        // A rank may leave while others still read. That memory then goes when the job ends.
        if !self.is_read() {
            self.overflow[self.group.me]
                .iter_mut()
                .flatten()
                .for_each(|memory| memory.frees = false);
        }
    }
}
