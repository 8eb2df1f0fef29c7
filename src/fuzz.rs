//! The parsers of bytes from outside, as targets for `make fuzz` and for a property test.

use crate::wire::Wire;
use crate::{bootstrap, diagnostics, failure_detector, runtime, transport};

/// Takes any bytes, and panics if a parser breaks one of its promises on them.
pub type Check = fn(&[u8]);

/// By the names that `make fuzz ONLY=...` takes.
pub const TARGETS: &[(&str, Check)] = &[
    ("startup", bootstrap::fuzz::messages),
    ("ticket", bootstrap::fuzz::ticket),
    #[cfg(feature = "tools")]
    ("launcher", crate::tools::fuzz),
    ("pmi", bootstrap::fuzz::pmi),
    ("cards", cards),
    ("detector", failure_detector::fuzz),
    ("packets", transport::ofi::fuzz::packet),
    ("letters", runtime::fuzz::message),
    ("board", diagnostics::wait_table::fuzz),
    ("machinefile", bootstrap::machinefile::fuzz),
    ("slurm", bootstrap::fuzz::slurm_lists),
];

/// What the ranks gather from each other during start-up.
fn cards(bytes: &[u8]) {
    bootstrap::fuzz::records(bytes);
    runtime::fuzz::card(bytes);
    transport::ofi::fuzz::card(bytes);
    encodes_back::<std::net::SocketAddr>(bytes);
}

/// A value has one encoding, and decoding takes exactly that.
pub(crate) fn encodes_back<T: Wire>(bytes: &[u8]) {
    let mut rest = bytes;
    if let Some(value) = T::take(&mut rest) {
        assert_eq!([&value.to_bytes(), rest].concat(), bytes);
    }
}

/// The same for one value, and for a stream of them that arrives in pieces.
pub(crate) fn frames_encode_back<T: Wire>(bytes: &[u8]) {
    use bootstrap::frame::{Decoder, LENGTH_MAX, encode};

    encodes_back::<T>(bytes);
    let (mut decoder, mut rest) = (Decoder::default(), bytes);
    for piece in bytes.chunks(1 + bytes.len() / 3) {
        decoder.push(piece);
        while let Some(outcome) = decoder.next::<T>(LENGTH_MAX).transpose() {
            let Ok(message) = outcome else { return };
            rest = rest.strip_prefix(&encode(&message)[..]).expect("the frame that was read");
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        // Small bytes make valid tags and short lengths likely.
        #[test]
        fn every_parser_keeps_its_promises(
            first in 0..20u8,
            rest in prop::collection::vec(
                prop_oneof![8 => Just(0), 2 => 0..4u8, 1 => any::<u8>()],
                0..128,
            ),
        ) {
            for (_, check) in TARGETS {
                check(&rest);
                check(&[&[first], &rest[..]].concat());
            }
        }
    }
}
