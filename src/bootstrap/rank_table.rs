//! A flat list of byte strings, usually one for each rank.
//!
//! The encoding is a 32-bit count, the 32-bit end of each entry, and then the entries. A look-up
//! reads it in place, so one read-only mapping serves all ranks of a node.

use std::ops::Range;

use crate::os::sealed::SharedSlice;

const WORD: usize = size_of::<u32>();

/// Clones share the memory.
#[derive(Clone)]
pub struct RankTable(SharedSlice<u8>);

impl RankTable {
    pub fn encode(entries: &[impl AsRef<[u8]>]) -> Vec<u8> {
        let mut bytes = (entries.len() as u32).to_le_bytes().to_vec();
        let mut end = 0;
        for entry in entries {
            end += entry.as_ref().len() as u32;
            bytes.extend(end.to_le_bytes());
        }
        entries.iter().for_each(|entry| bytes.extend_from_slice(entry.as_ref()));
        bytes
    }

    /// `bytes` come from [`Self::encode`].
    pub fn new(bytes: impl Into<SharedSlice<u8>>) -> Self {
        Self(bytes.into())
    }

    pub fn len(&self) -> usize {
        self.word(0)
    }

    /// Panics unless there is such an entry.
    pub fn get(&self, index: impl Into<usize>) -> &[u8] {
        &self.0[self.range(index.into())]
    }

    /// An entry that may outlive this value.
    pub(super) fn share(&self, index: usize) -> SharedSlice<u8> {
        self.0.slice(self.range(index))
    }

    fn range(&self, index: usize) -> Range<usize> {
        assert!(index < self.len());
        let entries = WORD * (1 + self.len());
        entries + if index == 0 { 0 } else { self.word(index) }..entries + self.word(index + 1)
    }

    fn word(&self, index: usize) -> usize {
        u32::from_le_bytes(self.0.as_chunks().0[index]) as usize
    }
}
