//! Where the members of a group on one node leave their contributions for each other.
//!
//! Each member writes only its own seat and reads the others', so nobody holds anything that another
//! needs. Stamps count from the group's random key, so a seat's earlier groups cannot be mistaken
//! for this one.

use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicPtr, AtomicU64, fence};

use super::coll_slot::{INLINE, Post};
use super::node::Node;
use crate::Result;
use crate::error::ensure;
use crate::memory::pool::ShmMapping;
use crate::os::mapping::Shared;
use crate::peer_state::PeerState;
use crate::sync::event_count::EventCount;
use crate::sync::{Padded, lock};

/// Seats per rank: its groups, and as many deleted ones that a slow member still reads.
pub const SEATS: usize = 512;
/// The kinds of collective that run side by side on one group.
pub const LANES: usize = 4;
/// Rounds use the first two posts in turn. The third is for a result from other nodes.
const POSTS: usize = 3;
const RESULT: usize = 2;

#[repr(C)]
pub struct Seat {
    key: AtomicU64,
    /// Equals `key` once the member has deleted the group.
    closed: AtomicU64,
    /// By lane, the stamp of the last round that the member has finished reading.
    finished: Padded<[AtomicU64; LANES]>,
    posts: [[Post; POSTS]; LANES],
}

// SAFETY: `repr(C)`, and atomics only.
unsafe impl Shared for Seat {}

fn find_seat(node: &Node, member: usize, key: u64) -> Option<&Seat> {
    // Both pair with the Release stores in `Table::new`.
    let used = node.ranks()[member].seats_used.load(Acquire) as usize;
    (0..used).map(|seat| node.seat(member, seat)).find(|seat| seat.key.load(Acquire) == key)
}

/// What `member` contributed to a round, for a rank that need not be in the group. The member must
/// be unable to go two rounds further meanwhile.
pub fn contribution(
    node: &Node,
    member: usize,
    key: u64,
    lane: usize,
    round: u64,
) -> Option<Vec<u8>> {
    let post = &find_seat(node, member, key)?.posts.get(lane)?[round as usize % 2];
    let shown = post.shows(key.wrapping_add(round));
    let mut overflow = None;
    let (start, length) = shown.then(|| locate(node, post, &mut overflow).ok())??;
    // SAFETY: the bytes are mapped, and their owner leaves them alone, as said above.
    Some(unsafe { std::slice::from_raw_parts(start, length) }.to_vec())
}

/// Where a post's bytes are, mapped through `overflow` if they are too long for it.
#[inline(always)]
fn locate(
    node: &Node,
    post: &Post,
    overflow: &mut Option<ShmMapping>,
) -> Result<(*const u8, usize)> {
    let length = post.length();
    if length <= INLINE {
        return Ok((post.inline(), length));
    }
    let extent = match overflow {
        Some(extent) if extent.range() == post.place() => extent,
        _ => attach(node, post, overflow)?,
    };
    Ok((extent.mapping().bytes(0, length), length))
}

#[cold]
fn attach<'a>(
    node: &Node,
    post: &Post,
    overflow: &'a mut Option<ShmMapping>,
) -> Result<&'a mut ShmMapping> {
    Ok(overflow.insert(node.pool.attach(post.place())?))
}

/// A group's members on this node, numbered from 0.
pub struct Table {
    node: Arc<Node>,
    key: u64,
    own_seat: usize,
    me: usize,
    /// Each one's number on the node, and its seat once that has been found.
    members: Box<[(usize, AtomicPtr<Seat>)]>,
}

impl Table {
    /// Takes a seat. `members` are numbers on the node, this rank's among them.
    pub fn new(node: &Arc<Node>, key: u64, members: &[usize]) -> Result<Arc<Self>> {
        let mut spare = lock(&node.spare_seats);
        let used = &node.own().seats_used;
        let own_seat = spare.pop().unwrap_or(used.load(Relaxed) as usize);
        ensure!(
            own_seat < SEATS,
            TooManyGroups,
            "other members have not finished the collectives of hundreds of deleted groups"
        );
        // Both pair with the Acquire loads in `find_seat`.
        node.seat(node.me, own_seat).key.store(key, Release);
        used.fetch_max(own_seat as u32 + 1, Release);
        let me = members.iter().position(|member| *member == node.me).expect("a member");
        let members = members.iter().map(|member| (*member, AtomicPtr::default())).collect();
        Ok(Arc::new(Self { node: Arc::clone(node), key, own_seat, me, members }))
    }

    #[inline]
    fn seat(&self, index: usize) -> Option<&Seat> {
        // The pointer is only a cache: the stamps order what lies behind it.
        match NonNull::new(self.members[index].1.load(Relaxed)) {
            // SAFETY: it points into the memory of `self.node`.
            Some(seat) => Some(unsafe { seat.as_ref() }),
            None => self.look_for_seat(index),
        }
    }

    #[cold]
    fn look_for_seat(&self, index: usize) -> Option<&Seat> {
        let (member, cache) = &self.members[index];
        let seat = find_seat(&self.node, *member, self.key)?;
        cache.store(ptr::from_ref(seat).cast_mut(), Relaxed);
        Some(seat)
    }

    #[inline]
    fn own(&self) -> &Seat {
        self.seat(self.me).expect("taken in `new`")
    }

    /// Tells the others that this rank will contribute no more.
    pub fn close(&self) {
        // Pairs with `has_closed`: earlier contributions are visible.
        self.own().closed.store(self.key, Release);
    }

    pub fn has_closed(&self, index: usize) -> bool {
        // Pairs with `close`, and with `new` for a seat that has been taken again.
        let closed = |seat: &Seat| {
            seat.closed.load(Acquire) == self.key || seat.key.load(Acquire) != self.key
        };
        self.seat(index).is_some_and(closed)
    }
}

impl Drop for Table {
    fn drop(&mut self) {
        lock(&self.node.spare_seats).push(self.own_seat);
    }
}

/// One lane of a table. Rounds count from 1, and a member starts one after finishing the last.
pub struct Desk {
    table: Arc<Table>,
    lane: usize,
    /// Parts of `table.node`, found once.
    event: NonNull<EventCount>,
    own: NonNull<Seat>,
    published: u64,
    /// By member and post, the memory of contributions that are too long for it.
    overflow: Vec<[Option<ShmMapping>; POSTS]>,
}

// SAFETY: the pointers are to `Sync` values that `table` keeps alive.
unsafe impl Send for Desk {}

impl Desk {
    pub fn new(table: &Arc<Table>, lane: usize) -> Self {
        let event = table.node.group_event(table.key.wrapping_add(lane as u64)).into();
        let overflow = table.members.iter().map(|_| Default::default()).collect();
        Self {
            table: Arc::clone(table),
            lane,
            event,
            own: table.own().into(),
            published: 0,
            overflow,
        }
    }

    #[inline(always)]
    pub fn table(&self) -> &Table {
        &self.table
    }

    #[inline(always)]
    pub fn size(&self) -> usize {
        self.table.members.len()
    }

    /// Rung by the members that see a round complete on this node. It lives as long as `node`.
    #[inline(always)]
    pub fn event<'a>(&self, node: &'a Arc<Node>) -> &'a EventCount {
        assert!(Arc::ptr_eq(node, &self.table.node));
        // SAFETY: it points into the memory of `node`.
        unsafe { self.event.as_ref() }
    }

    #[inline(always)]
    fn own(&self) -> &Seat {
        // SAFETY: it points into the memory of `self.table.node`.
        unsafe { self.own.as_ref() }
    }

    #[inline(always)]
    fn stamp(&self, round: u64) -> u64 {
        self.table.key.wrapping_add(round)
    }

    /// Copies this rank's contribution into place, where nobody looks before [`Desk::publish`].
    #[inline(always)]
    pub fn stage(&mut self, round: u64, bytes: &[u8]) -> Result<()> {
        self.write(round as usize % 2, bytes)
    }

    #[inline(always)]
    pub fn publish(&mut self, round: u64) {
        self.published = round;
        self.own().posts[self.lane][round as usize % 2].publish(self.stamp(round));
        // Pairs with the other members' fences here and in `EventCount::arm`: the last to arrive sees all
        // contributions, and the event armed if anyone sleeps for want of this one.
        fence(SeqCst);
    }

    /// As `stage`, where `fill` writes the `length` bytes.
    #[inline(always)]
    pub fn stage_with(
        &mut self,
        round: u64,
        length: usize,
        fill: impl FnOnce(&mut [u8]),
    ) -> Result<()> {
        if length > INLINE {
            return self.overflow(round as usize % 2, length).map(fill);
        }
        let bytes = &mut [0; INLINE][..length];
        fill(bytes);
        self.stage(round, bytes)
    }

    #[inline(always)]
    fn write(&mut self, post: usize, bytes: &[u8]) -> Result<()> {
        if bytes.len() > INLINE {
            return self.overflow(post, bytes.len()).map(|target| target.copy_from_slice(bytes));
        }
        self.own().posts[self.lane][post].fill(bytes);
        Ok(())
    }

    /// Makes one of this rank's posts refer to `length` bytes, and lends them.
    fn overflow(&mut self, post: usize, length: usize) -> Result<&mut [u8]> {
        let overflow = &mut self.overflow[self.table.me][post];
        if overflow.as_ref().is_none_or(|extent| extent.mapping().length() < length) {
            crate::os::memory::check_capacity(length as u64)?;
            *overflow = Some(self.table.node.pool.allocate(length as u64)?);
        }
        let extent = overflow.as_ref().expect("just made");
        self.table.own().posts[self.lane][post].refer(extent.range(), length);
        // SAFETY: `bytes` checks the range, and everyone has finished with the post's last round.
        Ok(unsafe { std::slice::from_raw_parts_mut(extent.mapping().bytes(0, length), length) })
    }

    #[inline(always)]
    pub fn has_arrived(&self, index: usize, round: u64) -> bool {
        self.shows(index, round as usize % 2, round)
    }

    #[inline(always)]
    fn shows(&self, index: usize, post: usize, round: u64) -> bool {
        self.table
            .seat(index)
            .is_some_and(|seat| seat.posts[self.lane][post].shows(self.stamp(round)))
    }

    /// Reads the contribution of a member that has arrived, or this rank's staged one.
    #[inline(always)]
    pub fn read<T>(
        &mut self,
        index: usize,
        round: u64,
        read: impl FnOnce(&[u8]) -> T,
    ) -> Result<T> {
        self.read_post(index, round as usize % 2, read)
    }

    #[inline(always)]
    fn read_post<T>(
        &mut self,
        index: usize,
        post: usize,
        read: impl FnOnce(&[u8]) -> T,
    ) -> Result<T> {
        let (start, length) = self.locate_post(index, post)?;
        // SAFETY: the bytes are mapped, and their owner leaves them alone until all have finished.
        Ok(read(unsafe { std::slice::from_raw_parts(start, length) }))
    }

    /// The address and length of what `read` lends. They hold until this rank finishes the round.
    #[inline(always)]
    pub fn locate(&mut self, index: usize, round: u64) -> Result<(*const u8, usize)> {
        self.locate_post(index, round as usize % 2)
    }

    #[inline(always)]
    fn locate_post(&mut self, index: usize, post: usize) -> Result<(*const u8, usize)> {
        let seat = self.table.seat(index).expect("a member that has arrived");
        locate(&self.table.node, &seat.posts[self.lane][post], &mut self.overflow[index][post])
    }

    /// For the first member: passes on the result of a round that spans nodes.
    pub fn announce(&mut self, round: u64, bytes: &[u8]) -> Result<()> {
        self.write(RESULT, bytes)?;
        self.own().posts[self.lane][RESULT].publish(self.stamp(round));
        Ok(())
    }

    pub fn announcement<T>(
        &mut self,
        round: u64,
        read: impl FnOnce(&[u8]) -> T,
    ) -> Result<Option<T>> {
        self.shows(0, RESULT, round).then(|| self.read_post(0, RESULT, read)).transpose()
    }

    /// Says that this rank has read all it needs of the round.
    #[inline(always)]
    pub fn finish(&self, round: u64) {
        // Pairs with `is_read`.
        self.own().finished[self.lane].store(self.stamp(round), Release);
    }

    /// Whether no other member will read this rank's contributions any more.
    pub fn is_read(&self) -> bool {
        let table = &self.table;
        let has_finished = |index: usize| {
            // Pairs with `finish`.
            let finished = table.seat(index).map(|seat| seat.finished[self.lane].load(Acquire));
            finished == Some(self.stamp(self.published))
                || table.has_closed(index)
                || table.node.ranks()[table.members[index].0].liveness.peer_state()
                    != PeerState::Present
        };
        self.published == 0 || (0..self.size()).filter(|index| *index != table.me).all(has_finished)
    }
}

impl Drop for Desk {
    fn drop(&mut self) {
        // A rank may leave while others still read. That memory then goes when the job ends.
        if !self.is_read() {
            self.overflow[self.table.me]
                .iter_mut()
                .flatten()
                .for_each(|extent| extent.frees = false);
        }
    }
}
