//! Collectives, and the making of groups, segments and windows.

use std::env;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use gaspi_rs::{ErrorKind, Group, Job, Operation, Result, Segment, Timeout, Window};

use super::{BLOCK, polled, refused};

pub fn collectives(job: &Job) -> Result<()> {
    let alike = (0..job.size()).rev().filter(|rank| rank % 2 == job.rank() % 2);
    for group in [job.world(), job.group(alike, BLOCK)?] {
        [0, 3, 9001].into_iter().try_for_each(|len| against_serial(job, &group, len))?;
    }
    let (world, room) = (job.world(), &mut vec![0u8; usize::from(job.size()) + 1]);
    refused(world.allgather(&[1], room, BLOCK), ErrorKind::Size, "blocks");
    refused(world.alltoall(&[], room, BLOCK), ErrorKind::Size, "multiple");
    refused(world.broadcast(room, job.size(), BLOCK), ErrorKind::Rank, "");
    refused(world.allreduce_with(&mut [0u8; 65537], u8::max, BLOCK), ErrorKind::Size, "");
    refused(job.group([job.rank(), job.size()], BLOCK), ErrorKind::Rank, "");
    refused(job.group([], BLOCK), ErrorKind::Group, "not a member");
    Ok(())
}

fn against_serial(job: &Job, group: &Group, len: i32) -> Result<()> {
    let (ranks, me) = (group.ranks(), job.rank());
    let block =
        |from: u16, to: u16| (0..len).map(move |i| i - 77 * i32::from(from) + i32::from(to));
    let own: Vec<_> = block(me, 0).collect();
    let last = ranks[ranks.len() - 1];

    let mut values = own.clone();
    polled(|timeout| group.broadcast(&mut values, last, timeout))?;
    assert!(values.iter().copied().eq(block(last, 0)));

    let mut all = vec![0; own.len() * ranks.len()];
    group.allgather(&own, &mut all, BLOCK)?;
    assert!(all.iter().copied().eq(ranks.iter().flat_map(|from| block(*from, 0))));

    let send: Vec<_> = ranks.iter().flat_map(|to| block(me, *to)).collect();
    group.alltoall(&send, &mut all, BLOCK)?;
    assert!(all.iter().copied().eq(ranks.iter().flat_map(|from| block(*from, me))));

    let mut values = own.clone();
    group.allreduce(&mut values, Operation::Min, BLOCK)?;
    assert!(values.iter().copied().eq(block(last, 0)));

    let mut values = own;
    group.allreduce_with(&mut values, |a, b| a ^ b, BLOCK)?;
    let serial = |i| ranks.iter().fold(0, |sum, rank| sum ^ (i - 77 * i32::from(*rank)));
    assert!(values.iter().copied().eq((0..len).map(serial)));
    Ok(())
}

/// Rank 0 times out for certain, since the others join in only afterwards.
pub fn timeouts(job: &Job) -> Result<()> {
    let (world, short) = (job.world(), Duration::from_millis(5));
    if job.rank() == 0 && job.size() > 1 {
        refused(Window::<u8>::new(&world, 1, short), ErrorKind::Timeout, "");
        // The buffer of this call is gone by the next.
        refused(
            world.allreduce(&mut *Box::new([1u64]), Operation::Sum, short),
            ErrorKind::Timeout,
            "",
        );
        refused(world.broadcast(&mut [0u8], 0, short), ErrorKind::ActiveCollective, "allreduce");
    }
    world.barrier(BLOCK)?;
    let mut count = [1u64];
    world.allreduce(&mut count, Operation::Sum, BLOCK)?;
    assert_eq!(count, [job.size().into()]);
    polled(|timeout| Window::<u8>::new(&world, 1, timeout))?.final_fence(BLOCK)
}

/// The others have begun a making and turned to other work, so rank 0 cannot get through it.
pub fn unfinished_creation(job: &Job) -> Result<()> {
    let (world, short) = (job.world(), Duration::from_millis(20));
    let new = |timeout| Window::from_slice(&world, &[job.rank()], timeout);
    if job.size() == 1 {
        return Ok(());
    }
    if job.rank() != 0 {
        refused(new(Timeout::TEST), ErrorKind::Timeout, "");
    }
    world.barrier(BLOCK)?;
    if job.rank() == 0 {
        refused(new(short.into()), ErrorKind::Timeout, "");
        if job.local_size() == job.size() && env::var_os("GASPI_RS_TRANSPORT").is_none() {
            // In shared memory the commit is through for certain.
            let other = Segment::<u16>::new(&world, 1, BLOCK);
            refused(other, ErrorKind::ActiveCollective, "a window of 2-byte elements");
        }
    }
    world.barrier(BLOCK)?;
    let (mut window, mut value) = (polled(new)?, [0]);
    window.lock_shared(job.size() - 1, BLOCK)?.get(0, &mut value)?;
    assert_eq!(value, [job.size() - 1]);
    window.final_fence(BLOCK)
}

pub fn panicking_reduction(job: &Job) -> Result<()> {
    if job.size() == 1 {
        return Ok(());
    }
    let (group, mut called) = (job.group(0..job.size(), BLOCK)?, false);
    let combine = |_, _| {
        called = true;
        std::panic::resume_unwind(Box::new(42))
    };
    // Between nodes only some members combine. The others time out, or learn of the failure.
    let reduce = || group.allreduce_with(&mut [1u8], combine, Duration::from_millis(300));
    match catch_unwind(AssertUnwindSafe(reduce)) {
        Ok(outcome) => assert!(outcome.is_err() && !called),
        Err(payload) => assert_eq!(payload.downcast_ref(), Some(&42)),
    }
    job.world().barrier(BLOCK)
}

pub fn disagreements(job: &Job) -> Result<()> {
    let (world, first) = (job.world(), job.rank() == 0);
    let (len, text) = if first { (usize::MAX / 2, "") } else { (1, "rank 0 could not allocate") };
    refused(Segment::<u64>::new(&world, len, BLOCK), ErrorKind::Memory, text);
    if job.size() == 1 {
        return Ok(());
    }
    if first {
        refused(Segment::<u64>::new(&world, 1, BLOCK), ErrorKind::Group, "something else");
        refused(Window::<u32>::new(&world, 1, BLOCK), ErrorKind::Group, "4-byte");
    } else {
        refused(Window::<u64>::new(&world, 1, BLOCK), ErrorKind::Group, "something else");
        refused(Window::<u64>::new(&world, 1, BLOCK), ErrorKind::Group, "8-byte");
    }
    Ok(())
}

/// Threads that make segments on different groups compete for the same ids.
pub fn creation_in_threads(job: &Job) -> Result<()> {
    let churn = |group: Group| {
        for round in 0..5 {
            let segment = Segment::<u64>::new(&group, 1, BLOCK)?;
            segment.fetch_add(group.ranks()[0], 0, round)?;
            group.barrier(BLOCK)?;
            let total = segment.fetch_add(group.ranks()[0], 0, 0)?;
            assert_eq!(total, round * group.ranks().len() as u64);
            group.barrier(BLOCK)?;
        }
        Ok(())
    };
    let alone = job.group([job.rank()], BLOCK)?;
    std::thread::scope(|scope| {
        let thread = scope.spawn(|| churn(alone));
        churn(job.world()).and(thread.join().unwrap())
    })
}
