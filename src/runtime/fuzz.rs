//! What the parsers of the core promise for any bytes.

use super::join::Card;
use super::letters::{Letter, split_eager};
use crate::fuzz::encodes_back;
use crate::wire::Wire;

pub fn letter(bytes: &[u8]) {
    encodes_back::<Letter>(bytes);
    let mut rest = bytes;
    let eager = match Letter::take(&mut rest) {
        Some(Letter::Eager { tag }) => Some((tag, rest)),
        _ => None,
    };
    assert_eq!(split_eager(bytes), eager);
}

pub fn card(bytes: &[u8]) {
    encodes_back::<Card>(bytes);
}
