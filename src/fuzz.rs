//! The parsers of bytes from outside, as targets for `make fuzz` and for a property test.

use crate::wire::encodes_back;
use crate::{bootstrap, diagnostics, failure_detector, runtime, transport};

/// Takes any bytes, and panics if a parser breaks one of its promises on them.
pub type Check = fn(&[u8]);

/// By the names that `make fuzz ONLY=...` takes.
pub const TARGETS: &[(&str, Check)] = &[
    ("bootstrap", bootstrap::fuzz::messages),
    ("ticket", bootstrap::fuzz::ticket),
    #[cfg(feature = "tools")]
    ("launcher", crate::tools::messages::fuzz),
    ("pmi", bootstrap::fuzz::pmi),
    ("rank_info", rank_info),
    ("detector", failure_detector::fuzz),
    ("packets", transport::ofi::fuzz::packet),
    ("active_messages", runtime::fuzz::message),
    ("wait_table", diagnostics::wait_table::fuzz),
    ("machinefile", bootstrap::machinefile::fuzz),
    ("slurm", bootstrap::fuzz::slurm_lists),
];

/// What the ranks gather from each other during start-up.
fn rank_info(bytes: &[u8]) {
    bootstrap::fuzz::records(bytes);

    transport::ofi::fuzz::card(bytes);
    encodes_back::<std::net::SocketAddr>(bytes);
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
