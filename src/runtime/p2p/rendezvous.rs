//! Sends that succeed only once a receive has taken them, and that outlast a timeout.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use crate::error::error;
use crate::peer_state::PeerState;
use crate::runtime::context::Context;
use crate::runtime::wait;
use crate::sync::lock;
use crate::timeout::Deadline;
use crate::transport::request::Failure;
use crate::transport::shm::node::WaitChannel;
use crate::{Rank, Result, Timeout};

/// Offers that may wait at one receiver, which bounds what it holds for this rank.
const UNTAKEN_MAX: usize = 1024;

#[derive(Default)]
struct Book {
    last_id: u64,
    /// By receiver, the ids of the offers that no receive has taken, ascending.
    untaken: BTreeMap<Rank, Vec<u64>>,
    /// The offers whose call has timed out. One that has been taken stays until the call is
    /// repeated, which would otherwise send it again.
    unfinished: BTreeSet<(Terms, u64)>,
}

impl Book {
    fn oldest_unfinished(&self, terms: Terms) -> Option<u64> {
        self.unfinished.range((terms, 0)..=(terms, u64::MAX)).next().map(|(_, id)| *id)
    }

    /// The offer's id and whether it is new, or `None` while the receiver holds too many.
    fn claim(&mut self, terms: Terms) -> Option<(u64, bool)> {
        if let Some(id) = self.oldest_unfinished(terms) {
            self.unfinished.remove(&(terms, id));
            return Some((id, false));
        }
        let untaken = self.untaken.entry(terms.rank).or_default();
        (untaken.len() < UNTAKEN_MAX).then(|| {
            self.last_id += 1;
            untaken.push(self.last_id);
            (self.last_id, true)
        })
    }

    fn is_taken(&self, rank: Rank, id: u64) -> bool {
        self.untaken.get(&rank).is_none_or(|ids| ids.binary_search(&id).is_err())
    }

    fn strike(&mut self, rank: Rank, id: u64) {
        if let Some(ids) = self.untaken.get_mut(&rank) {
            ids.retain(|other| *other != id);
        }
    }
}

/// The arguments of a send.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Terms {
    pub generation: u64,
    pub offset: u64,
    pub size: u64,
    pub rank: Rank,
    /// `None` for a passive message.
    pub tag: Option<u64>,
}

/// The sends that wait for their receive.
pub struct Rendezvous {
    context: Arc<Context>,
    book: Mutex<Book>,
    /// Whether any is unfinished. A program orders a repeated call after the one that timed out.
    any_unfinished: AtomicBool,
}

impl Rendezvous {
    pub fn new(context: &Arc<Context>) -> Self {
        Self {
            context: Arc::clone(context),
            book: Mutex::default(),
            any_unfinished: AtomicBool::new(false),
        }
    }

    /// Whether a send with these terms has timed out, and is waiting for its repeat.
    #[inline]
    pub fn is_unfinished(&self, terms: Terms) -> bool {
        self.any_unfinished.load(Relaxed) && lock(&self.book).oldest_unfinished(terms).is_some()
    }

    /// Forgets the passive sends that timed out, and gives their receivers and ids.
    pub fn purge_passive(&self) -> Vec<(Rank, u64)> {
        let mut book = lock(&self.book);
        let (passive, tagged) = std::mem::take(&mut book.unfinished)
            .into_iter()
            .partition(|(terms, _)| terms.tag.is_none());
        book.unfinished = tagged;
        let strike = |(terms, id): (Terms, u64)| {
            book.strike(terms.rank, id);
            (terms.rank, id)
        };
        BTreeSet::into_iter(passive).map(strike).collect()
    }

    /// Makes an offer with `send`, which gets its id, or takes over one that timed out. Returns once
    /// it has been taken, or `released` says that there is no need to wait for that.
    pub fn send(
        &self,
        terms: Terms,
        timeout: Timeout,
        send: impl Fn(u64) -> Result<()>,
        released: impl Fn() -> bool,
    ) -> Result<()> {
        let rank = terms.rank;
        let mut own = None;
        let outcome = wait::until(
            &self.context,
            self.context.transport.event(WaitChannel::Progress),
            &Deadline::new(timeout),
            |poll| {
                // Read first: a receipt that was sent before the receiver went is then found below.
                let peer_state = self.context.transport.peer_state(rank);
                self.context.transport.poll_node()?;
                let claim = own.is_none().then(|| lock(&self.book).claim(terms));
                if let Some((id, is_new)) = claim.flatten() {
                    own = Some(id);
                    if is_new {
                        send(id)?;
                    }
                }
                if own.is_some_and(|id| lock(&self.book).is_taken(rank, id) || released()) {
                    return Ok(Some(()));
                }
                poll.describe(|| match terms.tag {
                    Some(tag) => format!("send with tag {tag}: rank {rank} has not received it"),
                    None => format!("passive_send: rank {rank} has not received the message"),
                });
                check_receiver(rank, peer_state).map(|()| None)
            },
        );
        let Some(id) = own else { return outcome };
        let mut book = lock(&self.book);
        match &outcome {
            Err(error) if error.is_timeout() => _ = book.unfinished.insert((terms, id)),
            _ => book.strike(rank, id),
        }
        self.any_unfinished.store(!book.unfinished.is_empty(), Relaxed);
        outcome
    }

    pub fn on_ack(&self, receiver: Rank, id: u64) {
        lock(&self.book).strike(receiver, id);
        self.context.transport.event(WaitChannel::Progress).wake();
    }
}

#[inline]
pub fn check_receiver(rank: Rank, peer_state: PeerState) -> Result<()> {
    match peer_state {
        PeerState::Present => Ok(()),
        PeerState::Left => Err(error!(General, "rank {rank} left the job without receiving")
            .with_peer(rank, peer_state)),
        PeerState::Dead => Err(Failure::Dead(rank).into()),
    }
}
