//! A process to connect to, and when to try again.

use std::io;
use std::time::{Duration, Instant};

use super::endpoint::Endpoint;
use crate::Rank;

/// A process to dial again and again.
pub struct Target {
    /// Its host, for messages.
    host: String,
    /// Where it may be, to be tried in turn.
    endpoints: Vec<Endpoint>,
    /// The rank that should be there. Once it has come in any way, dialling stops.
    pub rank: Option<Rank>,
    attempts: usize,
    /// When to dial. `None` while an attempt is under way, and for good after a success.
    pub(super) due: Option<Instant>,
    failure: Option<String>,
}

impl Target {
    pub fn new(host: &str, endpoints: Vec<Endpoint>, rank: Option<Rank>) -> Self {
        let due = (!endpoints.is_empty()).then(Instant::now);
        Self { host: host.into(), endpoints, rank, attempts: 0, due, failure: None }
    }

    /// Lets some time pass before the first attempt.
    pub fn after(self, delay: Duration) -> Self {
        Self { due: self.due.map(|now| now + delay), ..self }
    }

    pub fn describe(&self) -> String {
        format!("{} ({})", self.host, self.failure.as_deref().unwrap_or("no answer yet"))
    }

    pub(super) fn endpoint(&self) -> &Endpoint {
        &self.endpoints[self.attempts % self.endpoints.len()]
    }

    /// A rank of this job would normally have used the Unix socket, so one on loopback needs more checks.
    pub(super) fn is_loopback(&self) -> bool {
        matches!(self.endpoint(), Endpoint::Tcp(address) if address.ip().is_loopback())
    }

    pub(super) fn failed(&mut self, error: &io::Error, waited: Duration) {
        self.failure = Some(format!("{}: {error}", self.endpoint()));
        self.attempts += 1;
        let pause = (waited / 8).clamp(Duration::from_millis(1), Duration::from_millis(100));
        let tried_all = self.attempts.is_multiple_of(self.endpoints.len());
        self.due = Some(Instant::now() + if tried_all { pause } else { Duration::ZERO });
    }
}
