//! Runs random records, valid or not, against a real endpoint and segment.

use std::cell::RefCell;
use std::sync::Arc;

use proptest::collection::vec;
use proptest::prelude::*;

use super::connection::{Connection, Ends};
use super::endpoint::PacketEndpoint;
use super::issue::Resources;
use super::packet::Record;
use super::receiver::{Reader, Receiver, Stop};
use super::sender::Sender;
use crate::memory::pool::Pool;
use crate::transport::local_segment::LocalSegment;
use crate::transport::ofi::libfabric::{CardChoice, Endpoint, Libfabric, Provider};
use crate::transport::ofi::segments::{KeyFormat, RegisteredSegment};
use crate::transport::shm::node::Node;

const GENERATION: u64 = 1;
const SIZE: usize = 256;
const NOTIFICATIONS: u32 = 4;

fn record() -> impl Strategy<Value = Record> {
    let offset = prop_oneof![4 => 0..2 * SIZE as u64, 1 => u64::MAX - 300.., 1 => any::<u64>()];
    let length = prop_oneof![9 => 0..100_u16, 1 => any::<u16>()];
    let small = || prop_oneof![4 => 0..6_u8, 1 => any::<u8>()];
    (offset, length, small(), small(), 0..3_u64, 0..15_usize).prop_map(
        |(offset, length, operation, datatype, generation, which)| {
            [
                Record::Select { generation: GENERATION, queue: 0 },
                Record::Select { generation, queue: operation },
                Record::Write { offset, length },
                Record::Write { offset, length },
                Record::Accumulate { offset, length, operation, datatype, scale: generation },
                Record::Notify { id: operation.into(), value: datatype.into() },
                Record::Notify { id: offset as u32, value: 1 },
                Record::Read { offset, length },
                Record::Data { length },
                Record::MessagePart { length },
                Record::ActiveMessage { length },
                Record::Subscribe {},
                Record::SegmentList { version: operation.into(), newest_deleted: offset, length },
                Record::SegmentListAck { version: operation.into() },
                Record::Flushed { queue: operation, number: offset },
            ][which]
        },
    )
}

#[test]
fn no_packet_panics_or_reaches_outside_its_segment() {
    let Ok(library) = Libfabric::get(2) else {
        let advice = "no libfabric; run: apt-get install libfabric1";
        assert!(std::env::var_os("CI").is_none(), "{advice}");
        return eprintln!("skipping random packets: {advice}");
    };
    let provider = Provider::all(library).unwrap().into_iter().find(Provider::is_ip).unwrap();
    let loopback = Some(std::net::Ipv4Addr::LOCALHOST.into());
    let card = CardChoice::new(&provider, loopback, 0, None).unwrap().preferred.remove(0);
    let endpoint = Endpoint::open(&card.open_domain(1).unwrap(), 2).unwrap();
    let (endpoint, (exports, status)) =
        (PacketEndpoint::new(endpoint).unwrap(), Default::default());
    let mut resources = Resources { exports, endpoint, status };

    let mut memory = vec![0_u8; 3 * SIZE];
    let start = memory.as_mut_ptr();
    let node = Node::open(Pool::create_files(1).unwrap(), 0, 1).unwrap();
    let middle = (start.wrapping_add(SIZE), SIZE as u64);
    // SAFETY: `memory` outlives the segment and the endpoint.
    let segment =
        unsafe { LocalSegment::bind(&node, GENERATION, NOTIFICATIONS, middle, [].into_iter()) };
    let registered =
        RegisteredSegment::new(&[resources.endpoint.raw()], &Arc::new(segment.unwrap()));
    resources.exports.add(registered.unwrap().0);

    let resources = RefCell::new(resources);
    proptest!(|(records in vec(record(), 0..12), tail in vec(any::<u8>(), 0..4))| {
        let mut packet = Vec::new();
        for record in records {
            let at = packet.len();
            packet.resize(at + record.size() + record.payload_size(), 0xa5);
            record.encode(&mut packet[at..]);
        }
        packet.extend(tail);
        // Its answers go nowhere.
        let mut sender = Sender::new(Connection::new(Ends::default(), true), KeyFormat::default());
        sender.connection.fail(String::new());
        let (resources, mut reader) = (&mut *resources.borrow_mut(), Reader::new(&packet));
        let mut receiver = Receiver::default();
        loop {
            match receiver.apply(&mut sender, resources, &mut reader) {
                Ok(Stop::ActiveMessage(message)) => prop_assert!(message.len() < packet.len()),
                Ok(Stop::End | Stop::Fin) | Err(_) => break,
                Ok(_) => {}
            }
        }
        sender.connection.note_peer_gone(&mut resources.endpoint);
    });
    drop(resources);
    let is_written = |third: usize| memory[third * SIZE..][..SIZE].iter().any(|&byte| byte != 0);
    assert_eq!([0, 1, 2].map(is_written), [false, true, false]);
}
