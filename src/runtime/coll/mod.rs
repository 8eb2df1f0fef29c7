//! Barriers and reductions, and the rounds that they and group set-up are made of.
//!
//! In a round every member contributes bytes, and all get the same combination of them. The members
//! on a node read each other's contributions in shared memory. Between nodes, each node's first
//! member exchanges partial results in logarithmically many steps.

mod group;
mod lane;
mod large;
mod ledger;
mod outcome;
mod recovery;
mod rule;
mod team;
mod turn;

pub(super) use group::GROUP_ALL;
pub(super) use lane::{Call, Lane};
use std::sync::Arc;

use large::Streams;
use ledger::Ledger;
pub(super) use rule::Rule;
pub(super) use team::Team;
pub(super) use turn::{LaneId, Lanes, Turn};

use super::context::Context;
use super::rma::queue::Queues;
use crate::error::ensure;
use crate::memory::reduce_op::{Combine, Datatype, Operation};
use crate::timeout::Deadline;
use crate::{Result, Timeout};

/// Groups and their collectives.
pub struct Collectives {
    context: Arc<Context>,
    queues: Arc<Queues>,
    groups: group::Groups,
    ledger: Ledger,
    streams: Streams,
}

impl Collectives {
    pub fn new(context: &Arc<Context>, queues: &Arc<Queues>) -> Self {
        Self {
            context: Arc::clone(context),
            queues: Arc::clone(queues),
            groups: Default::default(),
            ledger: Default::default(),
            streams: Default::default(),
        }
    }

    /// Returns once every member has entered. After a timeout the next call carries on.
    #[inline]
    pub fn barrier(&self, group: u8, timeout: Timeout) -> Result<()> {
        let deadline = Deadline::new(timeout);
        let mut turn = self.take_turn(group, LaneId::Barrier, &deadline)?;
        if turn.pending().is_none() {
            turn.begin(Call { name: "barrier", rule: Rule::Meet, subject: 0 }, &[])?;
        }
        turn.meet(&deadline)
    }

    /// Combines `count` elements of all members, position by position. The input is taken at the
    /// first call, and the output is written on success only.
    ///
    /// # Safety
    /// `send` must be readable and `receive` writable for `count` elements. They may overlap.
    #[allow(clippy::too_many_arguments)]
    #[inline]
    pub unsafe fn allreduce(
        &self,
        send: *const u8,
        receive: *mut u8,
        count: u32,
        operation: Operation,
        datatype: Datatype,
        group: u8,
        timeout: Timeout,
    ) -> Result<()> {
        let rule = Rule::Reduce(Combine { operation, datatype, scale: None });
        let call =
            Call { name: "allreduce", rule, subject: u64::from(count) * datatype.size() as u64 };
        // SAFETY: the caller vouches for both buffers.
        unsafe { self.reduce(call, (send, receive), count, None, group, timeout) }
    }

    /// As [`Self::allreduce`]. `combine` gets two operands and the place for their result, and
    /// runs in the calling thread.
    ///
    /// # Safety
    /// `send` must be readable and `receive` writable for `count` elements. They may overlap.
    #[allow(clippy::too_many_arguments)]
    pub unsafe fn allreduce_user(
        &self,
        send: *const u8,
        receive: *mut u8,
        count: u32,
        element_size: u64,
        combine: &mut rule::Callback<'_>,
        group: u8,
        timeout: Timeout,
    ) -> Result<()> {
        let subject = u64::from(count).saturating_mul(element_size);
        let call = Call { name: "allreduce_user", rule: Rule::User, subject };
        // SAFETY: the caller vouches for both buffers.
        unsafe { self.reduce(call, (send, receive), count, Some(combine), group, timeout) }
    }

    /// The call's subject is the size of both buffers.
    #[inline(always)]
    unsafe fn reduce(
        &self,
        call: Call,
        (send, receive): (*const u8, *mut u8),
        count: u32,
        callback: Option<&mut rule::Callback<'_>>,
        group: u8,
        timeout: Timeout,
    ) -> Result<()> {
        let (size, count_max) = (call.subject, self.context.config.allreduce_elem_max);
        let size_max = self.context.config.reduction_bytes_max().min(isize::MAX as u64);
        if count > count_max || size > size_max {
            self.check_committed(group)?;
            ensure!(
                count <= count_max,
                Count,
                "{count} elements exceed allreduce_elem_max ({count_max})"
            );
            ensure!(size <= size_max, Size, "{size} bytes exceed allreduce_buf_size ({size_max})");
        }
        let deadline = Deadline::new(timeout);
        let mut turn = self.take_turn(group, LaneId::Reduce, &deadline)?;
        // On one node the contributions go straight from the posts to the result.
        let direct = match call.rule {
            Rule::Reduce(how) if !turn.lane().team.spans_nodes() => Some(how),
            _ => None,
        };
        let call = if direct.is_some() { Call { rule: Rule::Keep, ..call } } else { call };
        match turn.pending() {
            // SAFETY: the caller vouches for `send`, and the slice ends before `receive` is written.
            None => turn.begin(call, unsafe { std::slice::from_raw_parts(send, size as usize) })?,
            Some(Call { name, subject, .. }) => ensure!(
                (name, subject) == (call.name, size),
                ActiveCollective,
                "an {name} of {subject} bytes on group {group} has to finish first"
            ),
        }
        if let Some(how) = direct {
            turn.meet(&deadline)?;
            // SAFETY: the caller vouches for `receive`.
            return unsafe { turn.lane().add_up_into(how, receive, size as usize) };
        }
        let result = turn.complete_with(callback, &deadline)?;
        let length = result.len();
        ensure!(length as u64 == size, General, "the members reduce {length} bytes, not {size}");
        // SAFETY: the caller vouches for `receive`, and the result is the library's own memory.
        unsafe { crate::memory::copy::copy(result.as_ptr(), receive, length) };
        Ok(())
    }
}
