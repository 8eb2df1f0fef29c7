//! What the launcher's threads tell its main loop, and the threads that watch signals and stdin.

use std::io;
use std::os::unix::net::UnixStream;
use std::sync::mpsc::{self, Sender};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;

use crate::tools::failed;
use crate::tools::messages::Report;
use crate::tools::signals::{Received, Signals};
use crate::{Result, os};

/// What `timeout(1)` exits with.
pub const TIMEOUT_STATUS: u8 = 124;
/// How long the main loop, which a full stderr can block, has to end the job. After that the
/// launcher just exits, and the agents do the rest.
const LAST_RESORT: Duration = Duration::from_secs(15);
const BACKGROUND_PAUSE: Duration = Duration::from_millis(200);

pub enum Event {
    Greeted {
        host: usize,
    },
    Report {
        host: usize,
        report: Report,
    },
    /// The host's last event. It has no `trouble` if its agent finished its work.
    Closed {
        host: usize,
        trouble: Option<String>,
    },
    OutputFailed(io::Error),
    Input(Vec<u8>),
    Interrupted(Received),
    UserSignal(i32),
    /// SIGTSTP, as from Ctrl-Z.
    Suspend(Received),
    /// SIGCONT, as from `fg` or `bg`.
    Continued,
    /// `gaspi_info --job` has connected.
    Query(UnixStream),
}

/// `limit` is when the job must end anyway. While `debugging`, Ctrl-C is for the debugger.
pub fn watch_signals(events: Sender<Event>, limit: Option<Instant>, debugging: bool) -> Result<()> {
    use libc::{SIGCONT, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP, SIGUSR1, SIGUSR2};
    let signals =
        Signals::catch(&[SIGCONT, SIGTSTP, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2]);
    let signals = signals.map_err(failed("catching signals"))?;
    let mut last_resort = limit.map(|limit| (limit + LAST_RESORT, TIMEOUT_STATUS));
    let watch = move || {
        loop {
            let left = last_resort.map(|(time, _)| time.saturating_duration_since(Instant::now()));
            let left = left.and_then(|left| left.try_into().ok());
            if poll(&mut [PollFd::new(&signals, PollFlags::IN)], left.as_ref()) == Ok(0)
                && let Some((_, status)) = last_resort
            {
                std::process::exit(status.into());
            }
            let event = match signals.next() {
                Some(Received { signal: signal @ (SIGUSR1 | SIGUSR2), .. }) => {
                    Event::UserSignal(signal)
                }
                Some(received @ Received { signal: SIGTSTP, .. }) => Event::Suspend(received),
                Some(Received { signal: SIGCONT, .. }) => Event::Continued,
                Some(Received { signal: SIGINT, from_terminal: true }) if debugging => continue,
                Some(received) => {
                    let exit = (Instant::now() + LAST_RESORT, 1);
                    last_resort = Some(last_resort.map_or(exit, |earlier| earlier.min(exit)));
                    Event::Interrupted(received)
                }
                None => continue,
            };
            let _ = events.send(event);
        }
    };
    os::thread::spawn("gaspi-signals", watch).map(drop)
}

/// Reads stdin piece by piece, up to an empty one. A message on the result asks for the next.
pub fn read_input(events: Sender<Event>) -> Result<Sender<()>> {
    let (sender, requests) = mpsc::channel();
    os::thread::spawn("gaspi-stdin", move || {
        while events.send(Event::Input(read_piece())).is_ok() && requests.recv().is_ok() {}
    })?;
    Ok(sender)
}

fn read_piece() -> Vec<u8> {
    let (mut piece, stdin) = (vec![0; 64 << 10], io::stdin());
    let length = loop {
        match rustix::io::read(&stdin, &mut piece) {
            Err(Errno::AGAIN | Errno::INTR) => {
                let _ = poll(&mut [PollFd::new(&stdin, PollFlags::IN)], None);
            }
            // The job is in the terminal's background. This thread blocks SIGTTIN, so it runs on.
            Err(Errno::IO) if io::IsTerminal::is_terminal(&stdin) => {
                std::thread::sleep(BACKGROUND_PAUSE);
            }
            outcome => break outcome.unwrap_or(0),
        }
    };
    piece.truncate(length);
    piece
}
