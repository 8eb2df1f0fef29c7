//! What the launcher does because time has passed.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use super::{Abort, Job};
use crate::tools::launcher::TIMEOUT_STATUS;
use crate::tools::launcher::roster::name_ranks;
use crate::tools::launcher::survey::{Purpose, Survey};
use crate::tools::messages::Order;
use crate::tools::query;

/// How long after rank 0's exit the launcher says which ranks still run.
pub const STRAGGLER_DELAY: Duration = Duration::from_secs(10);
/// How long a survivor of a death is blocked before the launcher shows the table.
pub const STUCK_AFTER: Duration = Duration::from_secs(10);
const SUSPICION_INTERVAL: Duration = Duration::from_secs(1);
/// How long agents have to end a job before the launcher hangs up on them.
pub const ENDING_PATIENCE: Duration = Duration::from_secs(8);

/// What is to happen at a set time.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Alarm {
    HostsLate,
    Timeout,
    Stragglers,
    Suspicion,
    Abandon,
}

impl Job {
    pub(super) fn time_to_next_alarm(&self) -> Duration {
        let times = self.alarms.iter().map(|(_, time)| *time);
        let next = times.chain(self.survey.as_ref().map(|survey| survey.deadline)).min();
        next.map_or(Duration::MAX, |time| time.saturating_duration_since(Instant::now()))
    }

    pub(super) fn ring_due_alarms(&mut self) {
        let now = Instant::now();
        while let Some(due) = self.alarms.iter().position(|(_, time)| now >= *time) {
            let (alarm, _) = self.alarms.swap_remove(due);
            self.ring(alarm);
        }
        if let Some(survey) = self.survey.take_if(|survey| survey.is_complete()) {
            self.publish(survey);
        }
    }

    pub(super) fn set_alarm(&mut self, alarm: Alarm, delay: Duration) {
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

    pub(super) fn begin_survey(&mut self, purpose: Purpose) {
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
}
