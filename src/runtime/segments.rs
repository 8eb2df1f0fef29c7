//! Making, sharing and deleting this rank's segments.

mod exchange;

use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::Runtime;
use super::collective::LaneId;
use super::letters::Letter;
use crate::control::Presence;
use crate::error::{ensure, error};
use crate::sync::epoch::{self, Pin};
use crate::sync::lock;
use crate::timeout::Deadline;
use crate::transport::region::Region;
use crate::transport::request::{Descriptor, Failure, RemoteKey};
use crate::transport::view::View;
use crate::{ErrorKind, Rank, Result, Timeout};

/// Its lock makes changes to this rank's segments take turns.
#[derive(Default)]
pub(super) struct Segments(Mutex<Book>);

#[derive(Default)]
struct Book {
    last_serial: u64,
    /// The segments whose collective creation has timed out.
    unfinished: Vec<Creation>,
    /// The serials of those among them that another creation's call has seen through.
    exchanged: Vec<u64>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
struct Creation {
    id: u8,
    /// Null for memory of the library's.
    address: usize,
    size: u64,
    group_key: u64,
}

impl Runtime {
    /// Makes a zeroed segment that only this rank knows of.
    pub fn segment_alloc(&self, id: u8, size: u64) -> Result<()> {
        // SAFETY: a null address binds nothing.
        unsafe { self.segment_bind(id, std::ptr::null_mut(), size) }
    }

    /// Makes a segment of existing memory. A null address allocates.
    ///
    /// # Safety
    /// The memory must be writable, by other threads too, until the segment is deleted.
    pub unsafe fn segment_bind(&self, id: u8, address: *mut u8, size: u64) -> Result<()> {
        // SAFETY: the caller vouches for the memory.
        unsafe { self.add_segment(&mut lock(&self.segments.0), id, address, size) }
    }

    /// Makes a zeroed segment on every member of a group, each known to all of them.
    pub fn segment_create(&self, id: u8, size: u64, group: u8, timeout: Timeout) -> Result<()> {
        self.check_committed(group)?;
        // SAFETY: a null address binds nothing.
        unsafe { self.segment_use(id, std::ptr::null_mut(), size, group, timeout) }
    }

    /// As [`Runtime::segment_create`], on existing memory.
    ///
    /// # Safety
    /// As for [`Runtime::segment_bind`].
    pub unsafe fn segment_use(
        &self,
        id: u8,
        address: *mut u8,
        size: u64,
        group: u8,
        timeout: Timeout,
    ) -> Result<()> {
        if !lock(&self.segments.0).unfinished.iter().any(|creation| creation.id == id) {
            self.check_free(id)?;
        }
        let deadline = Deadline::new(timeout);
        let mut turn = self.take_turn(group, LaneId::Setup, &deadline)?;
        let creation = Creation { id, address: address.addr(), size, group_key: turn.team().key };
        let mut book = lock(&self.segments.0);
        if !book.unfinished.contains(&creation) {
            if book.unfinished.iter().any(|other| other.id == id) {
                // The program has given up on an earlier creation with this id.
                self.withdraw_region(self.unlist_segment(&mut book, id)?);
            }
            // SAFETY: the caller vouches for the memory.
            unsafe { self.add_segment(&mut book, id, address, size) }?;
            book.unfinished.push(creation);
        }
        let descriptor = self.own_descriptor(id)?;
        drop(book);

        let outcome = self.exchange_descriptors(&mut turn, descriptor, &deadline);
        drop(turn);
        match &outcome {
            Ok(()) => lock(&self.segments.0).unfinished.retain(|other| *other != creation),
            Err(error) if error.is_timeout() => {}
            // A call that fails leaves nothing behind.
            Err(_) => _ = self.segment_delete(id),
        }
        epoch::collect();
        outcome
    }

    /// Makes an existing segment of every member known to all of them.
    pub fn segment_share(&self, id: u8, group: u8, timeout: Timeout) -> Result<()> {
        let deadline = Deadline::new(timeout);
        let mut turn = self.take_turn(group, LaneId::Setup, &deadline)?;
        self.exchange_descriptors(&mut turn, self.own_descriptor(id)?, &deadline)
    }

    fn check_free(&self, id: u8) -> Result<()> {
        self.check_id(id)?;
        if self.views.own(&Pin::new(), id).is_some() {
            self.segment_free_id()?;
            return Err(error!(Segment, "segment id {id} is in use"));
        }
        Ok(())
    }

    unsafe fn add_segment(
        &self,
        book: &mut Book,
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
        book.last_serial += 1;
        let (serial, notifications) = (book.last_serial, self.config.notification_num);
        let region = Arc::new(if address.is_null() {
            Region::allocate(&self.node, serial, notifications, size)?
        } else {
            let pin = Pin::new();
            let others = (0..=u8::MAX).filter_map(|id| self.views.own(&pin, id)?.region());
            // SAFETY: the caller vouches for the memory until the segment is deleted.
            unsafe {
                Region::bind(
                    &self.node,
                    serial,
                    notifications,
                    (address, size),
                    others.map(Arc::as_ref),
                )
            }?
        });
        let key = match self.fabric.get() {
            Some(fabric) => fabric.expose(&region)?,
            None => RemoteKey { serial, ..RemoteKey::default() },
        };
        let (home, data, address) =
            (region.home().place(), region.data(), region.address().addr() as u64);
        let descriptor = Descriptor { id, address, size, notifications, home, data, key };
        self.views.set_own(id, Some(View::own(&self.node, descriptor, region)));
        Ok(())
    }

    fn own_descriptor(&self, id: u8) -> Result<Descriptor> {
        let pin = Pin::new();
        self.own_region(&pin, id)?;
        let view = self.views.own(&pin, id).ok_or(ErrorKind::SegmentSize)?;
        Ok(view.descriptor)
    }

    /// Lets `rank` address this rank's segment. That rank makes no call.
    pub fn segment_register(&self, id: u8, rank: Rank, timeout: Timeout) -> Result<()> {
        self.check_known(id)?;
        self.check_rank(rank)?;
        let descriptor = self.own_descriptor(id)?;
        let letter = Letter::Register { descriptor };
        match self.presence(rank) {
            Presence::Dead => Err(Failure::Dead(rank).into()),
            Presence::Left => Ok(()),
            _ if rank == self.identity.rank => Ok(()),
            // A rank of this node reads its mail before it says that it lacks a segment.
            _ if self.map.member(rank).is_some() => self.send_letter(rank, &letter, &[]),
            _ => {
                let subject = descriptor.key.serial;
                self.send_confirmed(
                    rank,
                    (subject, &letter),
                    ("segment_register", Duration::MAX),
                    &Deadline::new(timeout),
                )
            }
        }
    }

    /// Deletes a segment of this rank. Peers' later writes to it are dropped and their reads fail.
    pub fn segment_delete(&self, id: u8) -> Result<()> {
        let region = self.unlist_segment(&mut lock(&self.segments.0), id)?;
        // This may wait for other nodes, so the book is free again by now.
        self.withdraw_region(region);
        epoch::collect();
        Ok(())
    }

    fn unlist_segment(&self, book: &mut Book, id: u8) -> Result<Arc<Region>> {
        let region = Arc::clone(self.own_region(&Pin::new(), id)?);
        book.unfinished.retain(|creation| creation.id != id);
        book.exchanged.retain(|serial| *serial != region.serial());
        self.views.set_own(id, None);
        Ok(region)
    }

    fn withdraw_region(&self, region: Arc<Region>) {
        if let Some(fabric) = self.fabric.get() {
            fabric.withdraw(&region);
        }
        region.withdraw();
    }

    pub(super) fn delete_all_segments(&self) {
        for id in self.segment_ids() {
            // Another thread may have deleted it meanwhile.
            if let Ok(region) = self.unlist_segment(&mut Book::default(), id) {
                self.withdraw_region(region);
            }
        }
    }

    /// The address of a segment's first byte.
    pub fn segment_pointer(&self, id: u8) -> Result<*mut u8> {
        Ok(self.own_region(&Pin::new(), id)?.address())
    }

    /// A segment's memory. If the library allocated it, it stays mapped while this is kept.
    pub fn segment_region(&self, id: u8) -> Result<Arc<Region>> {
        self.own_region(&Pin::new(), id).cloned()
    }

    /// The size of a segment of `rank`, once that rank has registered it here.
    pub fn segment_size(&self, id: u8, rank: Rank) -> Result<u64> {
        self.check_id(id)?;
        self.check_rank(rank)?;
        self.read_mail()?;
        match self.views.get(&Pin::new(), id, rank) {
            Some(view) => Ok(view.descriptor.size),
            None => {
                self.polled_in_vain();
                // Programs poll this, so the error has no message.
                let unknown = self.check_known(id).err();
                Err(unknown.map_or(ErrorKind::SegmentSize, |error| error.kind()).into())
            }
        }
    }

    /// The ids of this rank's segments, ascending.
    pub fn segment_ids(&self) -> Vec<u8> {
        let pin = Pin::new();
        (0..=u8::MAX).filter(|id| self.views.own(&pin, *id).is_some()).collect()
    }

    /// The lowest id that this rank does not use.
    pub fn segment_free_id(&self) -> Result<u8> {
        let (pin, limit) = (Pin::new(), self.config.segment_max as u8);
        let free = (0..limit).find(|id| self.views.own(&pin, *id).is_none());
        free.ok_or_else(|| error!(TooManySegments, "all {limit} segment ids are in use"))
    }
}
