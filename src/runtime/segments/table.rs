//! The table of every segment that this rank can address, and the checks against it.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use crate::error::{ensure, error};
use crate::runtime::context::Context;
use crate::sync::epoch::{self, Guard, RcuPtr};
use crate::sync::lock;
use crate::transport::local_segment::LocalSegment;
use crate::transport::remote_segment::RemoteSegment;
use crate::transport::request::Descriptor;
use crate::{Error, ErrorKind, Rank, Result};

const IDS: usize = 256;

/// Refuses a range that does not lie in a segment of `size` bytes.
#[inline]
pub fn check_range(
    outside: ErrorKind,
    (id, owner): (u8, Rank),
    size: Option<u64>,
    offset: u64,
    length: u64,
) -> Result<()> {
    let bytes = size.unwrap_or(0);
    if offset.checked_add(length).is_some_and(|end| end <= bytes) {
        return Ok(());
    }
    let kind = if offset >= bytes { outside } else { ErrorKind::TransferSize };
    Err(range_error(kind, (id, owner), size, offset, length))
}

#[cold]
fn range_error(
    kind: ErrorKind,
    (id, owner): (u8, Rank),
    size: Option<u64>,
    offset: u64,
    length: u64,
) -> Error {
    match size {
        Some(size) => Error::new(
            kind,
            format_args!(
                "{length} bytes at offset {offset} do not fit segment {id} of rank {owner} ({size} bytes)"
            ),
        ),
        None => {
            Error::new(kind, format_args!("segment {id} of rank {owner} is not available here"))
        }
    }
}

/// The segments that this rank can address.
pub struct SegmentTable {
    context: Arc<Context>,
    /// This rank's, by segment id.
    own: [RcuPtr<RemoteSegment>; IDS],
    /// All, by segment id, then rank.
    table: Box<[RcuPtr<RemoteSegment>]>,
    ranks: usize,
    own_rank: Rank,
    /// By id, whether any rank's segment with it has been seen here. It only picks error codes.
    known: [AtomicBool; IDS],
    /// Held to replace a peer's view.
    changing: Mutex<()>,
}

impl SegmentTable {
    pub fn new(context: &Arc<Context>) -> Self {
        let ranks = usize::from(context.identity.size);
        Self {
            context: Arc::clone(context),
            own: [const { RcuPtr::empty() }; IDS],
            table: RcuPtr::table(IDS * ranks),
            ranks,
            own_rank: context.identity.rank,
            known: [const { AtomicBool::new(false) }; IDS],
            changing: Mutex::default(),
        }
    }

    #[inline(always)]
    fn cell(&self, id: u8, rank: Rank) -> Option<&RcuPtr<RemoteSegment>> {
        let rank = usize::from(rank);
        // SAFETY: the table has `ranks` cells for each of the 256 ids.
        (rank < self.ranks)
            .then(|| unsafe { self.table.get_unchecked(usize::from(id) * self.ranks + rank) })
    }

    #[inline(always)]
    pub fn get<'a>(&'a self, guard: &'a Guard, id: u8, rank: Rank) -> Option<&'a RemoteSegment> {
        self.cell(id, rank)?.get(guard)
    }

    #[inline(always)]
    pub fn own<'a>(&'a self, guard: &'a Guard, id: u8) -> Option<&'a RemoteSegment> {
        self.own[usize::from(id)].get(guard)
    }

    pub fn set_own(&self, id: u8, view: Option<RemoteSegment>) {
        self.known[usize::from(id)].store(true, Relaxed);
        let view = view.map(Arc::new);
        self.cell(id, self.own_rank).expect("a rank of the job").set(view.clone());
        self.own[usize::from(id)].set(view);
    }

    /// Takes a peer's registration, unless a later one has overtaken it.
    pub fn learn(&self, guard: &Guard, owner: Rank, descriptor: Descriptor) {
        let Some(cell) = self.cell(descriptor.id, owner).filter(|_| owner != self.own_rank) else {
            return;
        };
        let _turn = lock(&self.changing);
        if cell
            .get(guard)
            .is_none_or(|old| old.descriptor.key.generation < descriptor.key.generation)
        {
            self.known[usize::from(descriptor.id)].store(true, Relaxed);
            cell.set(Some(RemoteSegment::unmapped(descriptor).into()));
        }
    }

    #[inline]
    pub fn check_id(&self, id: u8) -> Result<()> {
        let limit = self.context.config.segment_max;
        ensure!(u32::from(id) < limit, Segment, "segment id {id} is not below {limit}");
        Ok(())
    }

    /// Refuses an id that is out of range, or that was never allocated or registered here.
    #[inline]
    pub fn check_known(&self, id: u8) -> Result<()> {
        self.check_id(id)?;
        let known = &self.known[usize::from(id)];
        if !known.load(Relaxed) {
            self.context.transport.poll_node()?;
        }
        ensure!(known.load(Relaxed), NullPointer, "there is no segment {id}");
        Ok(())
    }

    #[inline]
    pub fn local<'a>(&'a self, guard: &'a Guard, id: u8) -> Result<&'a Arc<LocalSegment>> {
        match self.own(guard, id).and_then(RemoteSegment::local) {
            Some(region) => Ok(region),
            None => {
                self.check_known(id)?;
                Err(error!(SegmentSize, "this rank has no segment {id} now"))
            }
        }
    }

    /// The contract's checks of a local range. There may be no view if the range is empty.
    #[inline]
    pub fn check_local<'a>(
        &'a self,
        guard: &'a Guard,
        id: u8,
        offset: u64,
        length: u64,
    ) -> Result<Option<&'a RemoteSegment>> {
        self.check_known(id)?;
        let view = self.own(guard, id);
        let size = view.map(|view| view.descriptor.size);
        check_range(
            ErrorKind::LocalOffset,
            (id, self.context.identity.rank),
            size,
            offset,
            length,
        )?;
        Ok(view)
    }

    /// The same checks for the buffer of a message, whose segment has to exist.
    #[inline]
    pub fn message_buffer<'a>(
        &'a self,
        guard: &'a Guard,
        id: u8,
        offset: u64,
        length: u64,
    ) -> Result<(&'a RemoteSegment, &'a Arc<LocalSegment>)> {
        let view = self.check_local(guard, id, offset, length)?;
        let both = view.and_then(|view| Some((view, view.local()?)));
        both.ok_or_else(|| error!(LocalOffset, "this rank has no segment {id} now"))
    }

    /// The contract's checks of a remote range. There may be no view if the range is empty.
    #[inline]
    pub fn check_remote<'a>(
        &'a self,
        guard: &'a Guard,
        (id, rank): (u8, Rank),
        offset: u64,
        length: u64,
    ) -> Result<Option<&'a RemoteSegment>> {
        let view = self.remote(guard, id, rank)?;
        let size = view.map(|view| view.descriptor.size);
        check_range(ErrorKind::RemoteOffset, (id, rank), size, offset, length)?;
        Ok(view)
    }

    /// The latest view of a segment, mapped if it is on this node.
    #[inline]
    pub fn remote<'a>(
        &'a self,
        guard: &'a Guard,
        id: u8,
        rank: Rank,
    ) -> Result<Option<&'a RemoteSegment>> {
        self.check_known(id)?;
        self.context.check_rank(rank)?;
        let view = self.get(guard, id, rank);
        let current = view.and_then(RemoteSegment::mapped).is_some_and(|near| near.state.is_live());
        match self.context.transport.map.local_rank(rank) {
            Some(member) if !current => self.refresh(guard, id, rank, member),
            _ => Ok(view),
        }
    }

    #[cold]
    fn refresh<'a>(
        &'a self,
        guard: &'a Guard,
        id: u8,
        rank: Rank,
        member: usize,
    ) -> Result<Option<&'a RemoteSegment>> {
        // A registration that has returned may still lie in the message_queue.
        self.context.transport.poll_node()?;
        // Views that it replaced may hold the address space that the new one needs.
        epoch::collect();
        let _turn = lock(&self.changing);
        let cell = self.cell(id, rank).expect("a rank of the job");
        if let Some(view) = cell.get(guard).filter(|view| view.mapped().is_none()) {
            cell.set(Some(
                RemoteSegment::attach(&self.context.transport.node, member, view.descriptor)?
                    .into(),
            ));
        }
        Ok(cell.get(guard))
    }
}
