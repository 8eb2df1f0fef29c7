//! Sends that succeed only once a receive has taken them, and that outlast a timeout.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::Runtime;
use crate::control::Presence;
use crate::error::error;
use crate::sync::lock;
use crate::timeout::Deadline;
use crate::transport::request::Failure;
use crate::transport::shm::node::Topic;
use crate::{Rank, Result, Timeout};

/// Offers that may be pending at once, which bounds what receivers hold for this rank.
const PENDING_MAX: usize = 1024;

#[derive(Default)]
pub(super) struct Offers {
    book: Mutex<Book>,
    /// Whether any is pending. A program orders a repeated call after the one that timed out.
    any: AtomicBool,
}

#[derive(Default)]
struct Book {
    last_id: u64,
    pending: Vec<Offer>,
}

struct Offer {
    id: u64,
    terms: Terms,
    /// Whether a call waits for it now. If not, the next call with its terms takes it over.
    attended: bool,
    taken: bool,
}

/// The arguments of a send.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Terms {
    pub serial: u64,
    pub offset: u64,
    pub size: u64,
    pub rank: Rank,
    /// `None` for a passive message.
    pub tag: Option<u64>,
}

impl Offers {
    /// Whether a send with these terms has timed out, and is waiting for its repeat.
    #[inline]
    pub fn is_unfinished(&self, terms: Terms) -> bool {
        let is_same = |offer: &Offer| !offer.attended && offer.terms == terms;
        self.any.load(Relaxed) && lock(&self.book).pending.iter().any(is_same)
    }

    /// Forgets the passive sends that timed out.
    pub fn purge_passive(&self) {
        lock(&self.book).pending.retain(|offer| offer.attended || offer.terms.tag.is_some());
    }
}

impl Runtime {
    /// Makes an offer with `send`, which gets its id, or takes over one that timed out. Returns once
    /// it has been taken, or `released` says that there is no need to wait for that.
    pub(super) fn offer(
        &self,
        terms: Terms,
        timeout: Timeout,
        send: impl Fn(u64) -> Result<()>,
        released: impl Fn() -> bool,
    ) -> Result<()> {
        let rank = terms.rank;
        let mut own = None;
        let outcome = self.wait_for(self.bell(Topic::Progress), &Deadline::new(timeout), |look| {
            // Read first: a receipt that was sent before the receiver went is then found below.
            let presence = self.presence(rank);
            self.read_mail()?;
            if own.is_none()
                && let Some((id, is_new)) = self.claim_offer(terms)
            {
                own = Some(id);
                if is_new {
                    send(id)?;
                }
            }
            if lock(&self.offers.book)
                .pending
                .iter()
                .any(|offer| Some(offer.id) == own && (offer.taken || released()))
            {
                return Ok(Some(()));
            }
            look.describe(|| match terms.tag {
                Some(tag) => format!("send with tag {tag}: rank {rank} has not received it"),
                None => format!("passive_send: rank {rank} has not received the message"),
            });
            check_receiver(rank, presence).map(|()| None)
        });
        let resumable = outcome.as_ref().is_err_and(|error| error.is_timeout());
        let mut book = lock(&self.offers.book);
        book.pending.retain_mut(|offer| {
            offer.attended &= Some(offer.id) != own;
            Some(offer.id) != own || resumable
        });
        self.offers.any.store(!book.pending.is_empty(), Relaxed);
        outcome
    }

    /// The offer's id and whether it is new, or `None` while too many are pending.
    fn claim_offer(&self, terms: Terms) -> Option<(u64, bool)> {
        let mut book = lock(&self.offers.book);
        let is_same = |offer: &&mut Offer| !offer.attended && offer.terms == terms;
        if let Some(offer) = book.pending.iter_mut().find(is_same) {
            offer.attended = true;
            return Some((offer.id, false));
        }
        if book.pending.len() >= PENDING_MAX {
            let is_over = |offer: &Offer| {
                !offer.attended && (offer.taken || !self.is_present(offer.terms.rank))
            };
            let oldest = book.pending.iter().position(is_over)?;
            book.pending.remove(oldest);
        }
        book.last_id += 1;
        let id = book.last_id;
        book.pending.push(Offer { id, terms, attended: true, taken: false });
        Some((id, true))
    }

    pub(super) fn offer_taken(&self, id: u64) {
        for offer in &mut lock(&self.offers.book).pending {
            offer.taken |= offer.id == id;
        }
        self.bell(Topic::Progress).ring();
    }
}

#[inline]
pub(super) fn check_receiver(rank: Rank, presence: Presence) -> Result<()> {
    match presence {
        Presence::Present => Ok(()),
        Presence::Left => Err(error!(General, "rank {rank} left the job without receiving")),
        Presence::Dead => Err(Failure::Dead(rank).into()),
    }
}
