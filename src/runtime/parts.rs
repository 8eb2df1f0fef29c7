//! The parts of the runtime, and which of them each one uses.

use std::sync::Arc;

use super::am::rpc::Rpc;
use super::coll::{Collectives, ContextTable, Groups};
use super::context::{Context, Identity};
use super::health::Health;
use super::p2p::passive::Passive;
use super::p2p::rendezvous::Rendezvous;
use super::p2p::tagged::Tagged;
use super::rma::atomics::Atomics;
use super::rma::delivery::Delivery;
use super::rma::notifications::Notifications;
use super::rma::post::Transfers;
use super::rma::queue::Queues;
use super::rma::requests::Requests;
use super::rma::shaped::ShapedTransfers;
use super::segments::create::Segments;
use super::segments::table::SegmentTable;
use super::service::Service;
use super::standby::Standby;
use crate::diagnostics::logger;
use crate::transport::shm::queued::SHARED_COPY_MIN;
use crate::{Config, Rank, Result};

/// This process's part in its job, from init to term.
pub struct Runtime {
    pub(super) context: Arc<Context>,
    /// The largest transfer of the fast path. The general path may share a larger one with its target.
    pub(super) fast_size_max: u64,
    pub(super) service: Service,
    pub(super) standby: Standby,
    pub(super) table: Arc<SegmentTable>,
    pub(super) rpc: Arc<Rpc>,
    pub queues: Arc<Queues>,
    pub requests: Arc<Requests>,
    pub delivery: Arc<Delivery>,
    pub transfers: Arc<Transfers>,
    pub shaped: ShapedTransfers,
    pub atomics: Arc<Atomics>,
    pub notifications: Arc<Notifications>,
    pub(super) rendezvous: Arc<Rendezvous>,
    pub passive: Arc<Passive>,
    pub tagged: Arc<Tagged>,
    pub(super) coll_contexts: Arc<ContextTable>,
    pub groups: Arc<Groups>,
    pub collectives: Arc<Collectives>,
    pub segments: Arc<Segments>,
    pub health: Arc<Health>,
}

impl Runtime {
    pub(super) fn new(context: Context) -> Self {
        let context = Arc::new(context);
        let table = Arc::new(SegmentTable::new(&context));
        context.transport.node_rma.set_table(Arc::<SegmentTable>::downgrade(&table));
        let rpc = Arc::new(Rpc::new(&context, &table));
        let queues = Arc::new(Queues::new(&context));
        let weak_queues = Arc::downgrade(&queues);
        context
            .wait_remark
            .get_or_init(|| Box::new(move || weak_queues.upgrade()?.describe_refusal()));
        let requests = Arc::new(Requests::new(&context, &queues));
        let delivery = Arc::new(Delivery::new(&context, &table, &rpc));
        let transfers = Arc::new(Transfers::new(&context, &table, &queues));
        let shaped = ShapedTransfers::new(&context, &table, &queues);
        let atomics = Arc::new(Atomics::new(&context, &table, &rpc));
        let notifications = Arc::new(Notifications::new(&context, &table));
        let rendezvous = Arc::new(Rendezvous::new(&context, &table));
        let passive = Arc::new(Passive::new(&context, &table, &rendezvous));
        let tagged = Arc::new(Tagged::new(&context, &table, &rendezvous, &delivery));
        let coll_contexts = Arc::new(ContextTable::new(&context));
        let groups = Arc::new(Groups::new(&context, &coll_contexts));
        let collectives = Arc::new(Collectives::new(&context, &groups, &queues));
        let segments = Arc::new(Segments::new(&context, &table, &rpc, &groups));
        let health = Arc::new(Health::new(&context, &rpc));
        Self {
            fast_size_max: context.config.transfer_size_max.min(SHARED_COPY_MIN - 1),
            context,
            service: Service::default(),
            standby: Standby::default(),
            table,
            rpc,
            queues,
            requests,
            delivery,
            transfers,
            shaped,
            atomics,
            notifications,
            rendezvous,
            passive,
            tagged,
            coll_contexts,
            groups,
            collectives,
            segments,
            health,
        }
    }

    /// The limits that this rank was initialised with.
    #[inline]
    pub fn config(&self) -> &Config {
        &self.context.config
    }

    /// This rank's place in the job.
    #[inline]
    pub fn identity(&self) -> Identity {
        self.context.identity
    }

    /// Whether a rank has neither died nor left.
    #[inline]
    pub fn is_present(&self, rank: Rank) -> bool {
        self.context.transport.is_present(rank)
    }

    /// The transports in use, as one line.
    pub fn describe_network(&self) -> String {
        self.context.transport.describe()
    }

    /// Hands `text` to the logger on the host of `rank`, or of this rank if that cannot be done.
    pub fn print_at(&self, rank: Rank, text: &[u8]) -> Result<()> {
        let host = |rank: Rank| self.context.transport.map.host.get(usize::from(rank));
        let is_remote = host(rank).is_some() && host(rank) != host(self.identity().rank);
        if !(is_remote && self.is_present(rank) && self.rpc.print(rank, text)) {
            logger::deliver(text);
        }
        Ok(())
    }
}
