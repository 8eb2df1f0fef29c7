//! The team behind `GASPI_Threads.h`: ids for its threads, and a barrier among them.

use std::cell::Cell;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};

use super::enums::gaspi_return_t::{self, GASPI_SUCCESS};
use crate::error::{ensure, error};
use crate::sync::lock;
use crate::{Result, runtime};

const SIZE_MAX: usize = 1024;
/// How often a thread looks for the end of a meeting before it sleeps.
const SPINS: u32 = 500;

struct Roster {
    team: Option<Arc<Team>>,
    /// How many teams have been formed. An id holds only for the team that it was given in.
    epoch: u64,
    next_id: i32,
}

static ROSTER: Mutex<Roster> = Mutex::new(Roster { team: None, epoch: 0, next_id: 0 });

thread_local! {
    /// This thread's epoch and id.
    static MEMBERSHIP: Cell<Option<(u64, i32)>> = const { Cell::new(None) };
}

pub struct Team {
    epoch: u64,
    size: usize,
    meeting: Mutex<Meeting>,
    changed: Condvar,
    /// How many meetings have ended. It changes under `meeting`, and that lock orders all else.
    ended: AtomicU64,
}

struct Meeting {
    arrived: usize,
    /// Whether thread 0 is waiting to run the action.
    has_leader: bool,
    /// The result of the last meeting, which stays until all have come to the next.
    result: gaspi_return_t,
}

/// Forms the team and gives its size.
pub fn form(size: usize) -> Result<usize> {
    let mut roster = lock(&ROSTER);
    ensure!(size > 0, General, "a team of 0 threads was asked for");
    ensure!(
        roster.team.is_none(),
        General,
        "there is a team already; call gaspi_threads_term first"
    );
    let (epoch, size) = (roster.epoch + 1, size.min(SIZE_MAX));
    let meeting = Mutex::new(Meeting { arrived: 0, has_leader: false, result: GASPI_SUCCESS });
    let team = Team { epoch, size, meeting, changed: Condvar::new(), ended: AtomicU64::new(0) };
    *roster = Roster { team: Some(Arc::new(team)), epoch, next_id: 0 };
    Ok(size)
}

pub fn dissolve() {
    lock(&ROSTER).team = None;
}

pub fn current() -> Result<Arc<Team>> {
    let team = lock(&ROSTER).team.clone();
    team.ok_or_else(|| error!(General, "there is no team; call gaspi_threads_init_user first"))
}

/// Gives the calling thread the next id.
pub fn register() -> i32 {
    let mut roster = lock(&ROSTER);
    let id = roster.next_id;
    roster.next_id = id.saturating_add(1);
    MEMBERSHIP.set(Some((roster.epoch, id)));
    id
}

impl Team {
    pub fn size(&self) -> usize {
        self.size
    }

    pub fn own_id(&self) -> Option<i32> {
        MEMBERSHIP.get().and_then(|(epoch, id)| (epoch == self.epoch).then_some(id))
    }

    /// Waits for the whole team. One thread then runs its `action`, and all get the result: thread
    /// 0 or, if that is not among them, the last to arrive.
    pub fn meet(&self, action: Option<&dyn Fn() -> gaspi_return_t>) -> gaspi_return_t {
        let mut meeting = self.wait_while(lock(&self.meeting), |it| it.arrived == self.size);
        let ended = self.ended.load(Relaxed);
        meeting.arrived += 1;
        let complete = meeting.arrived == self.size;
        let leads = action.is_some() && self.own_id() == Some(0);
        if leads || (complete && !meeting.has_leader) {
            meeting.has_leader = true;
            let mut meeting = self.wait_while(meeting, |it| it.arrived < self.size);
            let result = action.map_or(GASPI_SUCCESS, |action| action());
            *meeting = Meeting { arrived: 0, has_leader: false, result };
            self.ended.store(ended + 1, Relaxed);
            drop(meeting);
            self.changed.notify_all();
            return result;
        }
        drop(meeting);
        if complete {
            self.changed.notify_all();
        }
        let goes_on = || self.ended.load(Relaxed) == ended;
        (0..SPINS).take_while(|_| goes_on()).for_each(|_| runtime::idle());
        self.wait_while(lock(&self.meeting), |_| goes_on()).result
    }

    fn wait_while<'a>(
        &self,
        meeting: MutexGuard<'a, Meeting>,
        condition: impl FnMut(&mut Meeting) -> bool,
    ) -> MutexGuard<'a, Meeting> {
        self.changed.wait_while(meeting, condition).unwrap_or_else(PoisonError::into_inner)
    }
}
