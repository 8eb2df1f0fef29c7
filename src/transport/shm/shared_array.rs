//! Constant arrays of which a node keeps one copy, however many of its ranks compute them.
//!
//! A rank looks for an equal array in a small hash table in the node's memory, and publishes its own
//! if there is none. Nobody waits. The last holder frees the array; one that a dead rank held stays
//! until the job ends.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use super::node::Node;
use crate::Result;
use crate::memory::pool::{ShmMapping, ShmRange, whole_pages};

/// A slot is 0, or the address of an array's first page plus the number of its holders.
const HOLDERS: u64 = 0xfff;
/// Slots that a rank tries before it keeps an array to itself.
const PROBES: usize = 8;

/// In memory, the number of words comes first.
pub struct SharedArray {
    node: Arc<Node>,
    mapping: ShmMapping,
    slot: Option<usize>,
}

impl SharedArray {
    pub fn new(node: &Arc<Node>, words: &[u64]) -> Result<Self> {
        let mut hasher = DefaultHasher::new();
        words.hash(&mut hasher);
        let slots = node.shared_array_slots();
        let first = hasher.finish() as usize % slots.len();
        let mut own = None;
        for slot in (first..first + PROBES).map(|slot| slot % slots.len()) {
            if slots[slot].load(Relaxed) == 0 {
                let mut array = own.take().map_or_else(|| Self::unshared(node, words), Ok)?;
                let address = array.mapping.range().address;
                // Release pairs with the Acquire in `hold`, and publishes the words.
                if slots[slot].compare_exchange(0, address + 1, Release, Relaxed).is_ok() {
                    array.slot = Some(slot);
                    return Ok(array);
                }
                own = Some(array);
            }
            if let Some(array) = Self::hold(node, slot)?.filter(|array| array.equals(words)) {
                return Ok(array);
            }
        }
        own.map_or_else(|| Self::unshared(node, words), Ok)
    }

    fn unshared(node: &Arc<Node>, words: &[u64]) -> Result<Self> {
        let mapping = node.pool.allocate(8 * (1 + words.len() as u64))?;
        mapping.mapping().get::<AtomicU64>(0).store(words.len() as u64, Relaxed);
        let array = Self { node: Arc::clone(node), mapping, slot: None };
        array.words().iter().zip(words).for_each(|(word, value)| word.store(*value, Relaxed));
        Ok(array)
    }

    /// Becomes a holder of the array in `slot`, if there is one.
    fn hold(node: &Arc<Node>, slot: usize) -> Result<Option<Self>> {
        let add = |word: u64| (word != 0 && word & HOLDERS != HOLDERS).then_some(word + 1);
        let Ok(word) = node.shared_array_slots()[slot].fetch_update(Acquire, Relaxed, add) else {
            return Ok(None);
        };
        let address = word & !HOLDERS;
        let attach = |bytes| node.pool.attach(ShmRange { address, length: whole_pages(bytes) });
        let count = attach(8)?.mapping().get::<AtomicU64>(0).load(Relaxed);
        let mapping = attach(8 * (1 + count))?;
        Ok(Some(Self { node: Arc::clone(node), mapping, slot: Some(slot) }))
    }

    fn equals(&self, words: &[u64]) -> bool {
        self.words().iter().map(|word| word.load(Relaxed)).eq(words.iter().copied())
    }

    /// They never change, so relaxed loads will do.
    pub fn words(&self) -> &[AtomicU64] {
        let mapping = self.mapping.mapping();
        mapping.slice(8, mapping.get::<AtomicU64>(0).load(Relaxed) as usize)
    }
}

impl Drop for SharedArray {
    fn drop(&mut self) {
        let Some(slot) = self.slot else { return };
        let remove = |word: u64| Some(if word & HOLDERS == 1 { 0 } else { word - 1 });
        // Pairs with the other holders' drops: their reads come before the freeing.
        let before = self.node.shared_array_slots()[slot].fetch_update(AcqRel, Relaxed, remove);
        self.mapping.frees = before.is_ok_and(|word| word & HOLDERS == 1);
    }
}
