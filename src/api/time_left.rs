//! Spreading one timeout over the steps of a call.

use crate::Timeout;
use crate::timeout::Deadline;

/// What is left of a call's timeout for its next step.
pub(super) fn time_left(deadline: &Deadline) -> Timeout {
    deadline.remaining().map_or(Timeout::BLOCK, Timeout::from)
}
