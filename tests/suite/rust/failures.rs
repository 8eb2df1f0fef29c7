//! Ranks that die or leave, and jobs that end.

use std::time::Duration;
use std::{mem, thread};

use gaspi_rs::{ErrorKind, Job, Queue, Result, Segment, Timeout, Window};
use rustix::process::{Pid, Signal, getpid, kill_process};

use super::{BLOCK, refused};

/// On five ranks: 2 dies with an exclusive lock, 3 with a shared one, and 4 while it waits for one.
pub fn deaths(job: &Job) -> Result<()> {
    let world = job.world();
    let new = || Window::<u64>::new(&world, 1, BLOCK);
    let (written, read, mut awaited) = (new()?, new()?, new()?);
    let guard = match job.rank() {
        0 => Some(awaited.lock_exclusive(1, BLOCK)?),
        2 => Some(written.lock_exclusive(0, BLOCK)?),
        3 => Some(read.lock_shared(0, BLOCK)?),
        _ => None,
    };
    world.barrier(BLOCK)?;
    match job.rank() {
        0 => {
            // Time for 1 and 4 to fall asleep. The results are the same if they have not.
            thread::sleep(Duration::from_millis(300));
            (2..5).try_for_each(|rank| job.kill(rank, BLOCK))?;
        }
        1 => {}
        4 => panic!("got {:?} while rank 0 holds it", awaited.lock_exclusive(1, BLOCK)),
        _ => loop {
            thread::park();
        },
    }
    drop(guard);
    refused(written.lock_shared(0, BLOCK), ErrorKind::General, "rank 2 died");
    refused(written.lock_exclusive(0, BLOCK), ErrorKind::General, "rank 2 died");
    let error = job.ping(2, BLOCK).unwrap_err();
    assert_eq!((error.dead_rank(), error.departed_rank()), (Some(2), None));
    refused(read.lock_exclusive(0, BLOCK), ErrorKind::General, "rank 3 died");
    read.lock_shared(0, BLOCK)?.unlock()?;
    crate::harness::eventually("all deaths", || {
        (job.dead_ranks().unwrap() == [2, 3, 4]).then_some(())
    });
    awaited.lock_exclusive(1, BLOCK)?.unlock()?;

    refused(awaited.lock_shared(4, BLOCK), ErrorKind::General, "rank 4 is dead");
    refused(job.ping(2, BLOCK), ErrorKind::General, "rank 2 is dead");
    for error in [job.ping(2, BLOCK).unwrap_err(), written.lock_shared(0, BLOCK).unwrap_err()] {
        assert_eq!((error.dead_rank(), error.departed_rank()), (Some(2), None), "{error}");
    }
    refused(awaited.fence(BLOCK), ErrorKind::General, "");
    let survivors = job.group([0, 1], BLOCK)?;
    job.ping(1 - job.rank(), BLOCK)?;
    Window::<u8>::new(&survivors, 1, BLOCK)?.final_fence(BLOCK)
}

/// Rank 1 forgets its guard and leaves the job.
pub fn departure(job: &Job) -> Result<()> {
    let mut window = Window::<u8>::new(&job.world(), 1, BLOCK)?;
    if job.rank() == 1 {
        mem::forget(window.lock_shared(0, BLOCK)?);
    }
    job.world().barrier(BLOCK)?;
    if job.rank() == 0 {
        refused(window.lock_local(BLOCK), ErrorKind::General, "rank 1 died or left");
        for error in [window.lock_local(BLOCK).unwrap_err(), window.fence(BLOCK).unwrap_err()] {
            assert_eq!((error.dead_rank(), error.departed_rank()), (None, Some(1)), "{error}");
        }
    }
    Ok(())
}

/// The ranks from 3 on die at any point of requests that fail, and the others then compete.
pub fn dead_pollers(job: &Job) -> Result<()> {
    let (world, me) = (job.world(), job.rank());
    let window = Window::<u8>::new(&world, 1, BLOCK)?;
    let guard = (me == 0).then(|| window.lock_local(BLOCK)).transpose()?;
    world.barrier(BLOCK)?;
    if me >= 3 {
        loop {
            refused(window.lock_exclusive(0, Timeout::TEST), ErrorKind::Timeout, "");
        }
    }
    if me == 0 {
        thread::sleep(Duration::from_millis(50));
        (3..job.size()).try_for_each(|rank| job.kill(rank, BLOCK))?;
    }
    drop(guard);
    let survivors = job.group(0..3, BLOCK)?;
    (0..100).try_for_each(|_| window.lock_exclusive(0, BLOCK)?.unlock())?;
    survivors.barrier(BLOCK)
}

/// One thread's get waits for a stopped rank, which must not keep another's fence from timing out.
pub fn stopped_target(job: &Job) -> Result<()> {
    let (world, mut pid) = (job.world(), [getpid().as_raw_nonzero().get()]);
    let (mut read, mut fenced) =
        (Window::<u8>::new(&world, 1, BLOCK)?, Window::<u8>::new(&world, 1, BLOCK)?);
    read.fence(BLOCK)?;
    world.broadcast(&mut pid, 1, BLOCK)?;
    if job.rank() == 0 {
        let signal = |signal| kill_process(Pid::from_raw(pid[0]).unwrap(), signal).unwrap();
        let pause = Duration::from_millis(50);
        signal(Signal::STOP);
        thread::sleep(pause);
        thread::scope(|scope| {
            let getter = scope.spawn(|| read.get(1, 0, &mut [0]));
            // Time for it to get stuck. The results are the same if it has not.
            thread::sleep(pause);
            let outcome = fenced.fence(pause);
            signal(Signal::CONT);
            refused(outcome, ErrorKind::Timeout, "");
            getter.join().unwrap()
        })?;
    }
    world.barrier(BLOCK)?;
    fenced.fence(BLOCK)
}

unsafe extern "C" {
    fn pgaspi_segment_alloc(id: u8, size: u64, policy: u64) -> i32;
    fn pgaspi_proc_term(timeout: u64) -> i32;
}

/// A second job, and C code that shares and then ends it.
pub fn lifecycle(first: Job) -> Result<()> {
    refused(Job::init(BLOCK), ErrorKind::AlreadyInitialized, "");
    mem::forget(Segment::<u8>::new(&first.world(), 1, BLOCK)?);
    drop(first);

    let job = super::polled(Job::init)?;
    let (segment, queue) = (Segment::<u64>::new(&job.world(), 1, BLOCK)?, Queue::new(&job)?);
    let window = Window::from_slice(&job.world(), &[5u8], BLOCK)?;
    let mut guard = window.lock_local(BLOCK)?;
    job.world().barrier(BLOCK)?;
    // SAFETY: the id is none of the Rust API's, and a term is allowed at any time.
    assert_eq!(unsafe { (pgaspi_segment_alloc(0, 8, 0), pgaspi_proc_term(u64::MAX)) }, (0, 0));
    guard[0] += 1;
    segment.local().set(0, 9)?;
    assert_eq!((guard[0], segment.local().get(0)?), (6, 9));
    refused(queue.write(segment.span(..), segment.at(0, 0)), ErrorKind::NotInitialized, "");
    refused(Job::init(BLOCK), ErrorKind::AlreadyInitialized, "");
    Ok(())
}
