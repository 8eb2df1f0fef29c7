//! What the parsers of the runtime promise for any bytes.

use super::am::message::{ActiveMessage, split_eager};

use crate::wire::Wire;
use crate::wire::encodes_back;

pub fn message(bytes: &[u8]) {
    encodes_back::<ActiveMessage>(bytes);
    let mut rest = bytes;
    let eager = match ActiveMessage::take(&mut rest) {
        Some(ActiveMessage::Eager { tag }) => Some((tag, rest)),
        _ => None,
    };
    assert_eq!(split_eager(bytes), eager);
}
