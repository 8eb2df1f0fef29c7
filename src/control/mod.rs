//! Job control while the job runs: who is still there, and what each thread waits for.

pub mod board;
pub mod logger;
pub mod mesh;

/// Whether a rank is still in the job. Once it is not `Present`, that never changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Presence {
    Present,
    /// It left through `proc_term`.
    Left,
    /// It ended in any other way, or cannot be reached any more.
    Dead,
}
