//! Which tagged message a receive takes.

use std::collections::VecDeque;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::sync::lock;
use crate::transport::request::Descriptor;
use crate::{Rank, Result};

/// What a receive or a probe found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Envelope {
    pub source: Rank,
    pub tag: u64,
    pub size: u64,
}

/// Which messages a receive takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Selector {
    /// `None` for any rank.
    pub source: Option<Rank>,
    pub tag: u64,
    /// The bits of the tag that may differ.
    pub ignore: u64,
}

impl Selector {
    #[inline]
    pub(super) fn matches(self, envelope: Envelope) -> bool {
        self.source.is_none_or(|source| source == envelope.source)
            && (self.tag ^ envelope.tag) & !self.ignore == 0
    }
}

/// Where the bytes of a message are.
pub enum Body {
    /// Here. A sender that had no credit waits for an acknowledgement with this id.
    Eager(Vec<u8>, Option<u64>),
    /// In the sender's segment.
    Rendezvous { id: u64, segment: Descriptor, offset: u64 },
}

/// The messages that have arrived before their receive, oldest first.
#[derive(Default)]
pub struct UnexpectedQueue {
    messages: Mutex<VecDeque<(Envelope, Body)>>,
    /// A copy of the length. Only messages from this node can bypass the queue, and for those the
    /// lock of the node's message queue orders it.
    length: AtomicUsize,
}

impl UnexpectedQueue {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.length.load(Relaxed) == 0
    }

    pub fn push(&self, envelope: Envelope, body: Body) {
        let mut messages = lock(&self.messages);
        messages.push_back((envelope, body));
        self.length.store(messages.len(), Relaxed);
    }

    pub fn envelopes(&self) -> Vec<Envelope> {
        lock(&self.messages).iter().map(|(envelope, _)| *envelope).collect()
    }

    pub fn peek(&self, selector: Selector) -> Option<Envelope> {
        let messages = lock(&self.messages);
        messages.iter().map(|(envelope, _)| *envelope).find(|envelope| selector.matches(*envelope))
    }

    /// Removes the oldest match, unless `accept`, which runs under the queue's lock, refuses it.
    pub fn take<T>(
        &self,
        selector: Selector,
        accept: impl FnOnce(Envelope, &Body) -> Result<T>,
    ) -> Result<Option<(Envelope, Body, T)>> {
        let mut messages = lock(&self.messages);
        let Some(index) = messages.iter().position(|(envelope, _)| selector.matches(*envelope))
        else {
            return Ok(None);
        };
        let accepted = accept(messages[index].0, &messages[index].1)?;
        self.length.store(messages.len() - 1, Relaxed);
        Ok(messages.remove(index).map(|(envelope, body)| (envelope, body, accepted)))
    }
}
