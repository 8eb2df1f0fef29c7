//! Hands each active message that arrives to the part of the runtime that it is for.

use super::am::message::ActiveMessage;
use super::checks;
use super::p2p::matching::{Body, Envelope};
use super::parts::Runtime;
use crate::diagnostics::logger;
use crate::failure_detector::die;
use crate::observe::check::notifications::{Announcement, Cell};
use crate::sync::epoch::Guard;
use crate::transport::request::AmHandler;
use crate::transport::shm::node::WaitChannel;
use crate::wire::Wire;
use crate::{Rank, log};

impl AmHandler for Runtime {
    fn handle(&self, from: Rank, mut bytes: &[u8]) {
        let Some(message) = ActiveMessage::take(&mut bytes) else {
            return log::line(format_args!("dropped an unreadable message from rank {from}"));
        };
        let partials = &self.coll_contexts.partials;
        match message {
            ActiveMessage::Register { descriptor } => {
                self.table.learn(&Guard::new(), from, descriptor)
            }
            ActiveMessage::Notifying { segment, generation, id, value, call } => {
                let announcement = Announcement { sender: from, call, value };
                checks::take_announcement(
                    &self.table,
                    Cell { segment, id },
                    generation,
                    announcement,
                );
            }
            ActiveMessage::Ping => {}
            ActiveMessage::Kill => die(),
            ActiveMessage::Print => logger::deliver(bytes),
            ActiveMessage::Request { id, segment, generation, offset, request } => {
                self.rpc.on_request(from, id, (segment, generation, offset), request, bytes);
            }
            ActiveMessage::Reply { id, served } => self.rpc.on_reply(id, served.then_some(bytes)),
            ActiveMessage::Passive { id } => self.passive.on_message(from, id, bytes),
            ActiveMessage::Cancel { id } => self.passive.on_cancel(from, id),
            ActiveMessage::Ack { id } => self.rendezvous.on_ack(from, id),
            ActiveMessage::Eager { tag } => {
                let envelope = Envelope { source: from, tag, size: bytes.len() as u64 };
                self.tagged.on_message(envelope, Body::Eager(bytes.to_vec(), None));
            }
            ActiveMessage::EagerNoCredit { id, tag } => {
                let envelope = Envelope { source: from, tag, size: bytes.len() as u64 };
                self.tagged.on_message(envelope, Body::Eager(bytes.to_vec(), Some(id)));
            }
            ActiveMessage::ReadyToSend { id, tag, segment, offset, size } => {
                self.tagged.on_message(
                    Envelope { source: from, tag, size },
                    Body::Rendezvous { id, segment, offset },
                );
            }
            ActiveMessage::Credit => self.tagged.on_credit(from),
            ActiveMessage::Chunk { round } => self.collectives.chunks.on_chunk(from, round, bytes),
            ActiveMessage::Consumed { round } => self.collectives.chunks.on_consumed(from, round),
            ActiveMessage::Withdrawn { key } => self.groups.on_withdrawn(key),
            ActiveMessage::Partial { round, span } => partials.on_partial(round, span, bytes),
            ActiveMessage::Abandoned { round, orphans } => partials.on_abandoned(round, orphans),
            ActiveMessage::Query { round, query } => partials.on_query(from, round, query),
            ActiveMessage::Failed { round, absence } => partials.on_failed(round, absence),
            ActiveMessage::Deleted { key, rank } => partials.on_deleted(key, rank),
        }
    }

    fn wake(&self) {
        self.context.transport.event(WaitChannel::Progress).wake();
        self.coll_contexts.partials.wake_background();
    }
}
