//! Runs random records, valid or not, against a real port and region.

use std::cell::RefCell;
use std::sync::Arc;

use proptest::collection::vec;
use proptest::prelude::*;

use super::{Reader, Stop};
use crate::memory::pool::Pool;
use crate::transport::local_segment::LocalSegment;
use crate::transport::ofi::libfabric::{Libfabric, Provider};
use crate::transport::ofi::link::{Breakage, Link};
use crate::transport::ofi::open::open_port;
use crate::transport::ofi::packet::Record;
use crate::transport::ofi::peer::Peer;
use crate::transport::shm::node::Node;

const SERIAL: u64 = 1;
const SIZE: usize = 256;
const NOTIFICATIONS: u32 = 4;

fn record() -> impl Strategy<Value = Record> {
    let offset = prop_oneof![4 => 0..2 * SIZE as u64, 1 => u64::MAX - 300.., 1 => any::<u64>()];
    let length = prop_oneof![9 => 0..100_u16, 1 => any::<u16>()];
    let small = || prop_oneof![4 => 0..6_u8, 1 => any::<u8>()];
    (offset, length, small(), small(), 0..3_u64, 0..16_usize).prop_map(
        |(offset, length, operation, datatype, generation, which)| {
            [
                Record::Select { generation: SERIAL, queue: 0 },
                Record::Select { generation, queue: operation },
                Record::Write { offset, length },
                Record::Write { offset, length },
                Record::Accumulate { offset, length, operation, datatype, scale: generation },
                Record::Notify { id: operation.into(), value: datatype.into() },
                Record::Notify { id: offset as u32, value: 1 },
                Record::Read { offset, length },
                Record::Data { length },
                Record::LetterPart { length },
                Record::ActiveMessage { length },
                Record::Ask { generation },
                Record::Grant { generation },
                Record::Refuse { generation },
                Record::Recall { generation },
                Record::Release { generation },
            ][which]
        },
    )
}

#[test]
fn no_packet_panics_or_reaches_outside_its_segment() {
    let Ok(library) = Libfabric::get() else {
        let advice = "no libfabric; run: apt-get install libfabric1";
        assert!(std::env::var_os("CI").is_none(), "{advice}");
        return eprintln!("skipping random packets: {advice}");
    };
    let name = &Provider::names(library).unwrap()[0];
    let loopback = Some(std::net::Ipv4Addr::LOCALHOST.into());
    let mut port = open_port(library, name, loopback, 0, 2).unwrap().0;

    let mut memory = vec![0_u8; 3 * SIZE];
    let start = memory.as_mut_ptr();
    let node = Node::open(Pool::create_files(1).unwrap(), 0, 1).unwrap();
    let middle = (start.wrapping_add(SIZE), SIZE as u64);
    // SAFETY: `memory` outlives the region and the port.
    let region =
        unsafe { LocalSegment::bind(&node, SERIAL, NOTIFICATIONS, middle, [].into_iter()) };
    port.regions.expose(&port.endpoint, &Arc::new(region.unwrap())).unwrap();

    let port = RefCell::new(port);
    proptest!(|(records in vec(record(), 0..12), tail in vec(any::<u8>(), 0..4))| {
        let mut packet = Vec::new();
        for record in records {
            let at = packet.len();
            packet.resize(at + record.size() + record.payload_size(), 0xa5);
            record.encode(&mut packet[at..]);
        }
        packet.extend(tail);
        // Its answers go nowhere.
        let mut peer = Peer::new(Link::new(1, 0, 0));
        peer.link.give_up(Breakage::Other(String::new()));
        let (port, mut reader) = (&mut *port.borrow_mut(), Reader::new(&packet));
        while let Ok(Stop::ActiveMessage(letter)) = peer.apply(port, &mut reader) {
            prop_assert!(letter.len() < packet.len());
        }
        peer.link.discard_packet(port);
    });
    drop(port);
    let is_written = |third: usize| memory[third * SIZE..][..SIZE].iter().any(|&byte| byte != 0);
    assert_eq!([0, 1, 2].map(is_written), [false, true, false]);
}
