//! What a rank tells its peers about a segment.

use crate::memory::pool::ShmRange;
use crate::wire::{wire_enum, wire_struct};

wire_struct! {
    /// How a rank on another node names a segment.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct RemoteKey {
        /// Unique among all segments that the owner ever has in this job.
        pub generation: u64,
        pub key: u64,
        /// What RMA calls offset 0.
        pub base: u64,
    }
}

wire_enum! {
    /// Where the ranks of its node find a segment's bytes.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub enum DataLocation {
        /// In the segment's own shared memory, after its notifications.
        0 => Shared,
        /// In the shared memory of another segment, which has that many notifications.
        1 => Inside { parent: ShmRange, notifications: u32, offset: u64 },
        /// In the owner's private memory.
        2 => User,
    }
}

wire_struct! {
    /// All that a peer needs to address a segment.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Descriptor {
        pub id: u8,
        /// Where the owner has its first byte.
        pub address: u64,
        pub size: u64,
        pub notifications: u32,
        /// The shared memory that holds its state and its notifications.
        pub shared: ShmRange,
        pub location: DataLocation,
        pub key: RemoteKey,
    }
}
