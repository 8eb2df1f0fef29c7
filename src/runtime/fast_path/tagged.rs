//! Eager tagged messages between the ranks of a node.

use std::ops::ControlFlow::Break;

use super::attempt;
use crate::runtime::p2p::matching::{Envelope, Selector};
use crate::runtime::wait::SpinBudget;
use crate::{Rank, Timeout};

#[inline(always)]
pub fn send(segment: u8, offset: u64, size: u64, rank: Rank, tag: u64) -> bool {
    attempt(
        #[inline(always)]
        |fast| {
            (1..=fast.runtime.fast_size_max).contains(&size).then_some(())?;
            fast.runtime.tagged.try_send(fast.own(segment)?.bytes(offset, size)?, rank, tag)
        },
    )
    .is_some()
}

/// Looks once or, unless the timeout is a test, for a few microseconds.
#[inline(always)]
pub fn receive(
    segment: u8,
    offset: u64,
    capacity: u64,
    selector: Selector,
    timeout: Timeout,
) -> Option<Envelope> {
    attempt(
        #[inline(always)]
        |fast| {
            let target = fast.own(segment)?.bytes(offset, capacity).filter(|_| capacity > 0)?;
            let context = &fast.runtime.context;
            let mut pause = SpinBudget::new(context, timeout);
            loop {
                if let Break(received) = fast.runtime.tagged.try_receive(target, selector) {
                    return received;
                }
                (!context.transport.may_have_work() && pause.spin()).then_some(())?;
            }
        },
    )
}
