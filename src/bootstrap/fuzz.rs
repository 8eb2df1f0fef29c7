//! What the parsers of start-up promise for any bytes.

pub use super::pmi::reply::fuzz as pmi;
use super::protocol::{FromRank, Ticket, ToRank};
use super::{allgather, exchange, hostlist, placement, tcp};
use crate::Rank;
use crate::bootstrap::frame::frames_encode_back;
use crate::wire::encodes_back;

pub fn messages(bytes: &[u8]) {
    frames_encode_back::<FromRank>(bytes);
    frames_encode_back::<ToRank>(bytes);
    tcp::fuzz(bytes);
}

pub fn records(bytes: &[u8]) {
    encodes_back::<allgather::Record>(bytes);
    encodes_back::<placement::Introduction>(bytes);
    encodes_back::<exchange::Addresses>(bytes);
}

pub fn ticket(bytes: &[u8]) {
    if let Some(ticket) = Ticket::parse(&String::from_utf8_lossy(bytes)) {
        assert!(ticket.rank < ticket.size);
        assert_eq!(Ticket::parse(&ticket.to_string()), Some(ticket));
    }
}

pub fn slurm_lists(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    if let Some(names) = hostlist::names(&text) {
        assert!((1..=Rank::MAX.into()).contains(&names.len()));
        for name in [&names[0], &names[names.len() - 1]] {
            assert_eq!(hostlist::names(name), Some(vec![name.clone()]));
        }
    }
    assert!(hostlist::counts(&text).is_none_or(|counts| counts.len() <= Rank::MAX.into()));
}
