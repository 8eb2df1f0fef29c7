//! Accepting and dialling at once, until a connection turns out to be from a rank of this job.

use std::io;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;

use super::connection::Connection;
use super::endpoint::{self, Endpoint};
use super::handshake::{Handshake, Hello, Progress};
use crate::os::unshared::Unshared;
use crate::{Error, ErrorKind, Rank, Result};

/// How long an address may stay silent before the next one is tried.
const DIAL_PATIENCE: Duration = Duration::from_secs(3);
/// Accepted connections that have yet to prove themselves. Beyond it the oldest is closed; if that
/// was a rank, it dials again.
const UNPROVEN_MAX: usize = 128;

/// A process to dial again and again.
pub struct Target {
    /// Its host, for messages.
    host: String,
    /// Where it may be, to be tried in turn.
    endpoints: Vec<Endpoint>,
    /// The rank that should be there. Once it has come in any way, dialling stops.
    pub rank: Option<Rank>,
    attempts: usize,
    /// When to dial. `None` while a call is under way, and for good after a success.
    due: Option<Instant>,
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

    fn endpoint(&self) -> &Endpoint {
        &self.endpoints[self.attempts % self.endpoints.len()]
    }

    /// What is found on this host by TCP did not come by its local socket, so it may be another job.
    fn is_loopback(&self) -> bool {
        matches!(self.endpoint(), Endpoint::Tcp(address) if address.ip().is_loopback())
    }

    fn failed(&mut self, error: &io::Error, waited: Duration) {
        self.failure = Some(format!("{}: {error}", self.endpoint()));
        self.attempts += 1;
        let pause = (waited / 8).clamp(Duration::from_millis(1), Duration::from_millis(100));
        let tried_all = self.attempts.is_multiple_of(self.endpoints.len());
        self.due = Some(Instant::now() + if tried_all { pause } else { Duration::ZERO });
    }
}

struct Attempt {
    handshake: Handshake,
    /// The index of the target, if we dialled.
    target: Option<usize>,
    since: Instant,
}

pub struct Connector {
    me: Hello,
    key: Vec<u8>,
    pub listeners: Vec<Unshared>,
    pub targets: Vec<Target>,
    calls: Vec<Attempt>,
    opened: Instant,
    /// Why the latest caller that spoke our protocol was turned away.
    pub turned_away: Option<String>,
}

impl Connector {
    pub fn new(me: Hello, key: Vec<u8>, targets: Vec<Target>) -> Self {
        let (listeners, calls, opened) = (Vec::new(), Vec::new(), Instant::now());
        Self { me, key, listeners, targets, calls, opened, turned_away: None }
    }

    /// Waits a little while, and gives the handshakes that have come to an end. It dials only the
    /// targets that are `wanted`.
    pub fn step(
        &mut self,
        wanted: impl Fn(&Target) -> bool,
    ) -> Result<Vec<(Connection, Progress)>> {
        let failed = |error| Error::os(ErrorKind::Control, "connecting the ranks", error);
        let wake = self.dial(wanted).map_err(failed)?;
        let ready = self.wait(wake).map_err(failed)?;
        let (listeners, calls) = ready.split_at(self.listeners.len());
        let mut ended = Vec::new();
        for (call, ready) in std::mem::take(&mut self.calls).into_iter().zip(calls) {
            ended.extend(self.advance(call, *ready));
        }
        for index in (0..listeners.len()).filter(|index| listeners[*index]) {
            self.accept(index).map_err(failed)?;
        }
        Ok(ended)
    }

    /// Gives the time at which to come back.
    fn dial(&mut self, wanted: impl Fn(&Target) -> bool) -> io::Result<Instant> {
        let now = Instant::now();
        let mut wake = now + Duration::from_millis(100);
        for (index, target) in self.targets.iter_mut().enumerate().filter(|(_, it)| wanted(it)) {
            if target.due.take_if(|due| *due <= now).is_some() {
                match target.endpoint().dial().map(Handshake::dialled) {
                    Ok(handshake) => {
                        self.calls.push(Attempt { handshake, target: Some(index), since: now })
                    }
                    Err(error) if Errno::from_io_error(&error) == Some(Errno::MFILE) => {
                        return Err(error);
                    }
                    Err(error) => target.failed(&error, now - self.opened),
                }
            }
            wake = wake.min(target.due.unwrap_or(wake));
        }
        Ok(wake)
    }

    /// Whether each listener, and then each call, has something to read.
    fn wait(&self, until: Instant) -> io::Result<Vec<bool>> {
        let listeners = self.listeners.iter().map(|socket| PollFd::new(socket, PollFlags::IN));
        let calls =
            self.calls.iter().map(|call| PollFd::new(&call.handshake.connection, PollFlags::IN));
        let mut sockets: Vec<_> = listeners.chain(calls).collect();
        let timeout = Timespec::try_from(until.saturating_duration_since(Instant::now())).ok();
        match poll(&mut sockets, timeout.as_ref()) {
            Ok(_) | Err(Errno::INTR) => {}
            Err(error) => return Err(error.into()),
        }
        Ok(sockets.iter().map(|socket| !socket.revents().is_empty()).collect())
    }

    fn accept(&mut self, listener: usize) -> io::Result<()> {
        let Some(connection) = endpoint::accept(&self.listeners[listener])? else { return Ok(()) };
        let unproven = |call: &Attempt| call.target.is_none() && !call.handshake.is_binding();
        if self.calls.iter().filter(|call| unproven(call)).count() >= UNPROVEN_MAX {
            self.calls.remove(self.calls.iter().position(unproven).expect("counted above"));
        }
        if let Ok(handshake) = Handshake::accepted(connection, &self.me) {
            self.calls.push(Attempt { handshake, target: None, since: Instant::now() });
        }
        Ok(())
    }

    fn advance(&mut self, mut call: Attempt, ready: bool) -> Option<(Connection, Progress)> {
        let target = call.target.map(|index| &mut self.targets[index]);
        let overdue = target.is_some() && call.since.elapsed() > DIAL_PATIENCE;
        let progress = if ready {
            let same_layout = target.as_ref().is_some_and(|target| target.is_loopback());
            call.handshake.advance(&self.me, &self.key, same_layout)
        } else {
            Ok(Progress::Waiting)
        };
        let error = match progress {
            Ok(Progress::Waiting) if overdue && !call.handshake.is_binding() => {
                io::ErrorKind::TimedOut.into()
            }
            Ok(Progress::Waiting) => {
                self.calls.push(call);
                return None;
            }
            Ok(end) => return Some((call.handshake.connection, end)),
            Err(error) => error,
        };
        match target {
            Some(target) => target.failed(&error, self.opened.elapsed()),
            None if error.kind() == io::ErrorKind::PermissionDenied => {
                self.turned_away = Some(error.to_string())
            }
            None => {}
        }
        None
    }
}
