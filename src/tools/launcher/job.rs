//! The launcher's main loop: it takes every decision about the job.

use std::collections::{BTreeSet, HashMap};
use std::fmt::Display;
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender};
use std::time::Duration;

use super::allgather::{Allgather, Answer};
use super::console;
use super::context::Context;
use super::events::{self, Event, TIMEOUT_STATUS};
use super::host::Host;
use super::observations::Observations;
use super::placement::{Placement, Route};
use super::rank_table::{self, RankState, Stage};
use super::slurm_step::SlurmStep;
use super::status_query::{Purpose, StatusQuery};
use super::stuck::{Finding, StuckWatch};
use super::timers::{Timer, Timers};
use crate::bootstrap::frame::{self, Blob};
use crate::tools::agent::LocalAgent;
use crate::tools::messages::{Exit, Order, Plan, Report};
use crate::tools::signals::{self, Received};
use crate::tools::wait_rows::{WaitRows, name_ranks};
use crate::tools::{BROKEN_PIPE_STATUS, cause, query};
use crate::{Rank, Result};

/// How long after rank 0's exit the launcher says which ranks still run.
const STRAGGLER_DELAY: Duration = Duration::from_secs(10);
const STUCK_CHECK_INTERVAL: Duration = Duration::from_secs(1);
/// How long agents have to answer a status query, or to confirm a suspension.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(2);
/// How long agents have to end a job before the launcher hangs up on them.
const TERMINATION_TIMEOUT: Duration = Duration::from_secs(8);

pub struct Rules {
    pub fail_fast: bool,
    pub keep_going: bool,
    pub timeout: Option<Duration>,
    pub host_timeout: Duration,
}

pub struct Job {
    rules: Rules,
    context: Context,
    hosts: Vec<Host>,
    step: Option<SlurmStep>,
    /// Each host's plan, until its agent has greeted.
    plans: Vec<Option<Plan>>,
    open_hosts: BTreeSet<usize>,
    unready_hosts: BTreeSet<usize>,
    ranks: Vec<RankState>,
    running: usize,
    allgather: Allgather,
    observations: Observations,
    status_query: Option<StatusQuery>,
    timers: Timers,
    /// After Ctrl-Z, the hosts that have yet to confirm that their ranks are stopped.
    suspending: Option<BTreeSet<usize>>,
    /// Asks the thread that reads stdin for the next piece.
    more_input: Option<Sender<()>>,
    stuck: StuckWatch,
    has_been_interrupted: bool,
    /// Set once the launcher ends the job.
    aborted: Option<Abort>,
}

#[derive(Clone, Copy)]
struct Abort {
    status: u8,
    /// Whether ranks that fail by themselves meanwhile are still worth a line.
    reports_failures: bool,
}

impl Abort {
    const QUIET: Self = Self { status: 1, reports_failures: false };
}

impl Job {
    pub fn start(
        placement: Placement,
        agent: LocalAgent,
        rules: Rules,
        context: Context,
    ) -> Result<Self> {
        let size = usize::from(placement.hosts[0].plan.size);
        let mut ranks = vec![RankState::default(); size];
        let (mut hosts, mut plans, mut waiters) = (Vec::new(), Vec::new(), HashMap::new());
        let mut agent = Some(agent);
        for (index, host) in placement.hosts.into_iter().enumerate() {
            host.plan.ranks.iter().for_each(|rank| ranks[usize::from(*rank)].host = index);
            hosts.push(match host.route {
                Route::Local => {
                    let agent = agent.take().expect("at most one host is local");
                    Host::local(index, host.name, agent, &context)?
                }
                Route::Shell(shell) => Host::by_shell(index, host.name, shell, &context)?,
                Route::Slurm(node) => {
                    let (host, waiter) = Host::in_step(index, host.name, &context)?;
                    waiters.insert(node, waiter);
                    host
                }
            });
            plans.push(Some(host.plan));
        }
        let step =
            placement.srun.map(|srun| SlurmStep::start(srun, waiters, &context)).transpose()?;
        if let Some(unused) = agent {
            unused.dismiss();
        }
        let mut job = Self {
            open_hosts: (0..hosts.len()).collect(),
            unready_hosts: (0..hosts.len()).collect(),
            stuck: StuckWatch::new(rules.keep_going),
            rules,
            context,
            hosts,
            plans,
            ranks,
            running: size,
            allgather: Allgather::new(size),
            observations: Observations::default(),
            status_query: None,
            timers: Timers::default(),
            suspending: None,
            step,
            more_input: None,
            has_been_interrupted: false,
            aborted: None,
        };
        job.timers.set(Timer::HostsLate, job.rules.host_timeout);
        job.timers.set(Timer::StuckCheck, STUCK_CHECK_INTERVAL);
        if let Some(timeout) = job.rules.timeout {
            job.timers.set(Timer::Timeout, timeout);
        }
        Ok(job)
    }

    pub fn run(mut self, events: &Receiver<Event>) -> ExitCode {
        while !self.open_hosts.is_empty() {
            if let Ok(event) = events.recv_timeout(self.timers.time_to_next()) {
                self.handle(event);
            }
            while let Some(timer) = self.timers.take_expired() {
                self.handle_timer(timer);
            }
            if let Some(query) = self.status_query.take_if(|it| it.silent_hosts.is_empty()) {
                self.use_status(query);
            }
            if self.suspending.take_if(|hosts| hosts.is_disjoint(&self.open_hosts)).is_some() {
                signals::suspend_self();
                self.resume();
            }
        }
        if let Some(step) = self.step {
            step.finish();
        }
        self.observations.present(self.ranks.len(), &self.context.console);
        match self.aborted {
            Some(abort) => abort.status.into(),
            None if rank_table::succeeded(&self.ranks) => ExitCode::SUCCESS,
            None => ExitCode::FAILURE,
        }
    }

    fn handle(&mut self, event: Event) {
        match event {
            Event::Greeted { host } => {
                if let Some(plan) = self.plans[host].take() {
                    self.hosts[host].send(&encode(&Order::Prepare { plan }));
                }
            }
            Event::Report { host, report } => self.take_report(host, report),
            Event::Closed { host, trouble } => self.host_closed(host, trouble),
            Event::OutputFailed(error) if error.kind() == std::io::ErrorKind::BrokenPipe => {
                self.end_on_broken_pipe();
            }
            Event::OutputFailed(error) => {
                self.abort(Abort::QUIET, format_args!("cannot write the ranks' output: {error}"));
            }
            Event::Input(bytes) => {
                self.more_input.take_if(|_| bytes.is_empty());
                self.hosts[0].send(&encode(&Order::Input { bytes: Blob(bytes) }));
            }
            Event::Interrupted(received) => self.interrupt(received),
            Event::UserSignal(signal) if self.is_launched() => {
                self.broadcast(&Order::Signal { signal });
            }
            Event::UserSignal(_) => {}
            Event::Suspend(received) => self.suspend(received),
            // The job is continued before the launcher has got as far as stopping itself.
            Event::Continued if self.suspending.take().is_some() => self.resume(),
            Event::Continued => {}
            Event::Query(stream) => self.query_status(Purpose::Query(stream)),
        }
    }

    fn handle_timer(&mut self, timer: Timer) {
        match timer {
            // A host that has ended its ranks may only be waiting for the reader of their output.
            Timer::Abandon => {
                for rank in self.running_ranks(|_| true) {
                    self.hosts[self.ranks[usize::from(rank)].host].abandon();
                }
            }
            Timer::StatusLate => {
                self.status_query.iter_mut().for_each(|it| it.silent_hosts.clear())
            }
            Timer::SuspendLate => self.suspending.iter_mut().for_each(BTreeSet::clear),
            _ if self.aborted.is_some() || self.running == 0 => {}
            Timer::HostsLate => self.give_up_on_late_hosts(),
            Timer::Timeout => self.query_status(Purpose::Timeout),
            Timer::StuckCheck => self.check_for_stuck_job(),
            Timer::Stragglers => {
                let (time, ranks) = (STRAGGLER_DELAY.as_secs(), self.running_ranks(|_| true));
                let (ranks, pid) = (name_ranks(ranks), std::process::id());
                self.say(format_args!(
                    "rank 0 exited {time} s ago; still running: {ranks} (see gaspi_info --job {pid})"
                ));
            }
        }
    }

    fn take_report(&mut self, host: usize, report: Report) {
        let is_its = |rank: Rank| self.ranks.get(usize::from(rank)).is_some_and(|e| e.host == host);
        match report {
            Report::Ready => self.host_ready(host),
            Report::Fatal { reason } => {
                let message = format!("{}: {reason}", self.hosts[host].name);
                self.abort(Abort::QUIET, message);
            }
            Report::Joined { rank, attempt } if is_its(rank) => {
                self.ranks[usize::from(rank)].stage = Stage::Joined;
                self.allgather.joined(rank, attempt);
            }
            Report::Record { rank, record } if is_its(rank) => {
                let answer = self.allgather.record(rank, record);
                self.answer(answer);
            }
            Report::Disconnected { rank, orderly } if is_its(rank) => {
                self.ranks[usize::from(rank)].stage =
                    if orderly { Stage::Left } else { Stage::Vanished };
                self.stuck.rank_has_gone();
                let answers = self.allgather.gone(rank, None);
                self.answer(answers);
            }
            Report::Ended { rank, ending } if is_its(rank) => self.rank_ended(rank, ending),
            Report::Observed { rank, observation } if is_its(rank) => {
                self.observations.add(rank, observation);
            }
            Report::FailureHandled { rank } => {
                if let Some(entry) = self.ranks.get_mut(usize::from(rank)) {
                    entry.handled = true;
                }
            }
            Report::WatchesFailures { rank } if is_its(rank) => {
                self.ranks[usize::from(rank)].watches_failures = true;
            }
            Report::Blocked { is_blocked } => self.stuck.set_blocked(host, is_blocked),
            // The ranks end by themselves, so they need no signal.
            Report::Aborted { status } => {
                self.end_ranks(Abort { status, ..Abort::QUIET }, |_| None);
            }
            Report::InputTaken => {
                self.more_input.take_if(|more| more.send(()).is_err());
            }
            Report::Suspended => {
                if let Some(hosts) = &mut self.suspending {
                    hosts.remove(&host);
                }
            }
            Report::Status { statuses } => {
                if let Some(status_query) = &mut self.status_query {
                    status_query.answered(host, statuses);
                }
            }
            _ => {}
        }
    }

    fn is_launched(&self) -> bool {
        self.unready_hosts.is_empty()
    }

    fn host_ready(&mut self, host: usize) {
        if self.aborted.is_some() || !self.unready_hosts.remove(&host) {
            return;
        }
        if !self.is_launched() {
            // Many logins at once are slow, so only a time without any progress counts.
            return self.timers.set(Timer::HostsLate, self.rules.host_timeout);
        }
        self.broadcast(&Order::Launch);
        if !self.hosts[0].is_local() {
            match events::read_input(self.context.events.clone()) {
                Ok(more) => self.more_input = Some(more),
                Err(error) => self.abort(Abort::QUIET, cause(&error)),
            }
        }
    }

    fn give_up_on_late_hosts(&mut self) {
        // Slurm may keep a step waiting for as long as it likes, and says so itself.
        let mut hosts = self.hosts.iter().zip(&self.plans);
        let step_runs = hosts.any(|(host, plan)| host.is_in_step() && plan.is_none());
        let late = self.unready_hosts.iter().map(|host| &self.hosts[*host]);
        let late = late.filter(|host| !host.is_local() && (step_runs || !host.is_in_step()));
        let late = late.map(|host| host.name.as_str()).collect::<Vec<_>>().join(", ");
        if !late.is_empty() {
            let time = self.rules.host_timeout.as_secs_f64();
            let message =
                format!("cannot start on {late}: no answer in {time} s (GASPI_RS_HOST_TIMEOUT)");
            self.abort(Abort::QUIET, message);
        }
    }

    fn host_closed(&mut self, host: usize, trouble: Option<String>) {
        self.open_hosts.remove(&host);
        self.hosts[host].hang_up();
        if let Some(status_query) = &mut self.status_query {
            status_query.silent_hosts.remove(&host);
        }
        let lost = self.running_ranks(|entry| entry.host == host);
        if self.aborted.is_some() || lost.is_empty() {
            return;
        }
        let name = self.hosts[host].name.clone();
        let trouble = trouble.unwrap_or_else(|| "its agent has left".into());
        if !self.is_launched() {
            return self.abort(Abort::QUIET, format_args!("cannot start on {name}: {trouble}"));
        }
        self.say(format_args!("lost {name} with {}: {trouble}", name_ranks(lost.clone())));
        lost.into_iter().for_each(|rank| self.rank_ended(rank, Exit::Lost));
    }

    fn running_ranks(&self, chosen: impl Fn(&RankState) -> bool) -> Vec<Rank> {
        let ranks = self.ranks.iter().zip(0..);
        ranks
            .filter(|(entry, _)| entry.ending.is_none() && chosen(entry))
            .map(|(_, rank)| rank)
            .collect()
    }

    fn rank_ended(&mut self, rank: Rank, ending: Exit) {
        let entry = &mut self.ranks[usize::from(rank)];
        if entry.ending.replace(ending).is_some() {
            return;
        }
        let host = entry.host;
        self.running -= 1;
        self.stuck.rank_has_gone();
        let answers = self.allgather.gone(rank, Some(ending.to_string()));
        self.answer(answers);

        if ending == (Exit::Killed { signal: libc::SIGPIPE }) && console::stdout_is_broken() {
            self.end_on_broken_pipe();
        }
        let failed = ending != Exit::SUCCESS;
        let by_us = matches!(ending, Exit::Killed { signal: libc::SIGTERM | libc::SIGKILL });
        let is_news = self.aborted.is_none_or(|abort| abort.reports_failures && !by_us);
        if failed && is_news && ending != Exit::Lost {
            self.say(format_args!("rank {rank} on {} {ending}", self.hosts[host].name));
        }
        if self.running == 0 {
            self.broadcast(&Order::Finish);
        } else if failed && (rank == 0 || self.rules.fail_fast) {
            let abort = Abort { status: 1, reports_failures: true };
            self.abort(abort, format_args!("ending the job, since rank {rank} has failed"));
        } else if rank == 0 {
            self.timers.set(Timer::Stragglers, STRAGGLER_DELAY);
        }
    }

    fn check_for_stuck_job(&mut self) {
        if self.stuck.is_suspicious(&self.ranks) {
            self.query_status(Purpose::StuckCheck);
        } else {
            self.timers.set(Timer::StuckCheck, STUCK_CHECK_INTERVAL);
        }
    }

    fn report_if_stuck(&mut self, longest_wait: Duration, rows: &WaitRows) {
        self.timers.set(Timer::StuckCheck, STUCK_CHECK_INTERVAL);
        let finding = self.stuck.judge(&self.ranks, longest_wait);
        let Some(finding) = finding.filter(|_| self.aborted.is_none()) else { return };
        let message = format!("{}\n{}", self.stuck.report(finding, &self.ranks), rows.merged());
        match finding {
            Finding::Hopeless => self.abort(Abort::QUIET, message.trim_end()),
            _ => self.say(message.trim_end()),
        }
    }

    /// Asks every agent what its ranks are doing. [`Job::use_status`] gets the answers.
    fn query_status(&mut self, purpose: Purpose) {
        if self.status_query.is_none() && self.is_launched() {
            self.broadcast(&Order::QueryStatus);
            self.timers.set(Timer::StatusLate, ANSWER_TIMEOUT);
        }
        let asked = if self.is_launched() { self.open_hosts.clone() } else { BTreeSet::new() };
        self.status_query.get_or_insert_with(|| StatusQuery::new(asked)).purposes.push(purpose);
    }

    fn use_status(&mut self, status: StatusQuery) {
        let names: Vec<_> = self.hosts.iter().map(|host| host.name.as_str()).collect();
        let rows = status.rows(&self.ranks, &names, &self.allgather);
        let longest_wait = status.longest_wait();
        for purpose in status.purposes {
            match purpose {
                Purpose::Query(stream) => query::answer(stream, &rows),
                Purpose::Timeout => {
                    let time = self.rules.timeout.unwrap_or_default().as_secs_f64();
                    let message =
                        format!("timeout after {time} s; ending the job\n{}", rows.merged());
                    self.abort(
                        Abort { status: TIMEOUT_STATUS, ..Abort::QUIET },
                        message.trim_end(),
                    );
                }
                Purpose::StuckCheck => self.report_if_stuck(longest_wait, &rows),
            }
        }
    }

    /// Stops the ranks. The launcher stops itself only once the agents have confirmed, since its
    /// threads must run to deliver the order.
    fn suspend(&mut self, Received { from_terminal, .. }: Received) {
        let mut hosts = if self.is_launched() { self.open_hosts.clone() } else { BTreeSet::new() };
        // The terminal has signalled this host's ranks itself, and they may want to handle that.
        hosts.retain(|host| !(from_terminal && self.hosts[*host].is_local()));
        let frame = encode(&Order::Suspend);
        hosts.iter().for_each(|host| self.hosts[*host].send(&frame));
        self.suspending = Some(hosts);
        self.timers.set(Timer::SuspendLate, ANSWER_TIMEOUT);
    }

    fn resume(&mut self) {
        if self.is_launched() {
            self.broadcast(&Order::Resume);
        } else {
            self.timers.set(Timer::HostsLate, self.rules.host_timeout);
        }
    }

    fn interrupt(&mut self, Received { signal, from_terminal }: Received) {
        if std::mem::replace(&mut self.has_been_interrupted, true) {
            // A user who presses Ctrl-C again will not wait. Tools often signal twice unasked.
            if from_terminal {
                self.broadcast(&Order::End { signal: Some(libc::SIGKILL) });
            }
            return;
        }
        let local_ranks_have_it = from_terminal && signal != libc::SIGHUP;
        let signal_for =
            |host: &Host| (!(host.is_local() && local_ranks_have_it)).then_some(signal);
        if self.end_ranks(Abort::QUIET, signal_for) {
            self.say(format_args!("ending the job on {}", signals::name(signal)));
        }
    }

    /// The reader of the output has had enough, as `head` does, which calls for no message.
    fn end_on_broken_pipe(&mut self) {
        let abort = Abort { status: BROKEN_PIPE_STATUS, ..Abort::QUIET };
        self.end_ranks(abort, |_| Some(libc::SIGTERM));
    }

    fn abort(&mut self, abort: Abort, message: impl Display) {
        if self.end_ranks(abort, |_| Some(libc::SIGTERM)) {
            self.say(message);
        }
    }

    /// Tells every agent to end its ranks. Returns false if the job is being ended already.
    fn end_ranks(&mut self, abort: Abort, signal_for: impl Fn(&Host) -> Option<i32>) -> bool {
        if self.aborted.is_some() {
            return false;
        }
        self.aborted = Some(abort);
        for (host, plan) in self.hosts.iter_mut().zip(&self.plans) {
            if plan.is_none() {
                host.send(&encode(&Order::End { signal: signal_for(host) }));
                continue;
            }
            // Its agent has not answered yet, so no rank has started anywhere.
            host.abandon();
            if host.is_in_step() {
                self.step.iter().for_each(SlurmStep::cancel);
            }
        }
        self.timers.set(Timer::Abandon, TERMINATION_TIMEOUT);
        true
    }

    fn answer(&self, answers: impl IntoIterator<Item = Answer>) {
        for (attempt, answer) in answers {
            self.broadcast(&Order::Answer { attempt, answer });
        }
    }

    fn broadcast(&self, order: &Order) {
        let frame = encode(order);
        self.hosts.iter().for_each(|host| host.send(&frame));
    }

    fn say(&self, message: impl Display) {
        self.context.console.say(message);
    }
}

fn encode(order: &Order) -> Arc<[u8]> {
    frame::encode(order).into()
}
