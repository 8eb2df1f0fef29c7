//! Everything about one other rank. It is made when the first message goes either way.

use super::backlog::{Cursor, Item, Waiting};
use super::held::Held;
use super::incoming::Arrivals;
use super::issue::{Issuer, Progress, Traffic};
use super::lane::Lane;
use super::link::Link;
use super::packet::Record;
use super::port::{CONTROL, Chunk, LANES, Port};
use super::review::Health;
use crate::peer_state::PeerState;

pub struct Peer {
    pub peer_state: PeerState,
    pub link: Link,
    pub traffic: Traffic,
    pub arrivals: Arrivals,
    pub held: Held,
    pub health: Health,
    /// The lanes in use, and for each queue its lane's index, or one beyond them all.
    pub lanes: Vec<Lane>,
    lane_of: [u8; LANES],
    /// Counts the turns that lanes have had.
    turn: usize,
    /// Whether the engine has it in its list of that name.
    pub pending: bool,
    pub owing: bool,
    /// While it is pending: the alarm is set for the shorter hold.
    pub hurried: bool,
}

impl Peer {
    pub fn new(link: Link) -> Self {
        Self {
            peer_state: PeerState::Present,
            link,
            traffic: Traffic::default(),
            arrivals: Arrivals::default(),
            held: Held::default(),
            health: Health::default(),
            lanes: Vec::new(),
            lane_of: [u8::MAX; LANES],
            turn: 0,
            pending: false,
            owing: false,
            hurried: false,
        }
    }

    /// The index of the queue's lane, which is made on first use.
    #[inline]
    pub fn lane(&mut self, queue: usize) -> usize {
        if self.lane_of[queue] == u8::MAX {
            self.lane_of[queue] = self.lanes.len() as u8;
            self.lanes.reserve_exact(1);
            self.lanes.push(Lane::new(queue));
        }
        self.lane_of[queue].into()
    }

    /// Starts as much of an item as can start, and keeps the rest.
    #[inline(always)]
    pub fn submit(&mut self, port: &mut Port, lane: usize, number: u64, item: Item<'_>) {
        let (link, traffic, lane) = (&mut self.link, &mut self.traffic, &mut self.lanes[lane]);
        let mut cursor = Cursor::default();
        if lane.backlog.is_empty() {
            let mut issuer = Issuer { port, link, traffic, lane, number };
            loop {
                match issuer.issue(item, &mut cursor) {
                    Progress::Done => return,
                    Progress::More => {}
                    Progress::Blocked => break,
                }
            }
        }
        lane.backlog.push_back(Waiting::new(number, item, cursor));
    }

    /// Queues a record of the transport's own. It leaves with the next `flush`.
    pub fn tell(&mut self, port: &mut Port, record: Record, payload: &[u8]) {
        let lane = self.lane(CONTROL);
        self.submit(port, lane, 0, Item::Record(record, payload));
    }

    /// Starts whatever can start, and sends what is due. For `debts`, see [`Link::flush`].
    pub fn flush(&mut self, port: &mut Port, debts: bool) {
        self.link.blocked = false;
        if self.link.broken.is_some() {
            return;
        }
        while let Some(generation) = self.traffic.leases.take_returnable() {
            self.tell(port, Record::Release { generation }, &[]);
        }
        // The lanes take turns, a piece at a time, and the one after the last to move goes first.
        let (mut stuck, mut index) = (0, self.turn);
        while stuck < self.lanes.len() {
            index = (index + 1) % self.lanes.len();
            if self.advance(port, index) {
                (stuck, self.turn) = (0, index);
            } else {
                stuck += 1;
            }
        }
        self.link.flush(port, debts);
    }

    fn advance(&mut self, port: &mut Port, lane: usize) -> bool {
        let (link, traffic, lane) = (&mut self.link, &mut self.traffic, &mut self.lanes[lane]);
        let Some(mut waiting) = lane.backlog.pop_front() else { return false };
        let mut issuer = Issuer { port, link, traffic, lane, number: waiting.number };
        let progress = waiting.with_item(|item, cursor| issuer.issue(item, cursor));
        if progress != Progress::Done {
            lane.backlog.push_front(waiting);
        }
        progress != Progress::Blocked
    }

    pub fn acknowledge(&mut self, handled: u32, holds: bool) {
        if self.link.note_acknowledgement(handled, holds) {
            self.lanes.iter_mut().for_each(|lane| lane.acknowledge(&self.link));
        }
    }

    pub fn complete(&mut self, port: &mut Port, chunk: &Chunk) {
        self.traffic.chunks_in_flight -= 1;
        self.traffic.leases.completed(chunk.lease);
        self.link.writes_in_flight -= u32::from(chunk.is_write);
        let lane = self.lane(chunk.queue);
        self.lanes[lane].finish(
            chunk.transfer,
            true,
            self.link.rank,
            &mut port.queues[chunk.queue],
        );
    }

    /// Completes every request, and frees all but what tickets still ask for.
    pub fn abandon(&mut self, port: &mut Port, peer_state: PeerState) {
        self.peer_state = peer_state;
        for lane in &mut self.lanes {
            lane.abandon(peer_state, self.link.next, self.link.rank, &mut port.queues[lane.queue]);
        }
        self.link.discard_packet(port);
        self.link.blocked = false;
        (self.traffic, self.arrivals) = Default::default();
        if peer_state == PeerState::Dead {
            // The program may now repair what the rank has left, and nothing must undo that.
            self.held = Held::default();
        }
    }
}
