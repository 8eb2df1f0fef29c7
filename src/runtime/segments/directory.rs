//! The segments that ranks on other nodes have announced in collective creations.
//!
//! Each creation leaves one array, with 32 bytes for each such member, that the members on this node
//! share. An array never changes, so what one rank learns later does not affect the others.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::memory::pool::ShmRange;
use crate::transport::descriptor::{DataLocation, Descriptor, RemoteKey};
use crate::transport::shm::node::Node;
use crate::transport::shm::shared_array::SharedArray;
use crate::{Rank, Result};

/// What the network needs of a descriptor, as four words: the owner (16 bits) and the size (48); the
/// id (8), the generation (24) and the number of notifications (32); the key; the base.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Entry([u64; 4]);

impl Entry {
    /// `None` if the size or the generation is too large for its field.
    pub fn pack(owner: Rank, descriptor: &Descriptor) -> Option<Self> {
        let Descriptor { id, size, notifications, key, .. } = *descriptor;
        let RemoteKey { generation, key, base } = key;
        (size < 1 << 48 && generation < 1 << 24).then(|| {
            let second = u64::from(id) << 56 | generation << 32 | u64::from(notifications);
            Self([u64::from(owner) << 48 | size, second, key, base])
        })
    }

    fn load(words: &[AtomicU64; 4]) -> Self {
        Self(words.each_ref().map(|word| word.load(Relaxed)))
    }

    pub fn owner(self) -> Rank {
        (self.0[0] >> 48) as Rank
    }

    fn id(self) -> u8 {
        (self.0[1] >> 56) as u8
    }

    fn generation(self) -> u64 {
        self.0[1] >> 32 & 0xff_ffff
    }

    pub fn unpack(self) -> Descriptor {
        let [first, second, key, base] = self.0;
        Descriptor {
            id: self.id(),
            size: first & ((1 << 48) - 1),
            notifications: second as u32,
            key: RemoteKey { generation: self.generation(), key, base },
            // These mean something only on the owner's node.
            address: 0,
            shared: ShmRange::default(),
            location: DataLocation::User,
        }
    }
}

/// The entries of one creation, in the order of their owners.
struct Creation {
    array: SharedArray,
    /// By segment id, whether any entry has it.
    ids: [bool; 256],
    /// How many entries no later creation has replaced.
    current: usize,
}

impl Creation {
    fn find(&self, id: u8, owner: Rank) -> Option<Entry> {
        if !self.ids[usize::from(id)] {
            return None;
        }
        let (entries, _) = self.array.words().as_chunks();
        let index =
            entries.binary_search_by_key(&owner, |words| Entry::load(words).owner()).ok()?;
        Some(Entry::load(&entries[index])).filter(|entry| entry.id() == id)
    }
}

#[derive(Default)]
pub struct Directory {
    creations: Vec<Creation>,
}

impl Directory {
    /// Adds the entries of one creation, one for each owner, and lets go of the creations that are
    /// then wholly out of date.
    pub fn add(&mut self, node: &Arc<Node>, entries: &mut [Entry]) -> Result<()> {
        if entries.is_empty() {
            return Ok(());
        }
        entries.sort_unstable();
        let words: Vec<_> = entries.iter().flat_map(|entry| entry.0).collect();
        let array = SharedArray::new(node, &words)?;
        let mut added = Creation { array, ids: [false; 256], current: 0 };
        for entry in entries.iter() {
            added.ids[usize::from(entry.id())] = true;
            match self.newest(entry.id(), entry.owner()) {
                Some((_, old)) if old.generation() >= entry.generation() => continue,
                Some((creation, _)) => self.creations[creation].current -= 1,
                None => {}
            }
            added.current += 1;
        }
        // Of equal entries `newest` gives the last, which must be the one that counts as current.
        self.creations.insert(0, added);
        self.creations.retain(|creation| creation.current > 0);
        Ok(())
    }

    /// The newest segment with this id that `owner` has announced.
    pub fn get(&self, id: u8, owner: Rank) -> Option<Descriptor> {
        self.newest(id, owner).map(|(_, entry)| entry.unpack())
    }

    fn newest(&self, id: u8, owner: Rank) -> Option<(usize, Entry)> {
        let creations = self.creations.iter().enumerate();
        let found = creations.filter_map(|(index, it)| Some((index, it.find(id, owner)?)));
        found.max_by_key(|(_, entry)| entry.generation())
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use std::ops::RangeInclusive;
    use std::os::fd::OwnedFd;

    use super::*;
    use crate::memory::pool::Pool;

    fn descriptor(id: u8, owner: Rank, generation: u64) -> Descriptor {
        let key = RemoteKey { generation, key: !u64::from(owner), base: u64::MAX - 7 };
        let size = (1 << 40) + u64::from(owner);
        Descriptor { id, size, notifications: u32::MAX, key, ..Entry([0; 4]).unpack() }
    }

    fn entries(id: u8, owners: RangeInclusive<Rank>, generation: u64) -> Vec<Entry> {
        let entry = |owner| Entry::pack(owner, &descriptor(id, owner, generation)).unwrap();
        owners.rev().map(entry).collect()
    }

    /// The ranks of one node, and its files.
    fn node(size: usize) -> (Vec<(Arc<Node>, Directory)>, Vec<OwnedFd>) {
        let files = Pool::create_files(size).unwrap();
        let open = |rank| {
            let files = files.iter().map(|file| file.try_clone().unwrap()).collect();
            (Node::open(files, rank, size).unwrap(), Directory::default())
        };
        ((0..size).map(open).collect(), files)
    }

    fn bytes_used(files: &[OwnedFd]) -> u64 {
        files.iter().map(|file| rustix::fs::fstat(file).unwrap().st_blocks as u64 * 512).sum()
    }

    /// Ranks have 16 bits, so it takes two segments to reach 100,000 entries.
    #[test]
    fn a_hundred_thousand_peers_cost_32_bytes_each_once_per_node() {
        let (mut ranks, files) = node(3);
        let before = bytes_used(&files);
        for generation in 1..=2 {
            for (node, directory) in &mut ranks {
                for id in [0, 254] {
                    directory.add(node, &mut entries(id, 15_535..=65_534, generation)).unwrap();
                }
                assert_eq!(directory.get(254, 65_534), Some(descriptor(254, 65_534, generation)));
                assert_eq!(directory.get(0, 15_534), None);
            }
            let pages = 6 * rustix::param::page_size() as u64;
            assert!(bytes_used(&files) - before <= 100_000 * 32 + pages);
        }
    }

    #[test]
    fn a_rank_keeps_its_entries_until_it_learns_newer_ones_itself() {
        let (mut ranks, _) = node(2);
        for (node, directory) in &mut ranks {
            directory.add(node, &mut entries(7, 2..=5, 2)).unwrap();
        }
        let generations = |directory: &Directory| {
            [2, 3, 4, 5].map(|owner| directory.get(7, owner).unwrap().key.generation)
        };
        let (node, directory) = &mut ranks[0];
        for (owners, generation) in [(2..=3, 3), (2..=5, 1), (2..=3, 3), (3..=5, 4)] {
            directory.add(node, &mut entries(7, owners, generation)).unwrap();
        }
        assert_eq!((generations(directory), directory.creations.len()), ([3, 4, 4, 4], 2));
        ranks.remove(0);
        assert_eq!(generations(&ranks[0].1), [2; 4]);
    }
}
