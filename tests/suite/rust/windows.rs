//! Windows between fences.

use std::mem;

use gaspi_rs::{ErrorKind, Job, Operation, Result, Timeout, Window};

use super::{BLOCK, neighbours, polled, refused};

pub fn fences(job: &Job) -> Result<()> {
    let (world, (next, previous), me) = (job.world(), neighbours(job), job.rank());
    let mut ring = Window::from_vec(&world, vec![me; 3 + usize::from(me)], BLOCK)?;
    let mut sums = Window::<i64>::new(&world, 2, BLOCK)?;
    assert_eq!(ring.len_of(next)?, 3 + usize::from(next));
    sums.fence(BLOCK)?;
    for round in 0..4 {
        polled(|timeout| ring.fence(timeout))?;
        ring.put(next, 1, &[me, round])?;
        ring.put(next, 3, &[])?;
        // More requests than a queue holds.
        (0..if round == 0 { 1100 } else { 300 })
            .try_for_each(|_| sums.accumulate(0, 0, &[1], Operation::Sum))?;
        sums.accumulate(0, 1, &[-i64::from(me)], Operation::Min)?;
        let mut theirs = [0; 3];
        ring.get(next, 0, &mut theirs)?;
        assert_eq!(theirs, [next, me, round]);
        ring.fence(BLOCK)?;
        assert_eq!(ring.local()?.to_vec()[..3], [me, previous, round]);
    }
    sums.final_fence(BLOCK)?;
    ring.final_fence(BLOCK)?;
    assert_eq!(ring.into_vec()[..3], [me, previous, 3]);
    let size = i64::from(job.size());
    assert_eq!(sums.into_vec(), if me == 0 { [2000 * size, 1 - size] } else { [0, 0] });
    Ok(())
}

pub fn atomics(job: &Job) -> Result<()> {
    let (world, size) = (job.world(), u64::from(job.size()));
    let mut window = Window::<u64>::new(&world, 2, BLOCK)?;
    refused(window.fetch_add(0, 0, 1), ErrorKind::General, "no epoch");
    window.fence(BLOCK)?;
    refused(window.compare_swap(0, 2, 0, 1), ErrorKind::RemoteOffset, "index 2");
    let mut totals = [window.fetch_add(0, 0, 1)?, (window.compare_swap(0, 1, 0, 7)? == 0).into()];
    world.allreduce(&mut totals, Operation::Sum, BLOCK)?;
    assert_eq!(totals, [(0..size).sum(), 1], "each ticket is drawn once, and one swap wins");
    window.final_fence(BLOCK)?;

    let guard = window.lock_shared(0, BLOCK)?;
    assert!(guard.fetch_add(0, 10)? >= size);
    assert_eq!(guard.compare_swap(1, 0, 9)?, 7);
    guard.unlock()?;
    window.final_fence(BLOCK)?;
    assert_eq!(window.into_vec(), if job.rank() == 0 { [11 * size, 7] } else { [0, 0] });
    Ok(())
}

pub fn modes(job: &Job) -> Result<()> {
    let (world, me) = (job.world(), job.rank());
    let mut window = Window::<u8>::new(&world, 4, BLOCK)?;
    refused(window.put(0, 0, &[1]), ErrorKind::General, "no epoch");
    refused(window.local(), ErrorKind::General, "no epoch");
    let guard = window.lock_local(BLOCK)?;
    refused(window.lock_shared(me, BLOCK), ErrorKind::General, "already holds");
    refused(window.lock_shared(job.size(), BLOCK), ErrorKind::Rank, "not a member");
    mem::forget(guard);

    if me == 0 && job.size() > 1 {
        refused(window.fence(Timeout::TEST), ErrorKind::Timeout, "");
        refused(window.lock_shared(1, BLOCK), ErrorKind::ActiveCollective, "");
        refused(window.put(1, 0, &[1]), ErrorKind::ActiveCollective, "");
        refused(window.final_fence(BLOCK), ErrorKind::ActiveCollective, "");
    }
    world.barrier(BLOCK)?;
    window.fence(BLOCK)?;
    refused(window.lock_local(BLOCK), ErrorKind::General, "in an epoch");
    refused(window.put(0, 3, &[1, 2]), ErrorKind::RemoteOffset, "2 elements at index 3");
    refused(window.get(0, usize::MAX, &mut [0]), ErrorKind::RemoteOffset, "");

    if job.size() > 1 {
        let outcome = if me == 0 { window.final_fence(BLOCK) } else { window.fence(BLOCK) };
        refused(outcome, ErrorKind::Group, "final_fence");
        refused(window.lock_local(BLOCK), ErrorKind::General, "earlier fence");
        refused(window.put(0, 0, &[1]), ErrorKind::General, "earlier fence");
    }
    Ok(())
}

/// Transfers that are longer than the staging segment.
pub fn large(job: &Job) -> Result<()> {
    const LEN: u64 = 1_200_003;
    let ((next, previous), me) = (neighbours(job), job.rank());
    let values = |rank: u16| (0..LEN).map(move |i| 8 * i + u64::from(rank));
    let mut window = Window::new(&job.world(), LEN as usize, BLOCK)?;
    let mut buffer: Vec<_> = values(me).collect();
    window.fence(BLOCK)?;
    window.put(next, 0, &buffer)?;
    window.accumulate(next, 0, &buffer, Operation::Sum)?;
    window.get(next, 0, &mut buffer)?;
    assert!(buffer.into_iter().eq(values(me).map(|value| 2 * value)));
    window.final_fence(BLOCK)?;
    assert!(window.into_vec().into_iter().eq(values(previous).map(|value| 2 * value)));
    Ok(())
}
