//! What all handles of one job share.

use std::fmt;
use std::sync::Arc;

use super::bounce_buffer::BounceBuffer;
use super::create::Creations;
use super::queue_pool::QueuePool;
use crate::runtime::{Identity, Runtime};
use crate::{Rank, Result};

/// It lives in the [`Job`](crate::Job), so a handle that borrows it cannot outlive the job.
pub(super) struct JobState {
    pub identity: Identity,
    /// The members of the group of all ranks.
    pub everyone: Arc<[Rank]>,
    pub creations: Creations,
    pub queues: QueuePool,
    pub bounce_buffer: BounceBuffer,
}

impl JobState {
    pub fn new(runtime: &Runtime) -> Result<Self> {
        let identity = runtime.identity();
        Ok(Self {
            identity,
            everyone: (0..identity.size).collect(),
            creations: Creations::default(),
            queues: QueuePool::default(),
            bounce_buffer: BounceBuffer::new(runtime)?,
        })
    }
}

impl fmt::Debug for JobState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Identity { rank, size, .. } = self.identity;
        f.debug_struct("Job").field("rank", &rank).field("size", &size).finish_non_exhaustive()
    }
}
