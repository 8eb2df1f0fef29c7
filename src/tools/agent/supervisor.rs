//! The agent's loop, from the first rank's start to the last process's end.

use std::collections::HashSet;
use std::io;
use std::rc::Rc;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, poll};

use super::blocked::BlockedWatch;
use super::listener::Listener;
use super::pipes::{InputPipe, OutputPipe, RankStreams};
use super::process_tree;
use super::rank_process::RankProcess;
use super::setup::Setup;
use super::uplink::Uplink;
use crate::Result;
use crate::bootstrap::frame;
use crate::tools::messages::{Order, Report};
use crate::tools::signals::{self, Signals};
use crate::tools::{failed, processes};

const HEARTBEAT: Duration = Duration::from_secs(1);
/// Between the signal that asks processes to end and the one that kills them.
const GRACE: Duration = Duration::from_secs(2);
/// How long ranks have to write their traces and statistics before they get that first signal.
const SAVE_TIMEOUT: Duration = Duration::from_secs(4);
/// What ranks leave behind, such as a `tee` of their output, has this long to finish by itself.
const LINGER: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
enum Phase {
    Running,
    Lingering {
        until: Instant,
    },
    /// The ranks write their traces and statistics, and then get `signal`.
    Saving {
        until: Instant,
        signal: i32,
    },
    Terminating {
        until: Instant,
    },
}

/// Which descriptors are ready.
struct Readiness {
    listener: bool,
    ranks: Vec<usize>,
    outputs: Vec<usize>,
}

pub struct Supervisor<'a> {
    uplink: &'a mut Uplink,
    signals: Signals,
    listener: Listener,
    /// In the order of their ranks.
    ranks: Vec<RankProcess>,
    outputs: Vec<OutputPipe>,
    input: Option<InputPipe>,
    phase: Phase,
    next_heartbeat: Instant,
    blocked: BlockedWatch,
    /// What the launcher was last told.
    is_blocked: bool,
}

impl<'a> Supervisor<'a> {
    pub fn new(uplink: &'a mut Uplink, ranks: usize) -> Result<Self> {
        use libc::{SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
        let caught = [SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2];
        process_tree::adopt_orphans().map_err(failed("becoming the parent of orphans"))?;
        Ok(Self {
            uplink,
            signals: Signals::catch(&caught).map_err(failed("catching signals"))?,
            listener: Listener::open(ranks)?,
            ranks: Vec::new(),
            outputs: Vec::new(),
            input: None,
            phase: Phase::Running,
            next_heartbeat: Instant::now() + HEARTBEAT,
            blocked: BlockedWatch::default(),
            is_blocked: false,
        })
    }

    pub fn launch(&mut self, setup: &Setup) -> Result<()> {
        for (local, &rank) in setup.plan.ranks.iter().enumerate() {
            let streams = RankStreams::open(&setup.plan, rank, &mut self.input, &mut self.outputs)
                .map_err(failed(format_args!("opening rank {rank}'s streams (see ulimit -Hn)")))?;
            self.ranks.push(RankProcess::new(rank, setup.spawn(local, &self.listener, streams)?));
            self.send_heartbeat();
            // A job may be ended before the last of many ranks has started.
            if self.handle_orders().is_err() || !matches!(self.phase, Phase::Running) {
                break;
            }
        }
        // The agent leaves the launcher's process group, so that it survives a SIGKILL for that
        // group and can kill the processes that have moved to other groups.
        let _ = rustix::process::setpgid(None, None);
        Ok(())
    }

    /// The main loop. When it returns, the caller kills the processes that remain.
    pub fn watch(&mut self) -> Result<()> {
        loop {
            // An error here means that the launcher has gone.
            if self.handle_orders().is_err() || self.is_over() {
                return Ok(());
            }
            let ready = self.wait().map_err(failed("waiting for the ranks"))?;
            // Connections come first, so that a rank's init is reported before its exit.
            if ready.listener {
                self.admit()?;
            }
            for index in ready.ranks {
                self.ranks[index].serve(self.uplink);
            }
            for index in ready.outputs {
                self.outputs[index].relay(self.uplink);
            }
            self.take_signals();
            self.report_exits();
            self.show_prompts();
            self.send_heartbeat();
        }
    }

    /// Kills the remaining processes, and relays their last output.
    pub fn clean_up(mut self, reports_exits: bool) {
        let known = self.ranks.iter().filter_map(|process| process.child).collect();
        process_tree::kill(known, |pid, ending| {
            self.ranks.iter_mut().for_each(|process| process.reaped(pid, ending, self.uplink));
        });
        if reports_exits {
            self.report_exits();
        }
        self.outputs.iter_mut().for_each(|output| output.drain(self.uplink));
    }

    fn handle_orders(&mut self) -> io::Result<()> {
        while let Some(order) = self.uplink.receive()? {
            match order {
                Order::Answer { attempt, answer } => {
                    let frame: Rc<[u8]> = frame::encode(&answer).into();
                    self.ranks.iter_mut().for_each(|process| process.answer(attempt, &frame));
                }
                Order::Input { bytes } if bytes.0.is_empty() => self.input = None,
                Order::Input { bytes } => {
                    if let Some(input) = &mut self.input {
                        input.unsent.push(bytes.0);
                    }
                }
                Order::QueryStatus => {
                    // The launcher may end the job on this answer, so that must be up to date.
                    if self.is_blocked {
                        self.report_blocked();
                    }
                    let statuses = self.ranks.iter().filter_map(RankProcess::status).collect();
                    self.uplink.send(&Report::Status { statuses });
                }
                Order::Signal { signal } => {
                    let ranks = self.ranks.iter().filter_map(RankProcess::pid);
                    ranks.for_each(|pid| signals::send(pid, signal));
                }
                Order::Suspend => {
                    // The kernel discards SIGTSTP for processes that no shell controls.
                    self.signal_all(&[libc::SIGSTOP]);
                    self.uplink.send(&Report::Suspended);
                }
                Order::Resume => self.signal_all(&[libc::SIGCONT]),
                Order::End { signal } => self.save_and_end(signal),
                Order::Finish => {
                    if let Phase::Running = self.phase {
                        self.phase = Phase::Lingering { until: Instant::now() + LINGER };
                    }
                }
                Order::Prepare { .. } | Order::Launch => {
                    return Err(io::ErrorKind::InvalidData.into());
                }
            }
        }
        self.input.take_if(|input| input.flush(self.uplink).is_err());
        self.uplink.flush()
    }

    fn signal_all(&self, sequence: &[i32]) {
        process_tree::signal(sequence, self.ranks.iter().filter_map(|process| process.child));
    }

    fn save_and_end(&mut self, signal: Option<i32>) {
        match (self.phase, signal) {
            (Phase::Running, Some(signal))
                if signal != libc::SIGKILL
                    && self.ranks.iter().any(RankProcess::has_data_to_save) =>
            {
                self.ranks.iter_mut().for_each(RankProcess::ask_to_save);
                self.phase = Phase::Saving { until: Instant::now() + SAVE_TIMEOUT, signal };
            }
            _ => self.end(signal),
        }
    }

    fn end(&mut self, signal: Option<i32>) {
        if let Some(signal) = signal {
            // A stopped process acts on a signal only once it is continued.
            self.signal_all(&[signal, libc::SIGCONT]);
        }
        if !matches!(self.phase, Phase::Terminating { .. }) {
            self.phase = Phase::Terminating { until: Instant::now() + GRACE };
        }
    }

    fn is_over(&mut self) -> bool {
        match self.phase {
            Phase::Running => false,
            _ if process_tree::is_empty() => true,
            Phase::Lingering { until } => {
                if Instant::now() >= until {
                    self.end(Some(libc::SIGTERM));
                }
                false
            }
            Phase::Saving { until, signal } => {
                if Instant::now() >= until || !self.ranks.iter().any(RankProcess::has_data_to_save)
                {
                    self.end(Some(signal));
                }
                false
            }
            Phase::Terminating { until } => Instant::now() >= until,
        }
    }

    fn wait(&self) -> io::Result<Readiness> {
        let mut watched: Vec<_> = self.listener.watched().collect();
        let listener = watched.len();
        let (mut ranks, mut outputs) = (Vec::new(), Vec::new());
        for (index, process) in self.ranks.iter().enumerate() {
            if let Some(connection) = &process.connection {
                let mut events = PollFlags::IN;
                events.set(PollFlags::OUT, !connection.unsent.is_empty());
                ranks.push((index, watched.len()));
                watched.push(PollFd::new(&connection.stream, events));
            }
        }
        for (index, output) in self.outputs.iter().enumerate() {
            if let Some(pipe) = output.pipe.as_ref().filter(|_| !self.uplink.is_congested()) {
                outputs.push((index, watched.len()));
                watched.push(PollFd::new(pipe, PollFlags::IN));
            }
        }
        let input = self.input.as_ref().filter(|input| !input.unsent.is_empty());
        watched.extend(input.map(|input| PollFd::new(&input.pipe, PollFlags::OUT)));
        watched.extend(self.uplink.watched());
        watched.push(PollFd::new(&self.signals, PollFlags::IN));

        let timeout = self.next_deadline().saturating_duration_since(Instant::now());
        let timeout = timeout.try_into().expect("at most one heartbeat");
        rustix::io::retry_on_intr(|| poll(&mut watched, Some(&timeout)))?;
        let is_ready = |place: usize| !watched[place].revents().is_empty();
        let ready = |places: Vec<(usize, usize)>| {
            places
                .into_iter()
                .filter(|(_, place)| is_ready(*place))
                .map(|(index, _)| index)
                .collect()
        };
        Ok(Readiness {
            listener: (0..listener).any(is_ready),
            ranks: ready(ranks),
            outputs: ready(outputs),
        })
    }

    fn next_deadline(&self) -> Instant {
        let phase = match self.phase {
            Phase::Running => None,
            Phase::Lingering { until }
            | Phase::Saving { until, .. }
            | Phase::Terminating { until } => Some(until),
        };
        let prompts = self.outputs.iter().filter_map(|output| output.prompt_at);
        let background = self.ranks.iter().filter_map(|process| process.background_until);
        prompts.chain(background).chain(phase).fold(self.next_heartbeat, Instant::min)
    }

    fn admit(&mut self) -> Result<()> {
        let accepted = self.listener.accept();
        let authenticated = self.listener.authenticated();
        let stuck = authenticated.is_empty();
        for (rank, connection) in authenticated {
            if let Ok(index) = self.ranks.binary_search_by_key(&rank, |process| process.rank) {
                self.ranks[index].join(connection, self.uplink);
            }
        }
        match accepted {
            Err(error) if stuck && !self.free_a_descriptor() => {
                let doing = format!("serving {} ranks (see ulimit -Hn)", self.ranks.len());
                Err(failed(doing)(error))
            }
            _ => Ok(()),
        }
    }

    /// Closes an unidentified connection, or else a rank's wait table, which only diagnostics need.
    fn free_a_descriptor(&mut self) -> bool {
        let absent = self.ranks.iter().filter(|process| process.connection.is_none()).count();
        let mut connections = self.ranks.iter_mut().flat_map(|process| &mut process.connection);
        self.listener.drop_one_unknown(absent)
            || connections.any(|open| open.wait_table.take().is_some())
    }

    fn take_signals(&mut self) {
        while let Some(received) = self.signals.next() {
            match received.signal {
                libc::SIGCHLD => {
                    while let Some((pid, ending)) = process_tree::reap() {
                        for process in &mut self.ranks {
                            process.reaped(pid, ending, self.uplink);
                        }
                    }
                }
                signal @ (libc::SIGTERM | libc::SIGHUP) => {
                    // A batch system signals all processes at once. The ranks keep their grace.
                    let reason = format!("the agent got {}", signals::name(signal));
                    self.uplink.send(&Report::Fatal { reason });
                    self.end(None);
                }
                // Other signals were sent to the launcher's process group before the agent left it.
                _ => {}
            }
        }
    }

    fn report_exits(&mut self) {
        if self.ranks.iter().any(|process| process.background_until.is_some()) {
            let started: HashSet<_> = self.ranks.iter().filter_map(|rank| rank.child).collect();
            let orphans = processes::children().iter().any(|pid| !started.contains(pid));
            for process in &mut self.ranks {
                process.background_until.take_if(|until| !orphans || Instant::now() >= *until);
            }
        }
        for process in &mut self.ranks {
            if let Some(ending) = process.take_exit(self.uplink) {
                let outputs = self.outputs.iter_mut().filter(|output| output.rank == process.rank);
                outputs.for_each(|output| output.drain(self.uplink));
                self.uplink.send(&Report::Ended { rank: process.rank, ending });
            }
        }
    }

    fn show_prompts(&mut self) {
        let now = Instant::now();
        for output in &mut self.outputs {
            if output.prompt_at.is_some_and(|time| now >= time) {
                // The rest of the line may have waited in the pipe behind a slow reader.
                if self.uplink.is_congested() {
                    output.prompt_at = Some(now + HEARTBEAT);
                } else if output.relay(self.uplink) == 0 {
                    output.flush(self.uplink);
                }
            }
        }
    }

    fn send_heartbeat(&mut self) {
        if Instant::now() >= self.next_heartbeat {
            self.next_heartbeat = Instant::now() + HEARTBEAT;
            if !self.uplink.is_congested() {
                self.uplink.send(&Report::Heartbeat);
            }
            self.report_blocked();
        }
    }

    fn report_blocked(&mut self) {
        let is_blocked = self.blocked.check(&self.ranks);
        if std::mem::replace(&mut self.is_blocked, is_blocked) != is_blocked {
            self.uplink.send(&Report::Blocked { is_blocked });
        }
    }
}
