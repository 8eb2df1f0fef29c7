//! Later inits under a launcher that serves a process only once. The ranks connect to rank 0.

use std::net::IpAddr;
use std::sync::OnceLock;

use super::backend::Backend;
use super::placement::Placement;
use super::tcp::{self, Plan, TcpBackend};
use crate::{Rank, Result};

static FIRST: OnceLock<FirstInit> = OnceLock::new();

struct FirstInit {
    rank: Rank,
    size: Rank,
    secret: [u8; 32],
    root_host: String,
    root_address: IpAddr,
    is_on_root_node: bool,
    spans_nodes: bool,
}

/// Keeps what later inits need from the first that succeeded.
pub fn remember(placement: &Placement, root_address: IpAddr) {
    FIRST.get_or_init(|| FirstInit {
        rank: placement.rank,
        size: placement.size() as Rank,
        secret: placement.secret,
        root_host: placement.host_name(0usize).to_owned(),
        root_address,
        is_on_root_node: placement.node_of(placement.rank) == 0,
        spans_nodes: placement.nodes() > 1,
    });
}

pub fn find() -> Result<Option<Box<dyn Backend>>> {
    let Some(first) = FIRST.get() else { return Ok(None) };
    // Whoever connects is told the job's name, so that must not give the secret away.
    let derive = |purpose: &[u8]| format!("{:032x}", tcp::digest(&first.secret, purpose));
    let mut plan = Plan::new(derive(b"reinit name"), first.rank, first.size, first.rank == 0)?;
    plan.secret = derive(b"reinit secret");
    Ok(Some(TcpBackend::boxed(plan, |plan| {
        match first.is_on_root_node {
            true => plan.find_root_here(&first.root_host, first.spans_nodes),
            false => plan.find_root_at(&first.root_host, &[first.root_address]),
        }
        Ok(())
    })))
}
