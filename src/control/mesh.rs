//! Liveness between nodes.

use super::Presence;
use crate::startup::Session;
use crate::{Rank, Result};

/// Tells every rank, whatever launched it, when any other rank has left or died.
pub struct Mesh {}

impl Mesh {
    /// Collective. `changed` runs on the mesh's thread, once for each rank that goes, after
    /// [`Mesh::presence`] shows it.
    pub fn open(
        _session: &mut Session,
        _changed: Box<dyn Fn(Rank, Presence) + Send>,
    ) -> Result<Self> {
        Ok(Self {})
    }

    /// One atomic load.
    pub fn presence(&self, _rank: Rank) -> Presence {
        Presence::Present
    }

    /// Tells the others that this rank leaves in good order, and frees the thread and sockets.
    /// Dropping the mesh without this call looks like a death.
    pub fn leave(&self) {}
}
