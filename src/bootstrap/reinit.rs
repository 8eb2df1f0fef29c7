//! Later inits under a launcher that serves a process only once. The ranks meet at rank 0.

use std::net::IpAddr;
use std::sync::OnceLock;

use super::allgather;
use super::backend::Backend;
use super::session::{Placement, Session};
use super::tcp::{self, Plan, TcpBackend};
use crate::{Rank, Result};

static AGREED: OnceLock<Reinit> = OnceLock::new();

pub(super) struct Reinit {
    first: Placement,
    /// Rank 0's, if the job has several nodes.
    address: Option<IpAddr>,
}

impl Reinit {
    /// Collective.
    pub fn agree(session: &mut Session) -> Result<Self> {
        let first = session.placement().clone();
        if first.node_names.len() == 1 {
            return Ok(Self { first, address: None });
        }
        let own = if first.rank == 0 { first.own_address()?.to_string() } else { String::new() };
        let records = session.allgather(own.as_bytes())?;
        let address = str::from_utf8(&records[0]).ok().and_then(|text| text.parse().ok());
        Ok(Self { first, address: Some(address.ok_or_else(|| allgather::malformed(0))?) })
    }

    /// Once the first init has succeeded.
    pub fn remember(self) {
        let _ = AGREED.set(self);
    }

    fn complete(&self, plan: &mut Plan) {
        let host = &self.first.node_names[0];
        match self.address {
            Some(address) if self.first.node_of[usize::from(plan.rank)] != 0 => {
                plan.find_root_at(host, &[address]);
            }
            address => plan.find_root_here(host, address.is_some()),
        }
    }
}

pub fn find() -> Result<Option<Box<dyn Backend>>> {
    let Some(reinit) = AGREED.get() else { return Ok(None) };
    let Placement { rank, ref node_of, ref secret, .. } = reinit.first;
    // Whoever connects is told the job's name, so that must not give the secret away.
    let derive = |purpose: &[u8]| format!("{:032x}", tcp::digest(secret, purpose));
    let mut plan = Plan::new(derive(b"reinit name"), rank, node_of.len() as Rank, rank == 0)?;
    plan.secret = derive(b"reinit secret");
    Ok(Some(TcpBackend::backend(plan, |plan| {
        reinit.complete(plan);
        Ok(())
    })))
}
