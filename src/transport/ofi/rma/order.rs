//! When an operation may start while an earlier one of its queue to the same peer is in flight.
//!
//! The result must be as if they ran one after the other. Whatever the provider does not order, and
//! the program could tell apart, waits for the earlier operation's completion.

use crate::transport::ofi::libfabric::ProviderCaps;

/// What the provider promises about operations between two endpoints.
#[derive(Clone, Copy, Default)]
pub struct Guarantees {
    /// A message arrives after the data of earlier writes, by itself or through a fence.
    message_after_write: bool,
    pub needs_fence: bool,
    pub message_after_message: bool,
    /// Writes up to this size land in order.
    ordered_write_max: u64,
}

impl Guarantees {
    pub fn of(caps: &ProviderCaps) -> Self {
        Self {
            message_after_write: caps.orders_send_after_write || caps.has_fence,
            needs_fence: caps.has_fence && !caps.orders_send_after_write,
            message_after_message: caps.orders_sends,
            ordered_write_max: caps.ordered_write_max,
        }
    }

    /// Whether the provider itself keeps the operation in order with all others for which this
    /// holds. It spares most posts on such providers the comparison with each one in flight.
    #[inline(always)]
    pub fn orders(&self, effect: &Effect) -> bool {
        let is_ordered = match effect {
            Effect::Write(write) => write.route == 0 && write.size <= self.ordered_write_max,
            other => matches!(other, Effect::Message),
        };
        is_ordered && self.message_after_write && self.message_after_message
    }

    /// Whether `later` may start while `earlier` is in flight.
    #[inline]
    pub fn allows(&self, earlier: &Effect, later: &Effect) -> bool {
        use Effect::*;
        match (earlier, later) {
            (Local, _) | (_, Local) => true,
            // The stream of packets keeps its operations in order, but only among themselves.
            (Packets, Packets) => true,
            (Packets, _) | (_, Packets) => false,
            (Write(write), Message) => write.route == 0 && self.message_after_write,
            // The notification may tell the peer that it can overwrite what was read.
            (Read(_), Message) => false,
            (Message, Message) => self.message_after_message,
            (Message, _) => true,
            (Write(first), Write(second)) => {
                let is_ordered = first.route == second.route
                    && first.size.max(second.size) <= self.ordered_write_max;
                // Programs follow bulk data with a small write, and poll that as a flag.
                let may_be_flag = first.is_bulk && !second.is_bulk;
                is_ordered
                    || !(may_be_flag || (first.overlaps_remotely(second) && first.differs(second)))
            }
            (Read(first), Read(second)) => {
                !(first.overlaps_locally(second) && first.differs(second))
            }
            (Write(first), Read(second)) | (Read(first), Write(second)) => {
                !first.overlaps_remotely(second) && !first.overlaps_locally(second)
            }
        }
    }
}

/// The memory that one read or write touches.
#[derive(Clone, Copy)]
pub struct Access {
    /// Virtual addresses in the two processes, so that overlapping segments compare correctly.
    pub local: u64,
    pub remote: u64,
    pub size: u64,
    /// The peer's segment.
    pub generation: u64,
    /// Which route to the peer it takes. Messages take route 0.
    pub route: u8,
    /// It is a piece of a transfer that is large enough for several rails.
    pub is_bulk: bool,
}

impl Access {
    fn overlaps_locally(&self, other: &Self) -> bool {
        self.local < other.local + other.size && other.local < self.local + self.size
    }

    fn overlaps_remotely(&self, other: &Self) -> bool {
        self.remote < other.remote + other.size && other.remote < self.remote + self.size
    }

    /// False if both copy each common byte from the same place, so that their order cannot matter.
    fn differs(&self, other: &Self) -> bool {
        self.remote.wrapping_sub(self.local) != other.remote.wrapping_sub(other.local)
    }
}

/// What an operation does, as far as ordering goes.
#[derive(Clone, Copy)]
pub enum Effect {
    Write(Access),
    Read(Access),
    Message,
    /// An accumulate or a packed transfer.
    Packets,
    /// It only takes its turn among the completions.
    Local,
}

impl Effect {
    #[inline(always)]
    pub fn size(&self) -> u64 {
        if let Self::Write(access) | Self::Read(access) = self { access.size } else { 0 }
    }
}

#[cfg(test)]
mod tests {
    use super::Effect::{Message, Read, Write};
    use super::*;

    const UNORDERED: Guarantees = Guarantees {
        message_after_write: false,
        needs_fence: false,
        message_after_message: false,
        ordered_write_max: 0,
    };
    const VERBS: Guarantees = Guarantees {
        message_after_write: true,
        message_after_message: true,
        ordered_write_max: u64::MAX,
        ..UNORDERED
    };

    fn access(local: u64, remote: u64, route: u8) -> Access {
        Access { local, remote, size: 100, generation: 1, route, is_bulk: false }
    }

    #[test]
    fn only_writes_that_the_program_could_tell_apart_wait_for_each_other() {
        let first = Write(access(0, 1000, 0));
        assert!(UNORDERED.allows(&first, &Write(access(0, 1100, 0))));
        assert!(UNORDERED.allows(&first, &Write(access(50, 1050, 0))));
        assert!(!UNORDERED.allows(&first, &Write(access(0, 1099, 0))));
        assert!(VERBS.allows(&first, &Write(access(0, 1099, 0))));
        assert!(!VERBS.allows(&first, &Write(access(0, 1099, 1))));
    }

    #[test]
    fn a_notification_or_a_flag_waits_for_the_pieces_on_other_rails() {
        let piece = |route| Write(Access { is_bulk: true, ..access(0, 1000, route) });
        for later in [Message, Write(access(500, 5000, 0))] {
            assert!(VERBS.allows(&piece(0), &later));
            assert!(!VERBS.allows(&piece(1), &later));
            assert!(!UNORDERED.allows(&piece(0), &later));
        }
    }

    #[test]
    fn reads_and_writes_wait_where_they_overlap_on_either_side() {
        let read = Read(access(0, 1000, 0));
        assert!(VERBS.allows(&read, &Write(access(100, 1100, 0))));
        assert!(!VERBS.allows(&read, &Write(access(99, 1100, 0))));
        assert!(!VERBS.allows(&Write(access(100, 1099, 0)), &read));
        assert!(!VERBS.allows(&read, &Message));
    }
}
