//! Finishing a round although members have gone, or finding that it cannot be finished.
//!
//! A member that has gone may have contributed, yet no longer passes partial results on. So a member
//! that waits while another is gone asks everyone for all the pieces that they have, and adds them
//! up itself. The round fails only when nobody has the missing member's part.

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::Collectives;
use super::lane::Lane;
use super::ledger::Entry;
use super::rule::{Callback, Rule};
use super::team::halves;
use crate::error::error;
use crate::peer_state::PeerState;
use crate::runtime::am::message::{Absent, ActiveMessage, Round, Span};
use crate::runtime::am::send::am_send_or_log;
use crate::transport::shm::coll_buffers;
use crate::transport::shm::node::WaitChannel;
use crate::{Error, Rank, Result, settings};

/// How long the ordinary steps get after a member has gone, and the time between two checks.
const GRACE: Duration = Duration::from_millis(40);
const INQUIRY_PAUSE_MAX: Duration = Duration::from_secs(1);

pub(super) struct Recovery {
    next_check: Instant,
    /// When this rank first saw that the ordinary steps might not do.
    since: Option<Instant>,
    next_inquiry: Instant,
    verdict: Option<Error>,
}

fn absence(rank: Rank, peer_state: PeerState) -> Error {
    match peer_state {
        PeerState::Dead => {
            error!(General, "rank {rank} died without taking part").with_peer(rank, peer_state)
        }
        PeerState::Left => error!(General, "rank {rank} left the job without taking part")
            .with_peer(rank, PeerState::Left),
        PeerState::Present => error!(General, "rank {rank} deleted the group without taking part"),
    }
}

impl Lane {
    /// A member of this node that can no longer contribute. Deaths are named first.
    pub(super) fn absent_neighbour(
        &self,
        coll: &Collectives,
        deletion_counts: bool,
    ) -> Option<Error> {
        let absent = self.missing().filter_map(|(member, rank)| {
            let peer_state = coll.context.transport.peer_state(rank);
            let gone = peer_state != PeerState::Present
                || deletion_counts && self.desk.table().has_closed(member);
            // It may have contributed just before it went.
            (gone && !self.desk.has_arrived(member, self.number)).then_some((rank, peer_state))
        });
        let (rank, peer_state) =
            absent.min_by_key(|(_, peer_state)| *peer_state != PeerState::Dead)?;
        Some(absence(rank, peer_state))
    }

    /// Why a wait for all members cannot succeed.
    pub(super) fn absent_member(&self, coll: &Collectives) -> Option<Error> {
        self.absentee(coll).map(|(rank, peer_state)| absence(rank, peer_state))
    }

    /// A member that has gone, or one on this node that has deleted the group. Deaths come first.
    pub(super) fn absentee(&self, coll: &Collectives) -> Option<(Rank, PeerState)> {
        let all =
            self.team.members.iter().map(|rank| (*rank, coll.context.transport.peer_state(*rank)));
        let neighbours = self.team.neighbours().iter().enumerate();
        let closed = neighbours.filter(|(member, _)| self.desk.table().has_closed(*member));
        let absent = all
            .filter(|(_, peer_state)| *peer_state != PeerState::Present)
            .chain(closed.map(|(_, rank)| (*rank, PeerState::Present)));
        absent.min_by_key(|(_, peer_state)| *peer_state != PeerState::Dead)
    }

    /// Called now and then while a round between nodes waits. It may bring the round to `Done`, or
    /// give the reason why it never will be.
    pub(super) fn recover(
        &mut self,
        coll: &Collectives,
        rule: Rule,
        callback: Option<&mut Callback<'_>>,
        deletion_counts: bool,
    ) -> Result<Option<Error>> {
        let now = Instant::now();
        let fresh = Recovery { next_check: now, since: None, next_inquiry: now, verdict: None };
        let recovery = self.recovery.get_or_insert_with(|| Box::new(fresh));
        if now < recovery.next_check || recovery.verdict.is_some() {
            return Ok(recovery.verdict.clone());
        }
        let mut recovery = self.recovery.take().expect("just made");
        recovery.next_check = now + GRACE;
        let verdict = match self.absent_neighbour(coll, deletion_counts) {
            None => self.investigate(coll, rule, callback, &mut recovery),
            verdict => Ok(verdict),
        };
        recovery.verdict = verdict.clone().unwrap_or(None);
        self.recovery = Some(recovery);
        verdict
    }

    fn investigate(
        &mut self,
        coll: &Collectives,
        rule: Rule,
        mut callback: Option<&mut Callback<'_>>,
        recovery: &mut Recovery,
    ) -> Result<Option<Error>> {
        let (round, team, now) = (self.round(), Arc::clone(&self.team), Instant::now());
        let positions =
            team.order.iter().zip(0..).map(|(rank, position)| Absent { rank: *rank, position });
        let absent: Vec<_> =
            positions.filter(|member| !coll.context.transport.is_present(member.rank)).collect();
        if absent.is_empty() && coll.ledger.poll(round, |entry| entry.abandoned) != Some(true) {
            return Ok(None);
        }
        let Some(since) = recovery.since.replace(recovery.since.unwrap_or(now)) else {
            return Ok(None);
        };

        for member in 0..self.desk.size() {
            if self.desk.has_arrived(member, self.number) {
                let span = Span::one(team.local.start + member as u32);
                self.desk
                    .read(member, self.number, |bytes| coll.ledger.record(round, span, bytes))?;
            }
        }
        let entry = coll.ledger.poll(round, Entry::clone).unwrap_or_default();
        let mut covered = vec![false; team.order.len()];
        for (span, _) in &entry.pieces {
            covered.get_mut(span.start as usize..span.end as usize).unwrap_or_default().fill(true);
        }
        if covered.iter().all(|covered| *covered) {
            let result = self.assemble(&entry, team.nodes(), rule, &mut callback)?;
            self.sum.start(&result);
            // The others wait for steps that this rank now skips.
            coll.tell_team(&team, &ActiveMessage::Piece { round, span: team.everyone() }, &result);
            coll.tell_team(&team, &ActiveMessage::Abandoned { round }, &[]);
            self.stage = self.conclude(coll)?;
            return Ok(None);
        }

        // A member that is stopped cannot testify, and must not hold the verdict up for ever.
        let patience = settings::LINK_TIMEOUT.get()?;
        let all_agree = |rank: Rank| {
            let mut witnesses =
                team.members.iter().filter(|witness| **witness != coll.context.identity.rank);
            witnesses.all(|witness| match entry.testimonies.get(witness) {
                Some(gone) if gone.contains(&rank) => true,
                _ => absent.iter().any(|member| member.rank == *witness) || now - since > patience,
            })
        };
        let lost = absent.iter().filter(|member| !covered[member.position as usize]);
        let lost = lost.map(|member| (member.rank, coll.context.transport.peer_state(member.rank)));
        let first = lost.min_by_key(|(_, peer_state)| *peer_state != PeerState::Dead);
        if let Some((rank, peer_state)) = first.filter(|(rank, _)| all_agree(*rank)) {
            return Ok(Some(absence(rank, peer_state)));
        }
        if now >= recovery.next_inquiry {
            recovery.next_inquiry = now + ((now - since) / 2).min(INQUIRY_PAUSE_MAX);
            coll.tell_team(&team, &ActiveMessage::Inquiry { round, absent }, &[]);
        }
        Ok(None)
    }

    /// The sum over `nodes`, in the order of the ordinary steps. The pieces must cover them.
    fn assemble(
        &mut self,
        entry: &Entry,
        nodes: Range<usize>,
        rule: Rule,
        callback: &mut Option<&mut Callback<'_>>,
    ) -> Result<Arc<[u8]>> {
        let span = self.team.span(&nodes);
        if let Some(piece) = entry.piece(span) {
            return Ok(piece);
        }
        let parts = if nodes.len() == 1 {
            let parts: Option<Vec<_>> =
                (span.start..span.end).map(|at| entry.piece(Span::one(at))).collect();
            parts.ok_or_else(|| error!(General, "the members disagree about the group's layout"))?
        } else {
            let (left, right) = halves(&nodes);
            vec![
                self.assemble(entry, left, rule, callback)?,
                self.assemble(entry, right, rule, callback)?,
            ]
        };
        self.added = 0;
        self.sum.start(&parts[0]);
        for part in &parts[1..] {
            self.sum.add(rule, callback.as_deref_mut(), part)?;
        }
        Ok(self.sum.bytes().into())
    }
}

impl Collectives {
    pub(in crate::runtime) fn take_piece(&self, round: Round, span: Span, bytes: &[u8]) {
        self.ledger.record(round, span, bytes);
        self.context.transport.event(WaitChannel::Collective).wake();
    }

    pub(in crate::runtime) fn note_abandonment(&self, round: Round) {
        self.ledger.change(round, |entry| entry.abandoned = true);
    }

    /// Answers an inquiry, whether or not this rank has reached the round or still has the group.
    pub(in crate::runtime) fn testify(&self, asker: Rank, round: Round, absent: &[Absent]) {
        // Read first: whatever those ranks sent before they went is then among the pieces.
        let is_gone = |member: &&Absent| {
            member.rank < self.context.identity.size
                && !self.context.transport.is_present(member.rank)
        };
        let gone: Vec<_> = absent.iter().filter(is_gone).collect();
        for (span, bytes) in
            self.ledger.poll(round, |entry| entry.pieces.clone()).unwrap_or_default()
        {
            am_send_or_log(&self.context, asker, &ActiveMessage::Piece { round, span }, &bytes);
        }
        for absent in &gone {
            let left_behind =
                self.context.transport.map.local_rank(absent.rank).and_then(|member| {
                    coll_buffers::contribution(
                        &self.context.transport.node,
                        member,
                        round.key,
                        round.lane.into(),
                        round.number,
                    )
                });
            if let Some(bytes) = left_behind {
                am_send_or_log(
                    &self.context,
                    asker,
                    &ActiveMessage::Piece { round, span: Span::one(absent.position) },
                    &bytes,
                );
            }
        }
        let gone = gone.iter().map(|member| member.rank).collect();
        am_send_or_log(&self.context, asker, &ActiveMessage::Testimony { round, gone }, &[]);
    }

    pub(in crate::runtime) fn take_testimony(&self, witness: Rank, round: Round, gone: Vec<Rank>) {
        self.ledger.change(round, |entry| entry.testimonies.insert(witness, gone));
    }

    /// Gives the other members what this rank has of a group's unfinished rounds.
    pub(in crate::runtime) fn bequeath(&self, key: u64) {
        self.pay_debts(Some(key));
    }

    /// The same for all groups. True if anything was sent.
    pub(in crate::runtime) fn bequeath_all(&self) -> bool {
        self.pay_debts(None)
    }

    fn pay_debts(&self, key: Option<u64>) -> bool {
        let debts = self.ledger.take_debts(key);
        for (round, team, entry) in &debts {
            for (span, bytes) in &entry.pieces {
                self.tell_team(team, &ActiveMessage::Piece { round: *round, span: *span }, bytes);
            }
            self.tell_team(team, &ActiveMessage::Abandoned { round: *round }, &[]);
        }
        !debts.is_empty()
    }
}
