//! What a rank and the agent of `gaspi_run` on its host say to each other.

use std::fmt;
use std::net::IpAddr;

use super::frame::Blob;
use crate::Rank;
use crate::wire::wire_enum;

/// Changes whenever a message does. `Hello` and `Failed` keep their form, so that a mismatch can
/// be explained.
pub const REVISION: u32 = 4;
pub const VERSION: &str = env!("CARGO_PKG_VERSION");
pub const HELLO_BYTES_MAX: usize = 256;
pub const RECORD_BYTES_MAX: usize = 1 << 20;

wire_enum! {
    #[derive(Debug, PartialEq, Eq)]
    pub enum FromRank {
        /// Opens the connection, of which each init makes one.
        0 => Hello { revision: u32, version: String, token: u128, rank: Rank },
        1 => Record { record: Blob },
        /// The wait table's descriptor travels with it.
        2 => WaitTable,
        3 => FailureHandled { rank: Rank },
        /// The connection ends without the rank having died.
        4 => Goodbye,
        /// Every rank is about to exit with this status, which becomes the launcher's.
        5 => Abort { status: u8 },
        6 => Observed { observation: Observation },
        /// The program has asked for the state vector or pinged.
        7 => WatchesFailures,
        /// Asks for [`ToRank::Save`] before the job is ended.
        8 => HasDataToSave,
        9 => Saved,
    }
}

wire_enum! {
    #[derive(Debug, PartialEq, Eq)]
    pub enum Observation {
        /// The encoding of a [`crate::observe::profile::Profile`].
        0 => Profile { bytes: Blob },
        /// The rank writes its trace into the folder with this absolute path.
        1 => Trace { folder: String },
    }
}

wire_enum! {
    #[derive(Debug, PartialEq, Eq)]
    pub enum ToRank {
        0 => Failed { reason: String },
        1 => Records { records: Vec<Blob> },
        /// The job is about to be ended. The rank answers with [`FromRank::Saved`].
        2 => Save,
    }
}

/// All that a rank needs to find its agent. It is text in the environment, which passes through
/// wrappers that close descriptors, and which other users cannot read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Ticket {
    pub socket: String,
    pub token: u128,
    pub rank: Rank,
    pub size: Rank,
    pub address: Option<IpAddr>,
}

impl Ticket {
    pub const VARIABLE: &str = "GASPI_RS_TICKET";

    pub fn parse(text: &str) -> Option<Self> {
        let [socket, token, rank, size, address] = *text.split(',').collect::<Vec<_>>() else {
            return None;
        };
        let ticket = Self {
            socket: socket.to_owned(),
            token: u128::from_str_radix(token, 16).ok()?,
            rank: rank.parse().ok()?,
            size: size.parse().ok()?,
            address: if address.is_empty() { None } else { Some(address.parse().ok()?) },
        };
        (ticket.rank < ticket.size).then_some(ticket)
    }
}

impl fmt::Display for Ticket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{},{:032x},{},{},", self.socket, self.token, self.rank, self.size)?;
        self.address.iter().try_for_each(|address| address.fmt(f))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::wire::Wire;

    proptest! {
        #[test]
        fn tickets_survive_as_text(token: u128, rank in 0..Rank::MAX, address: Option<IpAddr>) {
            let ticket = Ticket { socket: "a/b".into(), token, rank, size: rank + 1, address };
            prop_assert_eq!(Ticket::parse(&ticket.to_string()), Some(ticket));
        }

        #[test]
        fn what_decodes_encodes_the_same(bytes in prop::collection::vec(0..10u8, 0..40)) {
            let from_rank = FromRank::from_bytes(&bytes).map(|message| message.to_bytes());
            let to_rank = ToRank::from_bytes(&bytes).map(|message| message.to_bytes());
            prop_assert!(from_rank.iter().chain(&to_rank).all(|again| *again == bytes));
        }
    }
}
