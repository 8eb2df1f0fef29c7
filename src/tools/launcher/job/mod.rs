//! The launcher's main loop: it takes every decision about the job.

mod alarms;

use std::collections::BTreeSet;
use std::fmt::Display;
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender};
use std::time::{Duration, Instant};

use super::events::{self, Event};
use super::gather::{Answer, Gather};
use super::host::{Context, Host};
use super::layout::{Route, Site};
use super::roster::{self, Entry, Stage, name_ranks};
use super::survey::{Purpose, Survey};
use crate::bootstrap::frame::{self, Blob};
use crate::tools::agent::LocalAgent;
use crate::tools::cause;
use crate::tools::messages::{Ending, Order, Plan, Report};
use crate::tools::signals::{self, Received};
use crate::{Rank, Result};
use alarms::{Alarm, ENDING_PATIENCE, STRAGGLER_DELAY, STUCK_AFTER};

pub struct Rules {
    pub fail_fast: bool,
    pub timeout: Option<Duration>,
    pub host_timeout: Duration,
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
    pub fn start(
        sites: Vec<Site>,
        agent: LocalAgent,
        rules: Rules,
        context: Context,
    ) -> Result<Self> {
        let size = usize::from(sites[0].plan.size);
        let mut roster = vec![Entry::default(); size];
        let (mut hosts, mut plans) = (Vec::new(), Vec::new());
        let mut agent = Some(agent);
        for (index, site) in sites.into_iter().enumerate() {
            site.plan.ranks.iter().for_each(|rank| roster[usize::from(*rank)].host = index);
            hosts.push(match site.route {
                Route::Local => {
                    let agent = agent.take().expect("one site is local");
                    Host::local(index, site.name, agent, &context)?
                }
                Route::Shell(shell) => Host::remote(index, site.name, shell, false, &context)?,
                Route::Slurm(srun) => Host::remote(index, site.name, srun, true, &context)?,
            });
            plans.push(Some(site.plan));
        }
        if let Some(unused) = agent {
            unused.dismiss();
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
            if let Ok(event) = events.recv_timeout(self.time_to_next_alarm()) {
                self.handle(event);
            }
            self.ring_due_alarms();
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
        let message = format!("ending the job on {}", signals::name(signal));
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
