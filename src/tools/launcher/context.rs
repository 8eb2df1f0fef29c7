//! What the launcher's main loop shares with the threads that serve its hosts.

use std::sync::Arc;
use std::sync::mpsc::Sender;
use std::time::Duration;

use rustix::process::Rlimit;

use super::console::Console;
use super::events::Event;

#[derive(Clone)]
pub struct Context {
    pub events: Sender<Event>,
    pub console: Arc<Console>,
    /// A remote agent that is silent for this long is lost.
    pub silence_max: Duration,
    /// The limit from before the launcher raised its own, which its children get.
    pub descriptor_limit: Rlimit,
}
