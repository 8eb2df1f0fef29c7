//! An endpoint of the RMA path, which any number of queues post to at once.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Arc, Mutex};

use super::slots::SlotArena;
use crate::Result;
use crate::sync::lock;
use crate::transport::ofi::libfabric::Endpoint;

/// Its domain is thread-safe. The endpoint is closed before the slots go.
pub struct SharedEndpoint {
    pub raw: Endpoint,
    pub arena: Arc<SlotArena>,
    /// The provider's address for each name that has been inserted.
    addresses: Mutex<BTreeMap<Vec<u8>, u64>>,
    /// Set with Release after a slot's error, which an Acquire load then shows.
    has_failed: AtomicBool,
}

impl SharedEndpoint {
    pub fn new(raw: Endpoint, arena: Arc<SlotArena>) -> Arc<Self> {
        Arc::new(Self {
            raw,
            arena,
            addresses: Mutex::default(),
            has_failed: AtomicBool::new(false),
        })
    }

    pub fn address_of(&self, name: &[u8]) -> Result<u64> {
        Ok(match lock(&self.addresses).entry(name.to_vec()) {
            Entry::Occupied(known) => *known.get(),
            Entry::Vacant(place) => *place.insert(self.raw.insert(name)?),
        })
    }

    pub fn note_failure(&self) {
        self.has_failed.store(true, Release);
    }

    /// Whether any operation on it has ever failed.
    #[inline(always)]
    pub fn has_failed(&self) -> bool {
        self.has_failed.load(Acquire)
    }
}
