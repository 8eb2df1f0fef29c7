//! The table of every segment that this rank can address, and the checks against it.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use super::{Identity, Runtime};
use crate::error::{ensure, error};
use crate::sync::epoch::{self, Pin, Published};
use crate::sync::lock;
use crate::transport::region::Region;
use crate::transport::request::Descriptor;
use crate::transport::view::View;
use crate::{Error, ErrorKind, Rank, Result};

const IDS: usize = 256;

pub(super) struct Views {
    /// This rank's, by segment id.
    own: [Published<View>; IDS],
    /// All, by segment id, then rank.
    table: Box<[Published<View>]>,
    ranks: usize,
    own_rank: Rank,
    /// By id, whether any rank's segment with it has been seen here. It only picks error codes.
    known: [AtomicBool; IDS],
    /// Held to replace a peer's view.
    changing: Mutex<()>,
    /// Cleared when the system refuses `process_vm_writev`. It orders nothing.
    pub kernel_copies: AtomicBool,
}

impl Views {
    pub fn new(identity: Identity, kernel_copies: bool) -> Self {
        let ranks = usize::from(identity.size);
        Self {
            own: [const { Published::empty() }; IDS],
            table: Published::table(IDS * ranks),
            ranks,
            own_rank: identity.rank,
            known: [const { AtomicBool::new(false) }; IDS],
            changing: Mutex::default(),
            kernel_copies: AtomicBool::new(kernel_copies),
        }
    }

    #[inline(always)]
    fn cell(&self, id: u8, rank: Rank) -> Option<&Published<View>> {
        let rank = usize::from(rank);
        // SAFETY: the table has `ranks` cells for each of the 256 ids.
        (rank < self.ranks)
            .then(|| unsafe { self.table.get_unchecked(usize::from(id) * self.ranks + rank) })
    }

    #[inline(always)]
    pub fn get<'a>(&'a self, pin: &'a Pin, id: u8, rank: Rank) -> Option<&'a View> {
        self.cell(id, rank)?.get(pin)
    }

    #[inline(always)]
    pub fn own<'a>(&'a self, pin: &'a Pin, id: u8) -> Option<&'a View> {
        self.own[usize::from(id)].get(pin)
    }

    pub fn set_own(&self, id: u8, view: Option<View>) {
        self.known[usize::from(id)].store(true, Relaxed);
        let view = view.map(Arc::new);
        self.cell(id, self.own_rank).expect("a rank of the job").set(view.clone());
        self.own[usize::from(id)].set(view);
    }

    /// Takes a peer's registration, unless a later one has overtaken it.
    pub fn learn(&self, pin: &Pin, owner: Rank, descriptor: Descriptor) {
        let Some(cell) = self.cell(descriptor.id, owner).filter(|_| owner != self.own_rank) else {
            return;
        };
        let _turn = lock(&self.changing);
        if cell.get(pin).is_none_or(|old| old.descriptor.key.serial < descriptor.key.serial) {
            self.known[usize::from(descriptor.id)].store(true, Relaxed);
            cell.set(Some(View::unmapped(descriptor).into()));
        }
    }
}

/// Refuses a range that does not lie in a segment of `size` bytes.
#[inline]
pub(super) fn check_range(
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

impl Runtime {
    #[inline]
    pub(super) fn check_id(&self, id: u8) -> Result<()> {
        let limit = self.config.segment_max;
        ensure!(u32::from(id) < limit, Segment, "segment id {id} is not below {limit}");
        Ok(())
    }

    /// Refuses an id that is out of range, or that was never allocated or registered here.
    #[inline]
    pub(super) fn check_known(&self, id: u8) -> Result<()> {
        self.check_id(id)?;
        let known = &self.views.known[usize::from(id)];
        if !known.load(Relaxed) {
            self.read_mail()?;
        }
        ensure!(known.load(Relaxed), NullPointer, "there is no segment {id}");
        Ok(())
    }

    #[inline]
    pub(super) fn own_region<'a>(&'a self, pin: &'a Pin, id: u8) -> Result<&'a Arc<Region>> {
        match self.views.own(pin, id).and_then(View::region) {
            Some(region) => Ok(region),
            None => {
                self.check_known(id)?;
                Err(error!(SegmentSize, "this rank has no segment {id} now"))
            }
        }
    }

    /// The contract's checks of a local range. There may be no view if the range is empty.
    #[inline]
    pub(super) fn check_local<'a>(
        &'a self,
        pin: &'a Pin,
        id: u8,
        offset: u64,
        length: u64,
    ) -> Result<Option<&'a View>> {
        self.check_known(id)?;
        let view = self.views.own(pin, id);
        let size = view.map(|view| view.descriptor.size);
        check_range(ErrorKind::LocalOffset, (id, self.identity.rank), size, offset, length)?;
        Ok(view)
    }

    /// The same checks for the buffer of a message, whose segment has to exist.
    #[inline]
    pub(super) fn message_buffer<'a>(
        &'a self,
        pin: &'a Pin,
        id: u8,
        offset: u64,
        length: u64,
    ) -> Result<(&'a View, &'a Arc<Region>)> {
        let view = self.check_local(pin, id, offset, length)?;
        let both = view.and_then(|view| Some((view, view.region()?)));
        both.ok_or_else(|| error!(LocalOffset, "this rank has no segment {id} now"))
    }

    /// The contract's checks of a remote range. There may be no view if the range is empty.
    #[inline]
    pub(super) fn check_remote<'a>(
        &'a self,
        pin: &'a Pin,
        (id, rank): (u8, Rank),
        offset: u64,
        length: u64,
    ) -> Result<Option<&'a View>> {
        let view = self.remote_view(pin, id, rank)?;
        let size = view.map(|view| view.descriptor.size);
        check_range(ErrorKind::RemoteOffset, (id, rank), size, offset, length)?;
        Ok(view)
    }

    /// The latest view of a segment, mapped if it is on this node.
    #[inline]
    pub(super) fn remote_view<'a>(
        &'a self,
        pin: &'a Pin,
        id: u8,
        rank: Rank,
    ) -> Result<Option<&'a View>> {
        self.check_known(id)?;
        self.check_rank(rank)?;
        let view = self.views.get(pin, id, rank);
        let current = view.and_then(View::near).is_some_and(|near| near.state.is_live());
        match self.map.member(rank) {
            Some(member) if !current => self.refresh_view(pin, id, rank, member),
            _ => Ok(view),
        }
    }

    #[cold]
    fn refresh_view<'a>(
        &'a self,
        pin: &'a Pin,
        id: u8,
        rank: Rank,
        member: usize,
    ) -> Result<Option<&'a View>> {
        // A registration that has returned may still lie in the mail.
        self.read_mail()?;
        // Views that it replaced may hold the address space that the new one needs.
        epoch::collect();
        let _turn = lock(&self.views.changing);
        let cell = self.views.cell(id, rank).expect("a rank of the job");
        if let Some(view) = cell.get(pin).filter(|view| view.near().is_none()) {
            cell.set(Some(View::attach(&self.node, member, view.descriptor)?.into()));
        }
        Ok(cell.get(pin))
    }
}
