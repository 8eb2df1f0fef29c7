//! What one rank knows of another's presence in the job.

/// Whether a rank is still in the job. Once it is not `Present`, that never changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PeerState {
    Present,
    /// It left through `proc_term`.
    Left,
    /// It ended in any other way, or cannot be reached any more.
    Dead,
}
