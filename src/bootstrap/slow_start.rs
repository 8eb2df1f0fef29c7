//! Saying on stderr what a slow init waits for. Each step that may block names itself here.

use std::sync::Mutex;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::JoinHandle;
use std::time::Duration;

use crate::sync::lock;
use crate::{log, os};

/// When the first line comes. The total then doubles from line to line.
pub const FIRST_NOTICE: Duration = Duration::from_secs(8);

/// A process has one init at a time.
static AWAITED: Mutex<String> = Mutex::new(String::new());

/// Completes the sentence "start-up has waited 8 s ...", until the next call.
pub fn waiting(what: impl Into<String>) {
    *lock(&AWAITED) = what.into();
}

pub fn awaited() -> String {
    lock(&AWAITED).clone()
}

/// Prints the lines until it is dropped. It has a thread of its own, since a launcher's library may
/// block any other.
pub struct Reporter(Option<(Sender<()>, JoinHandle<()>)>);

impl Reporter {
    pub fn start() -> Self {
        waiting("for the launcher to answer");
        let (stop, stopped) = mpsc::channel();
        let report = move || {
            let (mut waited, mut pause) = (Duration::ZERO, FIRST_NOTICE);
            while stopped.recv_timeout(pause) == Err(RecvTimeoutError::Timeout) {
                waited += pause;
                pause = waited;
                let awaited = awaited();
                log::line(format_args!("start-up has waited {} s {awaited}", waited.as_secs()));
            }
        };
        Self(os::thread::spawn("gaspi-slow", report).ok().map(|thread| (stop, thread)))
    }
}

impl Drop for Reporter {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.0.take() {
            drop(stop);
            let _ = thread.join();
        }
    }
}
