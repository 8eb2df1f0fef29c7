//! The launcher's main loop: it takes every decision about the job.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender};
use std::time::{Duration, Instant};

use super::events::{self, Event};
use super::gather::{Answer, Gather};
use super::host::{Context, Host};
use super::layout::Site;
use super::roster::{self, Entry, Stage, name_ranks};
use super::survey::{Purpose, Survey};
use crate::startup::frame::{self, Blob};
use crate::tools::messages::{Ending, Order, Plan, Report};
use crate::tools::signals::{self, Received};
use crate::tools::{cause, query};
use crate::{Rank, Result};

/// How long after rank 0's exit the launcher says which ranks still run.
const STRAGGLER_DELAY: Duration = Duration::from_secs(10);
/// How long a survivor of a death is blocked before the launcher shows the table.
const STUCK_AFTER: Duration = Duration::from_secs(10);
const SUSPICION_INTERVAL: Duration = Duration::from_secs(1);
/// How long agents have to end a job before the launcher hangs up on them.
const ENDING_PATIENCE: Duration = Duration::from_secs(8);
/// What `timeout(1)` exits with.
const TIMEOUT_STATUS: u8 = 124;

pub struct Rules {
    pub fail_fast: bool,
    pub timeout: Option<Duration>,
    pub host_timeout: Duration,
}

/// What is to happen at a set time.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Alarm {
    HostsLate,
    Timeout,
    Stragglers,
    Suspicion,
    Abandon,
}

pub struct Job {
    rules: Rules,
    context: Context,
    hosts: Vec<Host>,
    /// Each host's plan, until its agent has greeted.
    plans: Vec<Option<Plan>>,
    open_hosts: BTreeSet<usize>,
    unready_hosts: BTreeSet<usize>,
    roster: Vec<Entry>,
    running: usize,
    gather: Gather,
    survey: Option<Survey>,
    alarms: Vec<(Alarm, Instant)>,
    more_input: Option<Sender<()>>,
    has_seen_death: bool,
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
    pub fn start(sites: Vec<Site>, rules: Rules, context: Context) -> Result<Self> {
        let size = usize::from(sites[0].plan.size);
        let mut roster = vec![Entry::default(); size];
        let (mut hosts, mut plans) = (Vec::new(), Vec::new());
        for (index, site) in sites.into_iter().enumerate() {
            site.plan.ranks.iter().for_each(|rank| roster[usize::from(*rank)].host = index);
            hosts.push(Host::connect(index, site.name, site.route, &context)?);
            plans.push(Some(site.plan));
        }
        let mut job = Self {
            open_hosts: (0..hosts.len()).collect(),
            unready_hosts: (0..hosts.len()).collect(),
            rules,
            context,
            hosts,
            plans,
            roster,
            running: size,
            gather: Gather::new(size),
            survey: None,
            alarms: Vec::new(),
            more_input: None,
            has_seen_death: false,
            has_been_interrupted: false,
            aborted: None,
        };
        job.set_alarm(Alarm::HostsLate, job.rules.host_timeout);
        if let Some(timeout) = job.rules.timeout {
            job.set_alarm(Alarm::Timeout, timeout);
        }
        Ok(job)
    }

    pub fn run(mut self, events: &Receiver<Event>) -> ExitCode {
        while !self.open_hosts.is_empty() {
            let times = self.alarms.iter().map(|(_, time)| *time);
            let next = times.chain(self.survey.as_ref().map(|survey| survey.deadline)).min();
            let left = next.map(|time| time.saturating_duration_since(Instant::now()));
            if let Ok(event) = events.recv_timeout(left.unwrap_or(Duration::MAX)) {
                self.handle(event);
            }
            let now = Instant::now();
            while let Some(due) = self.alarms.iter().position(|(_, time)| now >= *time) {
                let (alarm, _) = self.alarms.swap_remove(due);
                self.ring(alarm);
            }
            if let Some(survey) = self.survey.take_if(|survey| survey.is_complete()) {
                self.publish(survey);
            }
        }
        match self.aborted {
            Some(abort) => abort.status.into(),
            None if roster::succeeded(&self.roster) => ExitCode::SUCCESS,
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
            Event::Query(stream) => self.begin_survey(Purpose::Query(stream)),
        }
    }

    fn take_report(&mut self, host: usize, report: Report) {
        let is_its =
            |rank: Rank| self.roster.get(usize::from(rank)).is_some_and(|e| e.host == host);
        match report {
            Report::Ready => self.host_ready(host),
            Report::Fatal { reason } => {
                let message = format!("{}: {reason}", self.hosts[host].name);
                self.abort(Abort::QUIET, message);
            }
            Report::Joined { rank, attempt } if is_its(rank) => {
                self.roster[usize::from(rank)].stage = Stage::Joined;
                self.gather.joined(rank, attempt);
            }
            Report::Card { rank, card } if is_its(rank) => {
                let answer = self.gather.card(rank, card);
                self.answer(answer);
            }
            Report::Parted { rank, orderly } if is_its(rank) => {
                self.roster[usize::from(rank)].stage =
                    if orderly { Stage::Left } else { Stage::Vanished };
                if !orderly {
                    self.suspect_a_hang();
                }
                let answers = self.gather.gone(rank, None);
                self.answer(answers);
            }
            Report::Ended { rank, ending } if is_its(rank) => self.rank_ended(rank, ending),
            Report::FailureHandled { rank } => {
                if let Some(entry) = self.roster.get_mut(usize::from(rank)) {
                    entry.handled = true;
                }
            }
            Report::InputTaken => {
                self.more_input.take_if(|more| more.send(()).is_err());
            }
            Report::Survey { views } => {
                if let Some(survey) = &mut self.survey {
                    survey.answered(host, views);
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
            return self.set_alarm(Alarm::HostsLate, self.rules.host_timeout);
        }
        self.broadcast(&Order::Launch);
        if !self.hosts[0].is_local {
            match events::read_input(self.context.events.clone()) {
                Ok(more) => self.more_input = Some(more),
                Err(error) => self.abort(Abort::QUIET, cause(&error)),
            }
        }
    }

    fn host_closed(&mut self, host: usize, trouble: Option<String>) {
        self.open_hosts.remove(&host);
        self.hosts[host].hang_up();
        if let Some(survey) = &mut self.survey {
            survey.silent_hosts.remove(&host);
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
        lost.into_iter().for_each(|rank| self.rank_ended(rank, Ending::Lost));
    }

    fn running_ranks(&self, chosen: impl Fn(&Entry) -> bool) -> Vec<Rank> {
        let ranks = self.roster.iter().zip(0..);
        ranks
            .filter(|(entry, _)| entry.ending.is_none() && chosen(entry))
            .map(|(_, rank)| rank)
            .collect()
    }

    fn rank_ended(&mut self, rank: Rank, ending: Ending) {
        let entry = &mut self.roster[usize::from(rank)];
        if entry.ending.replace(ending).is_some() {
            return;
        }
        let host = entry.host;
        self.running -= 1;
        let answers = self.gather.gone(rank, Some(ending.to_string()));
        self.answer(answers);

        let failed = ending != Ending::SUCCESS;
        let by_us = matches!(ending, Ending::Killed { signal: libc::SIGTERM | libc::SIGKILL });
        let is_news = self.aborted.is_none_or(|abort| abort.reports_failures && !by_us);
        if failed && is_news && ending != Ending::Lost {
            self.say(format_args!("rank {rank} on {} {ending}", self.hosts[host].name));
        }
        if self.running == 0 {
            self.broadcast(&Order::Finish);
        } else if failed && (rank == 0 || self.rules.fail_fast) {
            let abort = Abort { status: 1, reports_failures: true };
            self.abort(abort, format_args!("ending the job, since rank {rank} has failed"));
        } else if failed {
            self.suspect_a_hang();
        } else if rank == 0 {
            self.set_alarm(Alarm::Stragglers, STRAGGLER_DELAY);
        }
    }

    fn suspect_a_hang(&mut self) {
        if !std::mem::replace(&mut self.has_seen_death, true) {
            self.set_alarm(Alarm::Suspicion, STUCK_AFTER);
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
        let message = format_args!("ending the job on {}", signals::name(signal));
        self.abort_with(Abort::QUIET, message, |host| {
            (!(host.is_local && local_ranks_have_it)).then_some(signal)
        });
    }

    fn abort(&mut self, abort: Abort, message: impl Display) {
        self.abort_with(abort, message, |_| Some(libc::SIGTERM));
    }

    fn abort_with(
        &mut self,
        abort: Abort,
        message: impl Display,
        signal_for: impl Fn(&Host) -> Option<i32>,
    ) {
        if self.aborted.is_some() {
            return;
        }
        self.aborted = Some(abort);
        for (host, plan) in self.hosts.iter_mut().zip(&self.plans) {
            match plan {
                Some(_) => host.abandon(),
                None => host.send(&encode(&Order::End { signal: signal_for(host) })),
            }
        }
        self.set_alarm(Alarm::Abandon, ENDING_PATIENCE);
        self.say(message);
    }

    fn set_alarm(&mut self, alarm: Alarm, delay: Duration) {
        self.alarms.retain(|(other, _)| *other != alarm);
        self.alarms.extend(Instant::now().checked_add(delay).map(|time| (alarm, time)));
    }

    fn ring(&mut self, alarm: Alarm) {
        match alarm {
            // A host that has ended its ranks may only be waiting for the reader of their output.
            Alarm::Abandon => {
                for rank in self.running_ranks(|_| true) {
                    self.hosts[self.roster[usize::from(rank)].host].abandon();
                }
            }
            _ if self.aborted.is_some() || self.running == 0 => {}
            Alarm::HostsLate => {
                let late = self.unready_hosts.iter().map(|host| &self.hosts[*host]);
                let late = late.filter(|host| !host.is_local && !host.is_queued);
                let late = late.map(|host| host.name.as_str()).collect::<Vec<_>>().join(", ");
                if !late.is_empty() {
                    let time = self.rules.host_timeout.as_secs_f64();
                    let message = format_args!(
                        "cannot start on {late}: no answer in {time} s (GASPI_RS_HOST_TIMEOUT)"
                    );
                    self.abort(Abort::QUIET, message);
                }
            }
            Alarm::Timeout => self.begin_survey(Purpose::Timeout),
            Alarm::Suspicion => self.begin_survey(Purpose::Suspicion),
            Alarm::Stragglers => {
                let (time, ranks) = (STRAGGLER_DELAY.as_secs(), self.running_ranks(|_| true));
                let (ranks, pid) = (name_ranks(ranks), std::process::id());
                self.say(format_args!(
                    "rank 0 exited {time} s ago; still running: {ranks} (see gaspi_info --job {pid})"
                ));
            }
        }
    }

    fn begin_survey(&mut self, purpose: Purpose) {
        if self.survey.is_none() && self.is_launched() {
            self.broadcast(&Order::Survey);
        }
        let asked = if self.is_launched() { self.open_hosts.clone() } else { BTreeSet::new() };
        self.survey.get_or_insert_with(|| Survey::new(asked)).purposes.push(purpose);
    }

    fn publish(&mut self, survey: Survey) {
        let names: Vec<_> = self.hosts.iter().map(|host| host.name.as_str()).collect();
        let table = survey.table(&self.roster, &names, &self.gather);
        let is_stuck = survey.longest_wait() >= STUCK_AFTER;
        for purpose in survey.purposes {
            match purpose {
                Purpose::Query(stream) => query::answer(stream, table.clone()),
                Purpose::Timeout => {
                    let time = self.rules.timeout.unwrap_or_default().as_secs_f64();
                    let table = table.trim_end();
                    let abort = Abort { status: TIMEOUT_STATUS, ..Abort::QUIET };
                    self.abort(
                        abort,
                        format_args!("timeout after {time} s; ending the job\n{table}"),
                    );
                }
                Purpose::Suspicion if is_stuck => self.say(format_args!(
                    "a rank has died, and a survivor has been blocked for {} s\n{}",
                    STUCK_AFTER.as_secs(),
                    table.trim_end()
                )),
                Purpose::Suspicion => self.set_alarm(Alarm::Suspicion, SUSPICION_INTERVAL),
            }
        }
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
