//! The handle of one post, on either transport.

use super::ofi;
use super::request::Failure;
use super::shm::queued::Queued;

#[derive(Clone, Copy, Debug)]
pub enum Ticket {
    Settled(Result<(), Failure>),
    Node(Queued),
    Network(ofi::Ticket),
}

impl Ticket {
    #[inline]
    pub fn has_succeeded(self) -> bool {
        matches!(self, Self::Settled(Ok(())))
    }

    /// Whether a plain copy into a mapping could overtake the post.
    #[inline]
    pub fn blocks_direct_copies(self) -> bool {
        matches!(self, Self::Node(_))
    }

    /// Whether a mark of its queue tells when it is complete, which is cheaper than asking for each.
    #[inline]
    pub fn is_covered_by_marks(self) -> bool {
        matches!(self, Self::Network(_))
    }
}
