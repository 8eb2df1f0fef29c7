//! This rank's regions, and who may reach them by RMA.
//!
//! A provider answers RMA on a closed registration by dropping the connection, and may go on
//! writing into memory whose registration was closed meanwhile. So a peer asks for a lease before
//! its first RMA on a region, and a withdrawn region stays registered until every lease is back.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry::Vacant;
use std::rc::Rc;
use std::sync::Arc;

use super::libfabric::{Endpoint, Registration};
use crate::transport::local_segment::LocalSegment;
use crate::transport::request::RemoteKey;
use crate::{Rank, Result};

/// A region and, unless it is empty, its registration, which is closed first.
pub struct Memory {
    pub registration: Option<Registration>,
    pub region: Arc<LocalSegment>,
}

struct Entry {
    memory: Rc<Memory>,
    holders: Vec<Rank>,
    withdrawn: bool,
}

/// By generation.
#[derive(Default)]
pub struct Regions(BTreeMap<u64, Entry>);

impl Regions {
    pub fn expose<T>(
        &mut self,
        endpoint: &Endpoint<T>,
        region: &Arc<LocalSegment>,
    ) -> Result<RemoteKey> {
        let generation = region.generation();
        if let Vacant(place) = self.0.entry(generation) {
            let registration = match region.size() {
                0 => None,
                // SAFETY: `Memory` keeps the region, and a user's memory lasts until `withdraw`
                // has seen the last transfer end.
                size => Some(unsafe { endpoint.register(region.address(), size as usize) }?),
            };
            let memory = Rc::new(Memory { registration, region: region.clone() });
            place.insert(Entry { memory, holders: Vec::new(), withdrawn: false });
        }
        let registration = self.0[&generation].memory.registration.as_ref();
        let (key, base) = registration.map_or((0, 0), |memory| (memory.key, memory.base));
        Ok(RemoteKey { generation, key, base })
    }

    /// `None` once it is withdrawn.
    #[inline]
    pub fn get(&self, generation: u64) -> Option<&Rc<Memory>> {
        self.0.get(&generation).filter(|entry| !entry.withdrawn).map(|entry| &entry.memory)
    }

    /// Gives `holder` a lease, if the region is there.
    pub fn grant(&mut self, generation: u64, holder: Rank) -> bool {
        let entry = self.0.get_mut(&generation).filter(|entry| !entry.withdrawn);
        entry.map(|entry| entry.holders.push(holder)).is_some()
    }

    pub fn release(&mut self, generation: u64, holder: Rank) {
        let Some(entry) = self.0.get_mut(&generation) else { return };
        // Only one: the holder's next request may have overtaken this release in another lane.
        if let Some(index) = entry.holders.iter().position(|rank| *rank == holder) {
            entry.holders.swap_remove(index);
        }
        if entry.is_finished() {
            self.0.remove(&generation);
        }
    }

    pub fn release_all(&mut self, holder: Rank) {
        self.0.retain(|_, entry| {
            entry.holders.retain(|rank| *rank != holder);
            !entry.is_finished()
        });
    }

    /// Stops serving the region, and gives the ranks whose leases must be recalled.
    pub fn withdraw(&mut self, generation: u64) -> Vec<Rank> {
        let Some(entry) = self.0.get_mut(&generation) else { return Vec::new() };
        entry.withdrawn = true;
        let holders = entry.holders.clone();
        if holders.is_empty() {
            self.0.remove(&generation);
        }
        holders
    }

    /// Whether a peer's RMA can still reach the region.
    pub fn is_reachable(&self, generation: u64) -> bool {
        self.0.contains_key(&generation)
    }

    /// Closes a registration whose leases have not come back, and gives their holders.
    pub fn evict(&mut self, generation: u64) -> Vec<Rank> {
        self.0.remove(&generation).map_or(Vec::new(), |entry| entry.holders)
    }
}

impl Entry {
    fn is_finished(&self) -> bool {
        self.withdrawn && self.holders.is_empty()
    }
}
