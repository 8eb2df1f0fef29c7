//! The locks of windows.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::thread;
use std::time::Duration;

use gaspi_rs::{ErrorKind, Job, Operation, Result, Timeout, Window};
use rustix::time::{ClockId, clock_gettime};

use super::{BLOCK, polled, refused};

/// Writers raise all elements in two steps. Nobody may see them differ, and no step may be lost.
pub fn exclusion(job: &Job) -> Result<()> {
    const ROUNDS: u64 = 24;
    let (mut window, me) = (Window::<u64>::new(&job.world(), 64, BLOCK)?, job.rank());
    let mut values = [0; 64];
    for round in 0..ROUNDS {
        if me == 0 && round % 2 == 0 {
            for value in window.lock_local(BLOCK)?.iter_mut() {
                *value += 1;
                if round == 0 {
                    thread::yield_now();
                }
            }
        } else {
            // Requests that give up and come again mix with those that wait.
            let patience = if round % 4 == 1 { Duration::from_millis(2).into() } else { BLOCK };
            let guard = polled(|_| window.lock_exclusive(0, patience))?;
            guard.get(0, &mut values)?;
            let raised = values.map(|value| value + 1);
            guard.put(0, &raised[..32])?;
            guard.flush(BLOCK)?;
            thread::yield_now();
            guard.put(32, &raised[32..])?;
            guard.unlock()?;
        }
        window.lock_shared(0, BLOCK)?.get(0, &mut values)?;
        assert_eq!(values, [values[0]; 64]);
    }
    window.final_fence(BLOCK)?;
    assert_eq!(window.into_vec(), [if me == 0 { ROUNDS * u64::from(job.size()) } else { 0 }; 64]);
    Ok(())
}

pub fn timeouts(job: &Job) -> Result<()> {
    let (world, last) = (job.world(), job.size() - 1);
    let mut window = Window::<u32>::new(&world, 1, BLOCK)?;

    // All hold the shared lock at once.
    let guard = window.lock_shared(last, BLOCK)?;
    guard.accumulate(0, &[1], Operation::Sum)?;
    world.barrier(BLOCK)?;
    let kept = (job.rank() == 0).then_some(guard);
    if kept.is_none() {
        refused(window.lock_exclusive(last, Duration::from_millis(5)), ErrorKind::Timeout, "");
    }
    world.barrier(BLOCK)?;
    drop(kept);

    let kept = (job.rank() == 0).then(|| window.lock_exclusive(last, Timeout::TEST)).transpose()?;
    world.barrier(BLOCK)?;
    if kept.is_none() {
        refused(window.lock_shared(last, Timeout::TEST), ErrorKind::Timeout, "");
    }
    world.barrier(BLOCK)?;
    drop(kept);
    window.final_fence(BLOCK)?;
    assert_eq!(window.into_vec(), [if job.rank() == last { job.size().into() } else { 0 }]);
    Ok(())
}

/// The readers overlap until the writer has had its turn, so a starved writer hangs the job.
pub fn writer_among_readers(job: &Job) -> Result<()> {
    let (world, mut flag) = (job.world(), [0u8]);
    let mut window = Window::new(&world, 1, BLOCK)?;
    if job.rank() == job.size() - 1 {
        world.barrier(BLOCK)?;
        window.lock_exclusive(0, BLOCK)?.put(0, &[1])?;
    } else {
        let first = window.lock_shared(0, BLOCK)?;
        world.barrier(BLOCK)?;
        thread::sleep(Duration::from_millis(3 * u64::from(job.rank())));
        drop(first);
        while flag == [0] {
            let guard = window.lock_shared(0, BLOCK)?;
            guard.get(0, &mut flag)?;
            thread::sleep(Duration::from_millis(20));
        }
    }
    window.final_fence(BLOCK)
}

pub fn poison(job: &Job) -> Result<()> {
    let mut window = Window::<u8>::new(&job.world(), 1, BLOCK)?;
    if job.rank() == job.size() - 1 {
        let guard = window.lock_exclusive(0, BLOCK)?;
        job.world().barrier(BLOCK)?;
        let fail = move || {
            let _held = guard;
            resume_unwind(Box::new(()))
        };
        catch_unwind::<_, ()>(AssertUnwindSafe(fail)).unwrap_err();
    } else {
        job.world().barrier(BLOCK)?;
    }
    refused(window.lock_shared(0, BLOCK), ErrorKind::General, "panicked");
    window.final_fence(BLOCK)
}

pub fn waiting_sleeps(job: &Job) -> Result<()> {
    const HELD: Duration = Duration::from_millis(1500);
    let processor_time = || Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).unwrap();
    let mut window = Window::<u8>::new(&job.world(), 1, BLOCK)?;
    let guard = (job.rank() == 0).then(|| window.lock_local(BLOCK)).transpose()?;
    job.world().barrier(BLOCK)?;
    if guard.is_some() {
        thread::sleep(HELD);
    }
    drop(guard);
    let before = processor_time();
    window.lock_exclusive(0, BLOCK)?.unlock()?;
    let used = processor_time() - before;
    assert!(used < HELD / 10, "the wait took {used:?} of processor time");
    window.final_fence(BLOCK)
}

/// Each of two ranks holds its own part and asks for the other's.
pub fn deadlock(job: &Job) -> Result<()> {
    let window = Window::<u8>::new(&job.world(), 1, BLOCK)?;
    let _own = window.lock_local(BLOCK)?;
    job.world().barrier(BLOCK)?;
    println!("locked");
    window.lock_shared(1 - job.rank(), BLOCK).map(drop)
}
