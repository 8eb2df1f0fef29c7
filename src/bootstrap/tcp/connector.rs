//! Accepting and dialling at once, until a connection turns out to be from a rank of this job.

use std::io;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;

use super::connection::Connection;
use super::endpoint;
use super::handshake::{Handshake, Hello, Progress};
use super::target::Target;
use crate::os::unshared::Unshared;
use crate::{Error, ErrorKind, Result};

/// How long an address may stay silent before the next one is tried.
const DIAL_PATIENCE: Duration = Duration::from_secs(3);
/// Accepted connections that have yet to prove themselves. Beyond it the oldest is closed; if that
/// was a rank, it dials again.
const UNPROVEN_MAX: usize = 128;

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
    attempts: Vec<Attempt>,
    opened: Instant,
    /// Why the latest caller that spoke our protocol was turned away.
    pub turned_away: Option<String>,
}

impl Connector {
    pub fn new(me: Hello, key: Vec<u8>, targets: Vec<Target>) -> Self {
        let (listeners, attempts, opened) = (Vec::new(), Vec::new(), Instant::now());
        Self { me, key, listeners, targets, attempts, opened, turned_away: None }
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
        let (listeners, attempts) = ready.split_at(self.listeners.len());
        let mut ended = Vec::new();
        for (attempt, ready) in std::mem::take(&mut self.attempts).into_iter().zip(attempts) {
            ended.extend(self.advance(attempt, *ready));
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
                        self.attempts.push(Attempt { handshake, target: Some(index), since: now })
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

    /// Whether each listener, and then each attempt, has something to read.
    fn wait(&self, until: Instant) -> io::Result<Vec<bool>> {
        let listeners = self.listeners.iter().map(|socket| PollFd::new(socket, PollFlags::IN));
        let attempts = self
            .attempts
            .iter()
            .map(|attempt| PollFd::new(&attempt.handshake.connection, PollFlags::IN));
        let mut sockets: Vec<_> = listeners.chain(attempts).collect();
        let timeout = Timespec::try_from(until.saturating_duration_since(Instant::now())).ok();
        match poll(&mut sockets, timeout.as_ref()) {
            Ok(_) | Err(Errno::INTR) => {}
            Err(error) => return Err(error.into()),
        }
        Ok(sockets.iter().map(|socket| !socket.revents().is_empty()).collect())
    }

    fn accept(&mut self, listener: usize) -> io::Result<()> {
        let Some(connection) = endpoint::accept(&self.listeners[listener])? else { return Ok(()) };
        let unproven =
            |attempt: &Attempt| attempt.target.is_none() && !attempt.handshake.is_binding();
        if self.attempts.iter().filter(|attempt| unproven(attempt)).count() >= UNPROVEN_MAX {
            self.attempts.remove(self.attempts.iter().position(unproven).expect("counted above"));
        }
        if let Ok(handshake) = Handshake::accepted(connection, &self.me) {
            self.attempts.push(Attempt { handshake, target: None, since: Instant::now() });
        }
        Ok(())
    }

    fn advance(&mut self, mut attempt: Attempt, ready: bool) -> Option<(Connection, Progress)> {
        let target = attempt.target.map(|index| &mut self.targets[index]);
        let overdue = target.is_some() && attempt.since.elapsed() > DIAL_PATIENCE;
        let progress = if ready {
            let same_layout = target.as_ref().is_some_and(|target| target.is_loopback());
            attempt.handshake.advance(&self.me, &self.key, same_layout)
        } else {
            Ok(Progress::Waiting)
        };
        let error = match progress {
            Ok(Progress::Waiting) if overdue && !attempt.handshake.is_binding() => {
                io::ErrorKind::TimedOut.into()
            }
            Ok(Progress::Waiting) => {
                self.attempts.push(attempt);
                return None;
            }
            Ok(end) => return Some((attempt.handshake.connection, end)),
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
