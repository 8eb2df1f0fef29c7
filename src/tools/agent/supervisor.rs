//! The agent's loop, from the first rank's start to the last process's end.

use std::collections::HashSet;
use std::io;
use std::rc::Rc;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, poll};

use super::door::Door;
use super::family;
use super::member::Member;
use super::pipes::{InputPipe, OutputPipe, RankStreams};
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
/// What ranks leave behind, such as a `tee` of their output, has this long to finish by itself.
const LINGER: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
enum Phase {
    Running,
    Lingering { until: Instant },
    Ending { until: Instant },
}

/// Which descriptors are ready.
struct Readiness {
    door: bool,
    members: Vec<usize>,
    outputs: Vec<usize>,
}

pub struct Supervisor<'a> {
    uplink: &'a mut Uplink,
    signals: Signals,
    door: Door,
    /// In the order of their ranks.
    members: Vec<Member>,
    outputs: Vec<OutputPipe>,
    input: Option<InputPipe>,
    phase: Phase,
    next_heartbeat: Instant,
}

impl<'a> Supervisor<'a> {
    pub fn new(uplink: &'a mut Uplink, ranks: usize) -> Result<Self> {
        use libc::{SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
        let caught = [SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2];
        family::adopt_orphans().map_err(failed("becoming the parent of orphans"))?;
        Ok(Self {
            uplink,
            signals: Signals::catch(&caught).map_err(failed("catching signals"))?,
            door: Door::open(ranks)?,
            members: Vec::new(),
            outputs: Vec::new(),
            input: None,
            phase: Phase::Running,
            next_heartbeat: Instant::now() + HEARTBEAT,
        })
    }

    pub fn launch(&mut self, setup: &Setup) -> Result<()> {
        for (local, &rank) in setup.plan.ranks.iter().enumerate() {
            let streams = RankStreams::open(&setup.plan, rank, &mut self.input, &mut self.outputs)
                .map_err(failed(format_args!("opening rank {rank}'s streams (see ulimit -Hn)")))?;
            self.members.push(Member::new(rank, setup.spawn(local, &self.door, streams)?));
            self.beat();
            // A job may be ended before the last of many ranks has started.
            if self.obey().is_err() || !matches!(self.phase, Phase::Running) {
                break;
            }
        }
        // A SIGKILL for the launcher's whole group now leaves someone to end what has left it.
        let _ = rustix::process::setpgid(None, None);
        Ok(())
    }

    /// Returns when whatever is left should be killed.
    pub fn watch(&mut self) -> Result<()> {
        loop {
            // An error here means that the launcher has gone.
            if self.obey().is_err() || self.is_over() {
                return Ok(());
            }
            let ready = self.wait().map_err(failed("waiting for the ranks"))?;
            // The door comes first, so that a rank is known before its end is.
            if ready.door {
                self.admit()?;
            }
            for index in ready.members {
                self.members[index].serve(self.uplink);
            }
            for index in ready.outputs {
                self.outputs[index].relay(self.uplink);
            }
            self.take_signals();
            self.conclude();
            self.show_prompts();
            self.beat();
        }
    }

    /// Kills what is left and passes its last output on, and its endings if they are of interest.
    pub fn sweep(mut self, report_endings: bool) {
        let known = self.members.iter().filter_map(|member| member.child).collect();
        family::kill(known, |pid, ending| {
            self.members.iter_mut().for_each(|member| member.reaped(pid, ending, self.uplink));
        });
        if report_endings {
            self.conclude();
        }
        self.outputs.iter_mut().for_each(|output| output.drain(self.uplink));
    }

    fn obey(&mut self) -> io::Result<()> {
        while let Some(order) = self.uplink.receive()? {
            match order {
                Order::Answer { attempt, answer } => {
                    let frame: Rc<[u8]> = frame::encode(&answer).into();
                    self.members.iter_mut().for_each(|member| member.answer(attempt, &frame));
                }
                Order::Input { bytes } if bytes.0.is_empty() => self.input = None,
                Order::Input { bytes } => {
                    if let Some(input) = &mut self.input {
                        input.outbox.push(bytes.0);
                    }
                }
                Order::Survey => {
                    let views = self.members.iter().filter_map(Member::view).collect();
                    self.uplink.send(&Report::Survey { views });
                }
                Order::Signal { signal } => {
                    let ranks = self.members.iter().filter_map(Member::pid);
                    ranks.for_each(|pid| signals::send(pid, signal));
                }
                Order::End { signal } => self.end(signal),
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

    fn end(&mut self, signal: Option<i32>) {
        if let Some(signal) = signal {
            family::signal(signal, self.members.iter().filter_map(|member| member.child));
        }
        if !matches!(self.phase, Phase::Ending { .. }) {
            self.phase = Phase::Ending { until: Instant::now() + GRACE };
        }
    }

    fn is_over(&mut self) -> bool {
        match self.phase {
            Phase::Running => false,
            _ if family::is_empty() => true,
            Phase::Lingering { until } => {
                if Instant::now() >= until {
                    self.end(Some(libc::SIGTERM));
                }
                false
            }
            Phase::Ending { until } => Instant::now() >= until,
        }
    }

    fn wait(&self) -> io::Result<Readiness> {
        let mut watched: Vec<_> = self.door.watched().collect();
        let door = watched.len();
        let (mut members, mut outputs) = (Vec::new(), Vec::new());
        for (index, member) in self.members.iter().enumerate() {
            if let Some(connection) = &member.connection {
                let mut events = PollFlags::IN;
                events.set(PollFlags::OUT, !connection.outbox.is_empty());
                members.push((index, watched.len()));
                watched.push(PollFd::new(&connection.stream, events));
            }
        }
        for (index, output) in self.outputs.iter().enumerate() {
            if let Some(pipe) = output.pipe.as_ref().filter(|_| !self.uplink.is_congested()) {
                outputs.push((index, watched.len()));
                watched.push(PollFd::new(pipe, PollFlags::IN));
            }
        }
        let input = self.input.as_ref().filter(|input| !input.outbox.is_empty());
        watched.extend(input.map(|input| PollFd::new(&input.pipe, PollFlags::OUT)));
        watched.extend(self.uplink.watched());
        watched.push(PollFd::new(&self.signals, PollFlags::IN));

        let patience = self.next_deadline().saturating_duration_since(Instant::now());
        let patience = patience.try_into().expect("at most one heartbeat");
        rustix::io::retry_on_intr(|| poll(&mut watched, Some(&patience)))?;
        let is_ready = |place: usize| !watched[place].revents().is_empty();
        let ready = |places: Vec<(usize, usize)>| {
            places
                .into_iter()
                .filter(|(_, place)| is_ready(*place))
                .map(|(index, _)| index)
                .collect()
        };
        Ok(Readiness {
            door: (0..door).any(is_ready),
            members: ready(members),
            outputs: ready(outputs),
        })
    }

    fn next_deadline(&self) -> Instant {
        let phase = match self.phase {
            Phase::Running => None,
            Phase::Lingering { until } | Phase::Ending { until } => Some(until),
        };
        let prompts = self.outputs.iter().filter_map(|output| output.prompt_at);
        let doubts = self.members.iter().filter_map(|member| member.doubt_until);
        prompts.chain(doubts).chain(phase).fold(self.next_heartbeat, Instant::min)
    }

    fn admit(&mut self) -> Result<()> {
        let accepted = self.door.accept();
        let arrivals = self.door.arrivals();
        let stuck = arrivals.is_empty();
        for (rank, connection) in arrivals {
            if let Ok(index) = self.members.binary_search_by_key(&rank, |member| member.rank) {
                self.members[index].join(connection, self.uplink);
            }
        }
        match accepted {
            Err(error) if stuck && !self.free_a_descriptor() => {
                let doing = format!("serving {} ranks (see ulimit -Hn)", self.members.len());
                Err(failed(doing)(error))
            }
            _ => Ok(()),
        }
    }

    /// The job matters more than the table of its waits.
    fn free_a_descriptor(&mut self) -> bool {
        let absent = self.members.iter().filter(|member| member.connection.is_none()).count();
        let mut connections = self.members.iter_mut().flat_map(|member| &mut member.connection);
        self.door.turn_away_one(absent) || connections.any(|open| open.board.take().is_some())
    }

    fn take_signals(&mut self) {
        while let Some(received) = self.signals.next() {
            match received.signal {
                libc::SIGCHLD => {
                    while let Some((pid, ending)) = family::reap() {
                        for member in &mut self.members {
                            member.reaped(pid, ending, self.uplink);
                        }
                    }
                }
                signal @ (libc::SIGTERM | libc::SIGHUP) => {
                    // A batch system signals all processes at once. The ranks keep their grace.
                    let reason = format!("the agent got {}", signals::name(signal));
                    self.uplink.send(&Report::Fatal { reason });
                    self.end(None);
                }
                // They were meant for the group that the agent was in while it started the ranks.
                _ => {}
            }
        }
    }

    fn conclude(&mut self) {
        if self.members.iter().any(|member| member.doubt_until.is_some()) {
            let started: HashSet<_> = self.members.iter().filter_map(|rank| rank.child).collect();
            let orphans = processes::children().iter().any(|pid| !started.contains(pid));
            for member in &mut self.members {
                member.doubt_until.take_if(|until| !orphans || Instant::now() >= *until);
            }
        }
        for member in &mut self.members {
            if let Some(ending) = member.conclude(self.uplink) {
                let outputs = self.outputs.iter_mut().filter(|output| output.rank == member.rank);
                outputs.for_each(|output| output.drain(self.uplink));
                self.uplink.send(&Report::Ended { rank: member.rank, ending });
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

    fn beat(&mut self) {
        if Instant::now() >= self.next_heartbeat {
            self.next_heartbeat = Instant::now() + HEARTBEAT;
            if !self.uplink.is_congested() {
                self.uplink.send(&Report::Heartbeat);
            }
        }
    }
}
