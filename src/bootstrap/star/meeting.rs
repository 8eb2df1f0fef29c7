//! The first step of a star: every rank gets its connection to the hub.

use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::door::{Door, Target};
use super::handshake::{Greeting, Progress, Verdict};
use super::link::Link;
use super::{Answer, Plan};
use crate::bootstrap::token;
use crate::error::error;
use crate::{Error, ErrorKind, Rank, Result, log};

/// When a rank first says what it waits for. The interval then doubles.
const FIRST_NOTICE: Duration = Duration::from_secs(10);
/// How long a hub that has failed stays to tell the ranks that were started with it.
const LINGER: Duration = Duration::from_millis(500);
/// How long a rank that cannot open its port hopes to find the hub on its own host.
const PORT_PATIENCE: Duration = Duration::from_secs(3);

pub struct Meeting {
    door: Door,
    plan: Plan,
    start: Instant,
    next_notice: Duration,
}

/// A rank that has reached the hub.
struct Guest {
    link: Link,
    nonce: u128,
}

impl Meeting {
    pub fn new(mut plan: Plan) -> Result<Self> {
        let me = Greeting::new(&plan, token::random()?);
        let door = Door::new(me, plan.secret.clone().into(), std::mem::take(&mut plan.targets));
        Ok(Self { door, plan, start: Instant::now(), next_notice: FIRST_NOTICE })
    }

    /// The hub's part. Gives the link to every other rank, in the order of the ranks. If the plan
    /// could not be completed, it only tells the others why.
    pub fn gather(mut self, planned: Result<()>) -> Result<Vec<(Rank, Link)>> {
        let mut guests: Vec<Option<Guest>> = (0..self.plan.size).map(|_| None).collect();
        let failure = planned.and(self.listen()).and_then(|()| self.admit_all(&mut guests)).err();
        let links = guests.into_iter().zip(0..).filter_map(|(it, rank)| Some((rank, it?.link)));
        match failure {
            None => Ok(links.collect()),
            Some(failure) => Err(self.spread(failure, links.collect())),
        }
    }

    /// Another rank's part. Gives the link to the hub.
    pub fn attend(mut self) -> Result<Link> {
        let mut listening = self.listen();
        loop {
            if let Some((link, progress)) = self.door.step(|_| true)?.pop() {
                return match progress {
                    Progress::Judged(Verdict::Refused { reason }) => {
                        Err(error!(Environment, "{reason}"))
                    }
                    _ => Ok(link),
                };
            }
            listening = listening.or_else(|_| self.listen());
            if self.plan.must_listen && self.start.elapsed() > PORT_PATIENCE {
                listening.clone()?;
            }
            self.notice(|door| {
                let listens = !door.listeners.is_empty();
                let tried: Vec<_> = door.targets.iter().map(Target::describe).collect();
                let call = if listens { ", and listen for its call" } else { "" };
                format!("rank 0; we look for it on {}{call}", tried.join(" and "))
            });
        }
    }

    /// Opens the listeners that are not open yet.
    fn listen(&mut self) -> Result<()> {
        for choices in &self.plan.listen[self.door.listeners.len()..] {
            let first = &choices[0];
            let others = |error| choices[1..].iter().find_map(|it| it.listen().ok()).ok_or(error);
            let listener = first.listen().or_else(others).map_err(|error| {
                let hint = self.plan.busy_hint;
                Error::os(
                    ErrorKind::ControlPort,
                    format_args!("listening on {first} ({hint})"),
                    error,
                )
            });
            self.door.listeners.push(listener?);
        }
        Ok(())
    }

    fn admit_all(&mut self, guests: &mut [Option<Guest>]) -> Result<()> {
        let mut missing = self.plan.size - 1;
        while missing > 0 {
            let absent =
                |it: &Target| it.rank.is_none_or(|rank| guests[usize::from(rank)].is_none());
            let arrivals = self.door.step(absent)?;
            if arrivals.is_empty() {
                ensure_none_left(guests)?;
            }
            for (link, progress) in arrivals {
                let Progress::Recognised(peer) = progress else { continue };
                missing -= Rank::from(self.admit(guests, link, &peer));
            }
            let hub = self.plan.rank;
            self.notice(|door| describe_absent(door, guests, hub));
        }
        Ok(())
    }

    fn admit(&self, guests: &mut [Option<Guest>], link: Link, peer: &Greeting) -> bool {
        let place = &mut guests[usize::from(peer.rank)];
        if place.is_none() && peer.rank != self.plan.rank {
            // If it has gone already, its card will be missed.
            let _ = link.send(&Verdict::Welcome);
            *place = Some(Guest { link, nonce: peer.nonce });
            return true;
        }
        // A rank may reach us in two ways at once.
        if place.as_ref().is_none_or(|guest| guest.nonce != peer.nonce) {
            let reason =
                format!("the job has a rank {} already ({})", peer.rank, self.plan.busy_hint);
            let _ = link.send(&Verdict::Refused { reason });
        }
        false
    }

    /// Tells the ranks that are here, and those that come soon, why the job cannot start.
    fn spread(&mut self, failure: Error, links: Vec<(Rank, Link)>) -> Error {
        let cause = failure.cause().unwrap_or_default();
        let reason = format!("rank {} cannot start the job: {cause:.1000}", self.plan.rank);
        let mut untold = usize::from(self.plan.size) - 1 - links.len();
        super::tell(links, &Answer::Failed { reason: reason.clone() });
        let end = Instant::now() + LINGER;
        while untold > 0 && Instant::now() < end {
            let Ok(arrivals) = self.door.step(|_| true) else { break };
            for (link, _) in arrivals {
                let _ = link.send(&Verdict::Refused { reason: reason.clone() });
                untold = untold.saturating_sub(1);
            }
        }
        failure
    }

    fn notice(&mut self, awaited: impl FnOnce(&Door) -> String) {
        if self.start.elapsed() < self.next_notice {
            return;
        }
        let (seconds, awaited) = (self.next_notice.as_secs(), awaited(&self.door));
        let refusal = self.door.turned_away.take().map(|why| format!("; refused a caller: {why}"));
        let refusal = refusal.unwrap_or_default();
        log::line(format_args!("start-up has waited {seconds} s for {awaited}{refusal}"));
        self.next_notice *= 2;
    }
}

fn ensure_none_left(guests: &[Option<Guest>]) -> Result<()> {
    let present = || guests.iter().enumerate().filter_map(|(rank, it)| Some((rank, it.as_ref()?)));
    let mut sockets: Vec<_> =
        present().map(|(_, it)| PollFd::new(&it.link, PollFlags::RDHUP)).collect();
    // After a failure no event is set, and the next look will tell.
    let _ = poll(&mut sockets, Some(&Timespec::default()));
    match present().zip(&sockets).find(|(_, socket)| !socket.revents().is_empty()) {
        Some(((rank, _), _)) => Err(error!(Environment, "rank {rank} ended during start-up")),
        None => Ok(()),
    }
}

fn describe_absent(door: &Door, guests: &[Option<Guest>], hub: Rank) -> String {
    const NAMED_MAX: usize = 4;
    let ranks = guests.iter().zip(0..).filter(|(guest, rank)| guest.is_none() && *rank != hub);
    let absent: Vec<Rank> = ranks.map(|(_, rank)| rank).collect();
    let describe = |rank: &Rank| match door.targets.iter().find(|it| it.rank == Some(*rank)) {
        Some(target) => format!("rank {rank} on {}", target.describe()),
        None => format!("rank {rank}"),
    };
    let mut names: Vec<_> = absent.iter().take(NAMED_MAX).map(describe).collect();
    names.extend((absent.len() > NAMED_MAX).then(|| format!("{} more", absent.len() - NAMED_MAX)));
    names.join(", ")
}
