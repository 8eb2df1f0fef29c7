//! Sending active messages.

use super::message::ActiveMessage;
use crate::runtime::context::Context;
use crate::wire::Wire;
use crate::{Rank, Result, log};

/// Sends `message` followed by `payload`, and never waits. A message to a rank that has gone is
/// dropped.
pub fn am_send(context: &Context, to: Rank, message: &ActiveMessage, payload: &[u8]) -> Result<()> {
    let mut header = Vec::with_capacity(128);
    message.put(&mut header);
    context.transport.send(to, &[&header, payload], message.channel())
}

/// As [`am_send`], where there is no call that could return the error.
pub fn am_send_or_log(context: &Context, to: Rank, message: &ActiveMessage, payload: &[u8]) {
    if let Err(error) = am_send(context, to, message, payload) {
        log::line(format_args!("cannot reach rank {to}: {error}"));
    }
}
