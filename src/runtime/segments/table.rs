//! The table of every segment that this rank can address, and the checks against it.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use super::directory::{Directory, Entry};
use crate::error::{ensure, error};
use crate::runtime::context::Context;
use crate::sync::epoch::{self, Guard, RcuPtr};
use crate::sync::lock;
use crate::transport::local_segment::LocalSegment;
use crate::transport::remote_segment::{RemoteSegment, SegmentLookup, SegmentName};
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
    /// By segment id, then rank. A segment that is in `directory` gets its slot on first use, and
    /// the pages of unused slots cost nothing.
    table: Box<[RcuPtr<RemoteSegment>]>,
    ranks: usize,
    own_rank: Rank,
    /// By id, whether any rank's segment with it has been seen here. It only picks error codes.
    known: [AtomicBool; IDS],
    /// Its lock is also held to change a peer's slot of `table`.
    directory: Mutex<Directory>,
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
            directory: Mutex::default(),
        }
    }

    #[inline(always)]
    fn slot(&self, id: u8, rank: Rank) -> Option<&RcuPtr<RemoteSegment>> {
        let rank = usize::from(rank);
        // SAFETY: the table has `ranks` slots for each of the 256 ids.
        (rank < self.ranks)
            .then(|| unsafe { self.table.get_unchecked(usize::from(id) * self.ranks + rank) })
    }

    /// `None` also for a segment on another node that [`Self::remote`] has not yet been asked for.
    #[inline(always)]
    pub fn get<'a>(&'a self, guard: &'a Guard, id: u8, rank: Rank) -> Option<&'a RemoteSegment> {
        self.slot(id, rank)?.get(guard)
    }

    #[inline(always)]
    pub fn own<'a>(&'a self, guard: &'a Guard, id: u8) -> Option<&'a RemoteSegment> {
        self.own[usize::from(id)].get(guard)
    }

    pub fn set_own(&self, id: u8, segment: Option<RemoteSegment>) {
        self.known[usize::from(id)].store(true, Relaxed);
        let segment = segment.map(Arc::new);
        self.slot(id, self.own_rank).expect("a rank of the job").set(segment.clone());
        self.own[usize::from(id)].set(segment);
    }

    /// This rank's segment, unless it has been deleted since it had that generation.
    #[inline]
    pub fn local_generation<'a>(
        &'a self,
        guard: &'a Guard,
        id: u8,
        generation: u64,
    ) -> Option<&'a Arc<LocalSegment>> {
        self.own(guard, id)?.local().filter(|local| local.generation() == generation)
    }

    /// What is known of a segment. Unlike [`Self::remote`], it makes no object and maps nothing.
    pub fn descriptor(&self, guard: &Guard, id: u8, rank: Rank) -> Option<Descriptor> {
        let used = self.get(guard, id, rank).map(|segment| segment.descriptor);
        used.or_else(|| lock(&self.directory).get(id, rank))
    }

    /// Takes a peer's registration, unless a later one has overtaken it.
    pub fn learn(&self, guard: &Guard, owner: Rank, descriptor: Descriptor) {
        self.replace_older(guard, &lock(&self.directory), owner, descriptor);
    }

    /// Takes the announcements of a collective creation, one for each owner.
    pub fn learn_all(&self, guard: &Guard, announced: impl Iterator<Item = (Rank, Descriptor)>) {
        let transport = &self.context.transport;
        let mut directory = lock(&self.directory);
        let (mut entries, mut ids) = (Vec::new(), [false; IDS]);
        for (owner, descriptor) in announced {
            let is_inter_node = transport.map.local_rank(owner).is_none();
            let entry = Entry::pack(owner, &descriptor).filter(|_| is_inter_node);
            if entry.is_none() || self.get(guard, descriptor.id, owner).is_some() {
                self.replace_older(guard, &directory, owner, descriptor);
            }
            entries.extend(entry);
            ids[usize::from(descriptor.id)] = true;
        }
        if directory.add(&transport.node, &mut entries).is_err() {
            // Shared memory has run out, so the rank keeps private objects instead.
            for entry in entries {
                self.replace_older(guard, &directory, entry.owner(), entry.unpack());
            }
        }
        for (known, _) in self.known.iter().zip(ids).filter(|(_, is_announced)| *is_announced) {
            known.store(true, Relaxed);
        }
    }

    fn replace_older(&self, guard: &Guard, directory: &Directory, owner: Rank, new: Descriptor) {
        let Some(slot) = self.slot(new.id, owner).filter(|_| owner != self.own_rank) else {
            return;
        };
        let old =
            slot.get(guard).map(|old| old.descriptor).or_else(|| directory.get(new.id, owner));
        if old.is_none_or(|old| old.key.generation < new.key.generation) {
            self.known[usize::from(new.id)].store(true, Relaxed);
            slot.set(Some(RemoteSegment::unmapped(new).into()));
        }
    }

    /// Makes the object for a segment on another node, which this rank uses for the first time.
    #[cold]
    fn first_use<'a>(&'a self, guard: &'a Guard, id: u8, rank: Rank) -> Option<&'a RemoteSegment> {
        let (directory, slot) = (lock(&self.directory), self.slot(id, rank)?);
        if slot.get(guard).is_none() {
            slot.set(Some(RemoteSegment::unmapped(directory.get(id, rank)?).into()));
        }
        slot.get(guard)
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
            Some(local) => Ok(local),
            None => {
                self.check_known(id)?;
                Err(error!(SegmentSize, "this rank has no segment {id} now"))
            }
        }
    }

    /// Checks a local range. An empty range needs no segment.
    #[inline]
    pub fn check_local<'a>(
        &'a self,
        guard: &'a Guard,
        id: u8,
        offset: u64,
        length: u64,
    ) -> Result<Option<&'a RemoteSegment>> {
        self.check_known(id)?;
        let segment = self.own(guard, id);
        let size = segment.map(|segment| segment.descriptor.size);
        check_range(
            ErrorKind::LocalOffset,
            (id, self.context.identity.rank),
            size,
            offset,
            length,
        )?;
        Ok(segment)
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
        let segment = self.check_local(guard, id, offset, length)?;
        let both = segment.and_then(|segment| Some((segment, segment.local()?)));
        both.ok_or_else(|| error!(LocalOffset, "this rank has no segment {id} now"))
    }

    /// Checks a remote range. An empty range needs no segment.
    #[inline]
    pub fn check_remote<'a>(
        &'a self,
        guard: &'a Guard,
        (id, rank): (u8, Rank),
        offset: u64,
        length: u64,
    ) -> Result<Option<&'a RemoteSegment>> {
        let segment = self.remote(guard, id, rank)?;
        let size = segment.map(|segment| segment.descriptor.size);
        check_range(ErrorKind::RemoteOffset, (id, rank), size, offset, length)?;
        Ok(segment)
    }

    /// The newest segment with this id, mapped if it is on this node.
    #[inline]
    pub fn remote<'a>(
        &'a self,
        guard: &'a Guard,
        id: u8,
        rank: Rank,
    ) -> Result<Option<&'a RemoteSegment>> {
        self.check_known(id)?;
        self.context.check_rank(rank)?;
        let segment = self.get(guard, id, rank);
        let current =
            segment.and_then(RemoteSegment::mapped).is_some_and(|mapped| mapped.state.is_live());
        match self.context.transport.map.local_rank(rank) {
            Some(local_rank) if !current => self.refresh(guard, id, rank, local_rank),
            None if segment.is_none() => Ok(self.first_use(guard, id, rank)),
            _ => Ok(segment),
        }
    }

    #[cold]
    fn refresh<'a>(
        &'a self,
        guard: &'a Guard,
        id: u8,
        rank: Rank,
        local_rank: usize,
    ) -> Result<Option<&'a RemoteSegment>> {
        // A registration that has returned may still lie in the message queue.
        self.context.transport.poll_node()?;
        // Mappings that it has replaced may hold the address space that the new one needs.
        epoch::collect();
        let _directory = lock(&self.directory);
        let slot = self.slot(id, rank).expect("a rank of the job");
        if let Some(segment) = slot.get(guard).filter(|segment| segment.mapped().is_none()) {
            slot.set(Some(
                RemoteSegment::attach(
                    &self.context.transport.node,
                    local_rank,
                    segment.descriptor,
                )?
                .into(),
            ));
        }
        Ok(slot.get(guard))
    }
}

impl SegmentLookup for SegmentTable {
    fn find<'a>(
        &'a self,
        guard: &'a Guard,
        owner: Rank,
        name: SegmentName,
    ) -> Option<&'a RemoteSegment> {
        let is_it = |segment: &&RemoteSegment| segment.name() == name;
        let segment = self.get(guard, name.id, owner).filter(is_it)?;
        match segment.mapped() {
            Some(_) => Some(segment),
            None => self.remote(guard, name.id, owner).ok()?.filter(is_it),
        }
    }
}
