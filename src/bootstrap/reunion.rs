//! Later inits under a launcher that serves a process only once. The ranks meet at rank 0.

use std::net::IpAddr;
use std::sync::OnceLock;

use super::rounds;
use super::session::{Placement, Session};
use super::source::Source;
use super::star::{self, Plan, Star};
use crate::{Rank, Result};

static AGREED: OnceLock<Reunion> = OnceLock::new();

pub(super) struct Reunion {
    first: Placement,
    /// Rank 0's, if the job has several nodes.
    address: Option<IpAddr>,
}

impl Reunion {
    /// Collective.
    pub fn agree(session: &mut Session) -> Result<Self> {
        let first = session.placement().clone();
        if first.node_names.len() == 1 {
            return Ok(Self { first, address: None });
        }
        let own = if first.rank == 0 { first.own_address()?.to_string() } else { String::new() };
        let cards = session.allgather(own.as_bytes())?;
        let address = str::from_utf8(&cards[0]).ok().and_then(|text| text.parse().ok());
        Ok(Self { first, address: Some(address.ok_or_else(|| rounds::malformed(0))?) })
    }

    /// Once the first init has succeeded.
    pub fn remember(self) {
        let _ = AGREED.set(self);
    }

    fn complete(&self, plan: &mut Plan) {
        let host = &self.first.node_names[0];
        match self.address {
            Some(address) if self.first.node_of[usize::from(plan.rank)] != 0 => {
                plan.meet_at(host, &[address]);
            }
            address => plan.meet_here(host, address.is_some()),
        }
    }
}

pub fn find() -> Result<Option<Box<dyn Source>>> {
    let Some(reunion) = AGREED.get() else { return Ok(None) };
    let Placement { rank, ref node_of, ref secret, .. } = reunion.first;
    // Whoever connects is told the job's name, so that must not give the secret away.
    let derive = |purpose: &[u8]| format!("{:032x}", star::digest(secret, purpose));
    let mut plan = Plan::new(derive(b"reunion name"), rank, node_of.len() as Rank, rank == 0)?;
    plan.secret = derive(b"reunion secret");
    Ok(Some(Star::source(plan, |plan| {
        reunion.complete(plan);
        Ok(())
    })))
}
