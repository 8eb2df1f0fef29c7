//! What every queue and every rail of the RMA path reads.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use arrayvec::ArrayVec;

use super::order::Guarantees;
use crate::Rank;
use crate::transport::ofi::am::Messenger;
use crate::transport::ofi::directory::Directory;
use crate::transport::ofi::libfabric::ProviderCaps;
use crate::transport::ofi::segments::RAILS_MAX;

pub struct Context {
    pub directory: Arc<Directory>,
    pub messenger: Arc<Messenger>,
    pub guarantees: Guarantees,
    pub chunk_size: u64,
    /// For each rail, its card's index on this host.
    pub cards: ArrayVec<u8, RAILS_MAX>,
    /// By rank, the latest version of its segment list that a notification has mentioned. This
    /// rank's own entry is what its notifications mention. Setting a notification orders them.
    list_versions: Box<[AtomicU32]>,
}

impl Context {
    pub fn new(
        directory: Arc<Directory>,
        messenger: Arc<Messenger>,
        caps: &ProviderCaps,
        cards: ArrayVec<u8, RAILS_MAX>,
    ) -> Self {
        let list_versions = (0..directory.size()).map(|_| AtomicU32::new(0)).collect();
        let (guarantees, chunk_size) = (Guarantees::of(caps), caps.chunk_size);
        Self { directory, messenger, guarantees, chunk_size, cards, list_versions }
    }

    /// A notification can overtake the news of a deletion, and a read that the program posts after
    /// seeing it must still fail. So reads wait for this version of the owner's list.
    #[inline(always)]
    pub fn list_version(&self, rank: Rank) -> u32 {
        self.list_versions[usize::from(rank)].load(Relaxed)
    }

    #[inline(always)]
    pub fn note_list_version(&self, rank: Rank, version: u32) {
        if version > self.list_version(rank) {
            self.list_versions[usize::from(rank)].fetch_max(version, Relaxed);
        }
    }
}
