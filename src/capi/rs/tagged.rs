//! Tagged messages, between segments that need no registration. A receive matches the messages from
//! source whose tag equals its own on every bit that is clear in ignore. Those of one sender arrive
//! in the order sent.

use std::ffi::c_ulong;

use crate::capi::prelude::*;
use crate::runtime::{Envelope, Selector};

/// A source that matches every rank.
pub const GASPI_RS_ANY_RANK: gaspi_rank_t = 65535;

/// What a receive or a probe found.
#[repr(C)]
pub struct gaspi_rs_message_t {
    pub source: gaspi_rank_t,
    pub tag: c_ulong,
    pub size: gaspi_size_t,
}

/// Sends size bytes of a local segment, which may be reused on success. Up to 4 KiB may succeed
/// before the receive. After GASPI_TIMEOUT the same call again waits for the same message. For this
/// the library remembers the last 16384 unrepeated sends to each rank.
///
/// Returns GASPI_SUCCESS; GASPI_TIMEOUT; GASPI_ERR_NOINIT; the local errors of gaspi_write;
/// GASPI_ERR_INV_RANK; GASPI_ERROR if the rank has gone.
#[unsafe(no_mangle)]
pub extern "C" fn pgaspi_rs_send(
    segment_id_local: Small<gaspi_segment_id_t>,
    offset_local: gaspi_offset_t,
    size: gaspi_size_t,
    rank: Small<gaspi_rank_t>,
    tag: c_ulong,
    timeout_ms: gaspi_timeout_t,
) -> gaspi_return_t {
    let (segment, rank) = (segment_id_local.get(), rank.get());
    if !observe::is_on() && fast_path::send(segment, offset_local, size, rank, tag) {
        return GASPI_SUCCESS;
    }
    out_of_line(move || {
        call!(gaspi_rs_send).hot(
            |_| Event::new(Kind::Send).peer(rank).bytes(size).detail("tag", tag),
            || fast_path::send(segment, offset_local, size, rank, tag).then_some(()),
            |runtime| {
                runtime.tagged.send(segment, offset_local, size, rank, tag, timeout(timeout_ms))
            },
        )
    })
}

/// Takes the oldest matching message into a local segment, and describes it unless message is NULL.
/// The timeout bounds the wait for a match; a message that has matched is always finished.
///
/// Returns as gaspi_rs_send, or: GASPI_ERR_INV_COMMSIZE if the message is longer than capacity, and
/// it then stays queued; GASPI_ERROR if source has gone and nothing of it is queued.
#[unsafe(no_mangle)]
pub extern "C" fn pgaspi_rs_receive(
    segment_id_local: Small<gaspi_segment_id_t>,
    offset_local: gaspi_offset_t,
    capacity: gaspi_size_t,
    source: Small<gaspi_rank_t>,
    tag: c_ulong,
    ignore: c_ulong,
    message: Out<gaspi_rs_message_t>,
    timeout_ms: gaspi_timeout_t,
) -> gaspi_return_t {
    let (segment, selector) = (segment_id_local.get(), selector(source, tag, ignore));
    if !observe::is_on()
        && let Some(found) =
            fast_path::receive(segment, offset_local, capacity, selector, timeout(timeout_ms))
    {
        message.store_unless_null(found.into());
        return GASPI_SUCCESS;
    }
    out_of_line(move || {
        call!(gaspi_rs_receive).serving(
            timeout(timeout_ms),
            |found: Option<&Envelope>| {
                let event = Event::new(Kind::Receive);
                found.map_or(event, |found| event.peer(found.source).detail("tag", found.tag))
            },
            |runtime| {
                let found = runtime.tagged.receive(
                    segment,
                    offset_local,
                    capacity,
                    selector,
                    timeout(timeout_ms),
                )?;
                message.store_unless_null(found.into());
                Ok(found)
            },
        )
    })
}

/// Describes the message that the same receive would take, and leaves it queued.
///
/// Returns GASPI_SUCCESS; GASPI_TIMEOUT; GASPI_ERR_NOINIT; GASPI_ERR_NULLPTR; GASPI_ERR_INV_RANK;
/// GASPI_ERROR if source has gone and nothing of it is queued.
#[unsafe(no_mangle)]
pub extern "C" fn pgaspi_rs_probe(
    source: Small<gaspi_rank_t>,
    tag: c_ulong,
    ignore: c_ulong,
    message: Out<gaspi_rs_message_t>,
    timeout_ms: gaspi_timeout_t,
) -> gaspi_return_t {
    call!(gaspi_rs_probe).serving(
        timeout(timeout_ms),
        |_| Event::new(Kind::Receive).detail("tag", tag),
        |runtime| {
            message.check("message")?;
            let found = runtime.tagged.probe(selector(source, tag, ignore), timeout(timeout_ms))?;
            message.store("message", found.into())
        },
    )
}

#[inline]
fn selector(source: Small<gaspi_rank_t>, tag: u64, ignore: u64) -> Selector {
    Selector {
        source: Some(source.get()).filter(|source| *source != GASPI_RS_ANY_RANK),
        tag,
        ignore,
    }
}

impl From<Envelope> for gaspi_rs_message_t {
    fn from(Envelope { source, tag, size }: Envelope) -> Self {
        Self { source, tag, size }
    }
}

weak_aliases! {
    gaspi_rs_send = pgaspi_rs_send,
    gaspi_rs_receive = pgaspi_rs_receive,
    gaspi_rs_probe = pgaspi_rs_probe,
}
