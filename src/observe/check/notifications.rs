//! Notifications that are overwritten, or never taken.
//!
//! A sender announces each notification to its target in a message, and the target sets these
//! against its resets. A correct program resets a notification before anybody posts it again, so two
//! announcements are never open at once, however late they arrive.

use std::cell;
use std::collections::BTreeMap;
use std::sync::Mutex;

use super::finding::{Mistake, report};
use crate::Rank;
use crate::sync::lock;

/// One of this rank's notifications.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Cell {
    pub segment: u8,
    pub id: u32,
}

pub struct Announcement {
    pub sender: Rank,
    pub call: String,
    pub value: u32,
}

enum Balance {
    Open(Announcement),
    /// This many resets have come before their announcements.
    Ahead(u64),
}

/// A cell whose announcements and resets match has no entry.
static BALANCES: Mutex<BTreeMap<Cell, Balance>> = Mutex::new(BTreeMap::new());

thread_local!(static UNWATCHED: cell::Cell<bool> = const { cell::Cell::new(false) });

/// Runs a post of the library's own, whose notification may overwrite another.
pub fn unwatched<T>(post: impl FnOnce() -> T) -> T {
    UNWATCHED.set(true);
    let outcome = post();
    UNWATCHED.set(false);
    outcome
}

pub fn are_unwatched() -> bool {
    UNWATCHED.get()
}

pub fn announced(cell: Cell, new: Announcement) {
    let mut balances = lock(&BALANCES);
    let balance = match balances.remove(&cell) {
        None => Balance::Open(new),
        Some(Balance::Ahead(1)) => return,
        Some(Balance::Ahead(resets)) => Balance::Ahead(resets - 1),
        Some(Balance::Open(old)) => {
            let Cell { segment, id } = cell;
            let text = format!(
                "notification {id} of segment {segment} is overwritten before it was reset: {} of \
                 rank {} sets it to {} while it holds {} from rank {}",
                new.call, new.sender, new.value, old.value, old.sender
            );
            report(Mistake::NotificationOverwritten, (segment.into(), id.into()), text);
            Balance::Open(new)
        }
    };
    balances.insert(cell, balance);
}

/// After a reset that found a value.
pub fn taken(cell: Cell) {
    let mut balances = lock(&BALANCES);
    match balances.remove(&cell) {
        Some(Balance::Open(_)) => {}
        Some(Balance::Ahead(resets)) => _ = balances.insert(cell, Balance::Ahead(resets + 1)),
        None => _ = balances.insert(cell, Balance::Ahead(1)),
    }
}

/// Reports the notifications that a segment still holds when it goes. `when` ends the sentence.
pub fn segment_ends(segment: u8, when: &str, is_set: impl Fn(u32) -> bool) {
    lock(&BALANCES).retain(|cell, balance| {
        if let Balance::Open(Announcement { sender, call, value }) = balance
            && cell.segment == segment
            && is_set(cell.id)
        {
            let text = format!(
                "notification {} of segment {segment} is still set {when}: {call} of rank {sender} \
                 set it to {value}, and nothing reset it",
                cell.id
            );
            report(Mistake::NotificationLeft, (segment.into(), cell.id.into()), text);
        }
        cell.segment != segment
    });
}
