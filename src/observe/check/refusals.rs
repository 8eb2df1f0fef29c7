//! Posts that found their queue full, and that the program has not repeated.

use std::sync::Mutex;

use rustix::thread::{Pid, gettid};

use super::finding::{Mistake, current_call, report};
use crate::Rank;
use crate::sync::lock;

/// A program that ignores every refusal must not use up the memory.
const REFUSALS_MAX: usize = 1024;

/// What makes a post the repetition of another. It may be on another queue, and from another copy
/// of the data.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Target {
    pub is_read: bool,
    pub rank: Rank,
    /// The segment and offset of the first element.
    pub place: Option<(u8, u64)>,
    pub notification: Option<u32>,
}

struct Refusal {
    target: Target,
    call: &'static str,
    queue: u8,
    /// The thread that was refused, until it waits on a queue or posts something.
    unaware: Option<Pid>,
}

static REFUSALS: Mutex<Vec<Refusal>> = Mutex::new(Vec::new());

/// Gives true if the queue has no other refusal that the program has yet to react to.
pub fn refused(target: Target, queue: u8) -> bool {
    let mut refusals = lock(&REFUSALS);
    let is_first = !refusals.iter().any(|it| it.queue == queue && it.unaware.is_some());
    refusals.retain(|refusal| refusal.target != target);
    let has_room = refusals.len() < REFUSALS_MAX;
    if has_room {
        refusals.push(Refusal { target, call: current_call(), queue, unaware: Some(gettid()) });
    }
    is_first && has_room
}

pub fn accepted(target: Target) {
    lock(&REFUSALS).retain(|refusal| refusal.target != target);
    thread_reacts();
}

/// The calling thread does something that may be its answer to a full queue.
pub fn thread_reacts() {
    for refusal in lock(&REFUSALS).iter_mut() {
        refusal.unaware.take_if(|thread| *thread == gettid());
    }
}

/// Before a wait with no timeout for a notification, which may be the answer to the lost post.
pub fn thread_blocks() {
    let when = || format!("before it blocks in {}", current_call());
    report_some(|refusal| refusal.unaware == Some(gettid()), when);
}

pub fn report_all() {
    report_some(|_| true, || "before its end".into());
}

fn report_some(chosen: impl Fn(&Refusal) -> bool, when: impl Fn() -> String) {
    for refusal in lock(&REFUSALS).extract_if(.., |refusal| chosen(refusal)) {
        let Refusal { target: Target { is_read, rank, place, notification }, call, queue, .. } =
            refusal;
        let way = if is_read { "from" } else { "to" };
        let place = place.map(|(segment, offset)| format!("offset {offset} of segment {segment}"));
        let what = place.into_iter().chain(notification.map(|id| format!("notification {id}")));
        let text = format!(
            "{call} {way} rank {rank} ({}) gave GASPI_QUEUE_FULL on queue {queue}, and the program \
             has not repeated it {}",
            what.collect::<Vec<_>>().join(", "),
            when()
        );
        report(Mistake::RefusalIgnored, (queue.into(), rank.into()), text);
    }
}
