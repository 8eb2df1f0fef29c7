//! Making, sharing and deleting this rank's segments.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::exchange::Exchange;
use super::table::SegmentTable;
use crate::error::{ensure, error};
use crate::observe;
use crate::peer_state::PeerState;
use crate::runtime::am::message::ActiveMessage;
use crate::runtime::am::rpc::Rpc;
use crate::runtime::am::send::am_send;
use crate::runtime::checks;
use crate::runtime::coll::Groups;
use crate::runtime::context::Context;
use crate::runtime::wait;
use crate::sync::epoch::{self, Guard};
use crate::sync::lock;
use crate::timeout::Deadline;
use crate::transport::descriptor::DataLocation;
use crate::transport::local_segment::LocalSegment;
use crate::transport::remote_segment::RemoteSegment;
use crate::transport::request::{Descriptor, Failure, RemoteKey};
use crate::{ErrorKind, Rank, Result, Timeout};

#[derive(Default)]
struct State {
    last_generation: u64,
    /// The segments whose collective creation has timed out.
    unfinished: Vec<Creation>,
    /// Peers' segments whose address the program has, each with its owner. These mappings are apart
    /// from the table's, which go when the owner registers a newer segment.
    lent: Vec<(Rank, Arc<RemoteSegment>)>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
struct Creation {
    id: u8,
    /// Null for memory of the library's.
    address: usize,
    size: u64,
    group_key: u64,
}

/// Makes, shares and deletes this rank's segments.
pub struct Segments {
    context: Arc<Context>,
    table: Arc<SegmentTable>,
    rpc: Arc<Rpc>,
    groups: Arc<Groups>,
    exchange: Exchange,
    /// Its lock serialises changes to the segments.
    state: Mutex<State>,
}

impl Segments {
    pub fn new(
        context: &Arc<Context>,
        table: &Arc<SegmentTable>,
        rpc: &Arc<Rpc>,
        groups: &Arc<Groups>,
    ) -> Self {
        Self {
            context: Arc::clone(context),
            table: Arc::clone(table),
            rpc: Arc::clone(rpc),
            groups: Arc::clone(groups),
            exchange: Exchange::new(context, table, groups),
            state: Mutex::default(),
        }
    }

    /// Makes a zeroed segment that only this rank knows of.
    pub fn alloc(&self, id: u8, size: u64) -> Result<()> {
        // SAFETY: a null address binds nothing.
        unsafe { self.bind(id, std::ptr::null_mut(), size) }
    }

    /// Makes a segment of existing memory. A null address allocates.
    ///
    /// # Safety
    /// The memory must be writable, by other threads too, until the segment is deleted.
    pub unsafe fn bind(&self, id: u8, address: *mut u8, size: u64) -> Result<()> {
        // SAFETY: the caller vouches for the memory.
        unsafe { self.add_segment(&mut lock(&self.state), id, address, size) }
    }

    /// Makes a zeroed segment on every member of a group, each known to all of them.
    pub fn create(&self, id: u8, size: u64, group: u8, timeout: Timeout) -> Result<()> {
        self.groups.check_committed(group)?;
        // SAFETY: a null address binds nothing.
        unsafe { self.create_on(id, std::ptr::null_mut(), size, group, timeout) }
    }

    /// As [`Self::create`], on existing memory.
    ///
    /// # Safety
    /// As for [`Self::bind`].
    pub unsafe fn create_on(
        &self,
        id: u8,
        address: *mut u8,
        size: u64,
        group: u8,
        timeout: Timeout,
    ) -> Result<()> {
        if !lock(&self.state).unfinished.iter().any(|creation| creation.id == id) {
            self.check_free(id)?;
        }
        let deadline = Deadline::new(timeout);
        let mut entered = self.exchange.enter(group, &deadline)?;
        let creation =
            Creation { id, address: address.addr(), size, group_key: entered.topology().key };
        let mut state = lock(&self.state);
        if !state.unfinished.contains(&creation) {
            if state.unfinished.iter().any(|other| other.id == id) {
                // The program has given up on an earlier creation with this id.
                self.context.transport.withdraw(&self.unlist_segment(&mut state, id)?)?;
            }
            // SAFETY: the caller vouches for the memory.
            unsafe { self.add_segment(&mut state, id, address, size) }?;
            state.unfinished.push(creation);
        }
        let descriptor = self.own_descriptor(id)?;
        drop(state);

        let outcome = self.exchange.run(entered, descriptor, &deadline);
        match &outcome {
            Ok(()) => lock(&self.state).unfinished.retain(|other| *other != creation),
            Err(error) if error.is_timeout() => {}
            // A call that fails leaves nothing behind.
            Err(_) => _ = self.delete(id),
        }
        epoch::collect();
        outcome
    }

    /// Makes an existing segment of every member known to all of them.
    pub fn share(&self, id: u8, group: u8, timeout: Timeout) -> Result<()> {
        let deadline = Deadline::new(timeout);
        let entered = self.exchange.enter(group, &deadline)?;
        self.exchange.run(entered, self.own_descriptor(id)?, &deadline)
    }

    fn check_free(&self, id: u8) -> Result<()> {
        self.table.check_id(id)?;
        if self.table.own(&Guard::new(), id).is_some() {
            self.free_id()?;
            return Err(error!(Segment, "segment id {id} is in use"));
        }
        Ok(())
    }

    unsafe fn add_segment(
        &self,
        state: &mut State,
        id: u8,
        address: *mut u8,
        size: u64,
    ) -> Result<()> {
        self.check_free(id)?;
        let fits = size < isize::MAX as u64 && address.addr().checked_add(size as usize).is_some();
        ensure!(
            fits || address.is_null(),
            SegmentSize,
            "no memory at {address:?} has {size} bytes"
        );
        state.last_generation += 1;
        let (generation, notifications) =
            (state.last_generation, self.context.config.notification_num);
        let segment = Arc::new(if address.is_null() {
            LocalSegment::allocate(&self.context.transport.node, generation, notifications, size)?
        } else {
            let guard = Guard::new();
            let others = (0..=u8::MAX).filter_map(|id| self.table.own(&guard, id)?.local());
            // SAFETY: the caller vouches for the memory until the segment is deleted.
            unsafe {
                LocalSegment::bind(
                    &self.context.transport.node,
                    generation,
                    notifications,
                    (address, size),
                    others.map(Arc::as_ref),
                )
            }?
        });
        self.context.transport.admit_to(&segment);
        let key = match self.context.transport.network() {
            Some(fabric) => fabric.expose(&segment)?,
            None => RemoteKey { generation, ..RemoteKey::default() },
        };
        let (shared, location, address) =
            (segment.shared().range(), segment.location(), segment.address().addr() as u64);
        let descriptor = Descriptor { id, address, size, notifications, shared, location, key };
        self.table.set_own(
            id,
            Some(RemoteSegment::own(&self.context.transport.node, descriptor, segment)),
        );
        Ok(())
    }

    fn own_descriptor(&self, id: u8) -> Result<Descriptor> {
        let guard = Guard::new();
        self.table.local(&guard, id)?;
        let remote = self.table.own(&guard, id).ok_or(ErrorKind::SegmentSize)?;
        Ok(remote.descriptor)
    }

    /// Lets `rank` address this rank's segment. That rank makes no call.
    pub fn register(&self, id: u8, rank: Rank, timeout: Timeout) -> Result<()> {
        self.table.check_known(id)?;
        self.context.check_rank(rank)?;
        let descriptor = self.own_descriptor(id)?;
        let message = ActiveMessage::Register { descriptor };
        match self.context.transport.peer_state(rank) {
            PeerState::Dead => Err(Failure::Dead(rank).into()),
            PeerState::Left => Ok(()),
            _ if rank == self.context.identity.rank => Ok(()),
            // A rank of this node reads its message_queue before it says that it lacks a segment.
            _ if self.context.transport.map.local_rank(rank).is_some() => {
                am_send(&self.context, rank, &message, &[])
            }
            _ => {
                let subject = descriptor.key.generation;
                self.rpc.send_confirmed(
                    rank,
                    (subject, &message),
                    ("segment_register", Duration::MAX),
                    &Deadline::new(timeout),
                )
            }
        }
    }

    /// Deletes a segment of this rank. Peers' later writes to it are dropped and their reads fail.
    pub fn delete(&self, id: u8) -> Result<()> {
        if observe::is_checking() {
            checks::catch_up(&self.context);
            checks::segment_ends(&self.table, id, "when the segment is deleted");
        }
        let segment = self.unlist_segment(&mut lock(&self.state), id)?;
        // This may wait for other nodes, so the state is free again by now.
        let outcome = self.context.transport.withdraw(&segment);
        drop(segment);
        epoch::collect();
        outcome
    }

    fn unlist_segment(&self, state: &mut State, id: u8) -> Result<Arc<LocalSegment>> {
        let segment = Arc::clone(self.table.local(&Guard::new(), id)?);
        state.unfinished.retain(|creation| creation.id != id);
        self.exchange.forget(segment.generation());
        state.lent.retain(|(_, lent)| lent.descriptor.id != id);
        self.table.set_own(id, None);
        Ok(segment)
    }

    pub fn delete_all(&self) {
        for id in self.ids() {
            // Another thread may have deleted it meanwhile.
            if let Ok(segment) = self.unlist_segment(&mut State::default(), id) {
                // Whoever is stuck in a copy has had the link timeout.
                let _ = self.context.transport.withdraw(&segment);
            }
        }
    }

    /// The address of a segment's first byte.
    pub fn pointer(&self, id: u8) -> Result<*mut u8> {
        Ok(self.table.local(&Guard::new(), id)?.address())
    }

    /// The address and size of a segment that the library has allocated for a rank of this node.
    /// It stays mapped until this rank deletes its own segment `id`, or leaves.
    pub fn peer_memory(&self, id: u8, rank: Rank) -> Result<Option<(*mut u8, u64)>> {
        Ok(self.peer_mapping(id, rank)?.and_then(|segment| {
            let size = segment.descriptor.size;
            segment.mapped_or_empty().bytes(0, size).map(|bytes| (bytes.start(), size))
        }))
    }

    /// As [`Self::peer_memory`], and it also stays mapped while the result is kept.
    pub fn peer_mapping(&self, id: u8, rank: Rank) -> Result<Option<Arc<RemoteSegment>>> {
        let (guard, transport) = (Guard::new(), &self.context.transport);
        let found = self.table.remote(&guard, id, rank)?.filter(|segment| {
            segment.descriptor.location == DataLocation::Shared
                && segment.mapped_or_empty().state.is_live()
        });
        let (Some(found), Some(local_rank)) = (found, transport.map.local_rank(rank)) else {
            return Ok(None);
        };
        let lent = &mut lock(&self.state).lent;
        if let Some((_, known)) = lent.iter().find(|it| it.0 == rank && it.1.name() == found.name())
        {
            return Ok(Some(Arc::clone(known)));
        }
        let segment = Arc::new(match found.local() {
            Some(own) => RemoteSegment::own(&transport.node, found.descriptor, Arc::clone(own)),
            None => RemoteSegment::attach(&transport.node, local_rank, found.descriptor)?,
        });
        lent.push((rank, Arc::clone(&segment)));
        Ok(Some(segment))
    }

    /// A segment's memory. If the library allocated it, it stays mapped while this is kept.
    pub fn local(&self, id: u8) -> Result<Arc<LocalSegment>> {
        self.table.local(&Guard::new(), id).cloned()
    }

    /// The size of a segment of `rank`, once that rank has registered it here.
    pub fn size(&self, id: u8, rank: Rank) -> Result<u64> {
        self.table.check_id(id)?;
        self.context.check_rank(rank)?;
        self.context.transport.poll_node()?;
        match self.table.descriptor(&Guard::new(), id, rank) {
            Some(descriptor) => Ok(descriptor.size),
            None => {
                wait::after_empty_poll(&self.context);
                // Programs poll this, so the error has no message.
                let unknown = self.table.check_known(id).err();
                Err(unknown.map_or(ErrorKind::SegmentSize, |error| error.kind()).into())
            }
        }
    }

    /// The ids of this rank's segments, ascending.
    pub fn ids(&self) -> Vec<u8> {
        let guard = Guard::new();
        (0..=u8::MAX).filter(|id| self.table.own(&guard, *id).is_some()).collect()
    }

    /// The lowest id that this rank does not use.
    pub fn free_id(&self) -> Result<u8> {
        let (guard, limit) = (Guard::new(), self.context.config.segment_max as u8);
        let free = (0..limit).find(|id| self.table.own(&guard, *id).is_none());
        free.ok_or_else(|| error!(TooManySegments, "all {limit} segment ids are in use"))
    }
}
