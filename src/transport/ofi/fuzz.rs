//! What the parsers of the fabric promise for any bytes.

use super::am::packet::{Header, PACKET_MAX, Record};
use super::directory::RankAddress;
use crate::wire::encodes_back;

pub fn packet(bytes: &[u8]) {
    let Some((header, mut records)) = Header::parse(bytes) else { return };
    assert!(bytes.len() <= PACKET_MAX);
    let mut again = vec![0; Header::SIZE];
    header.encode(&mut again);
    while let Some((record, payload)) = Record::parse(&mut records) {
        assert_eq!(payload.len(), record.payload_size());
        let start = again.len();
        again.resize(start + record.size(), 0);
        record.encode(&mut again[start..]);
        again.extend_from_slice(payload);
        assert_eq!(again.len() + records.len(), bytes.len());
    }
    assert!(bytes.starts_with(&again));
}

pub fn card(bytes: &[u8]) {
    encodes_back::<RankAddress>(bytes);
    encodes_back::<Vec<String>>(bytes);
}
