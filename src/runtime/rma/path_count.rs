//! Tells the statistics which bytes take the slower path within a node.

use crate::runtime::context::Context;
use crate::transport::remote_segment::RemoteSegment;
use crate::{Rank, observe};

/// The other paths follow from the rank alone.
#[inline(always)]
pub fn count_path(context: &Context, rank: Rank, remote: &RemoteSegment, bytes: u64) {
    if observe::is_on()
        && remote.is_user_memory()
        && rank != context.identity.rank
        && context.transport.intra_node(rank).is_some()
    {
        observe::count_user_memory(bytes);
    }
}
