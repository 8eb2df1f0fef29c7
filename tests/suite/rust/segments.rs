//! Segments, queues, atomics and messages.

use std::mem;

use gaspi_rs::{
    ErrorKind, Job, Notification, Operation, Queue, Result, Segment, Selector, Timeout,
};

use super::{BLOCK, neighbours, refused};

pub fn transfers(job: &Job) -> Result<()> {
    const LEN: usize = 9000;
    let (world, queue, (next, previous)) = (job.world(), Queue::new(job)?, neighbours(job));
    let values = |rank: u16| (0..LEN as u16).map(|i| [rank, i, !i]).collect::<Vec<_>>();
    let source = Segment::new(&world, LEN, BLOCK)?;
    let target = Segment::new(&world, LEN + usize::from(job.rank()), BLOCK)?;
    assert_eq!(target.len_of(next)?, LEN + usize::from(next));
    source.local().write(0, &values(job.rank()))?;

    let arrived = Notification { id: 65535, value: u32::from(job.rank()) + 1 };
    queue.write(source.span(1..), target.at(next, usize::from(next) + 1))?;
    queue.write_notify(source.span(..=0), target.at(next, next.into()), arrived)?;
    let seen = target.wait_notification(0..65536, BLOCK)?;
    assert_eq!(seen, Notification { id: 65535, value: u32::from(previous) + 1 });
    assert_eq!(target.take_notification(65535)?, None);
    assert!(target.local().to_vec()[job.rank().into()..] == values(previous));
    world.fence(BLOCK)?;

    queue.read(source.at(next, 0), target.span(..LEN - 1))?;
    queue.wait(BLOCK)?;
    queue.read_notify(source.at(next, LEN - 1), target.span(LEN - 1..LEN), 3)?;
    assert_eq!(target.wait_notification(3..4, BLOCK)?.value, 1);
    assert!(target.local().to_vec()[..LEN] == values(next));
    queue.notify(&source, next, Notification { id: 1, value: 9 })?;
    assert_eq!(source.wait_notification(0..2, BLOCK)?, Notification { id: 1, value: 9 });
    world.fence(BLOCK)
}

pub fn atomics_and_accumulates(job: &Job) -> Result<()> {
    let (world, queue, size) = (job.world(), Queue::new(job)?, u64::from(job.size()));
    let words = Segment::<u64>::new(&world, 2, BLOCK)?;
    let sums = Segment::<f32>::new(&world, 4, BLOCK)?;
    sums.local().write(0, &[1.5, f32::from(job.rank())])?;
    for _ in 0..20 {
        words.fetch_add(0, 0, 3)?;
        queue.accumulate_scaled(sums.span(0..1), sums.at(0, 2), Operation::Sum, 2.0)?;
        queue.accumulate(sums.span(1..2), sums.at(0, 3), Operation::Max)?;
    }
    let mut winners = [u32::from(words.compare_swap(0, 1, 0, 7)? == 0)];
    world.allreduce(&mut winners, Operation::Sum, BLOCK)?;
    assert_eq!(winners, [1]);
    world.fence(BLOCK)?;
    if job.rank() == 0 {
        assert_eq!(words.local().to_vec(), [60 * size, 7]);
        assert_eq!(sums.local().to_vec()[2..], [60.0 * size as f32, size as f32 - 1.0]);
    }
    Ok(())
}

pub fn messages(job: &Job) -> Result<()> {
    const LEN: usize = 20_000;
    let (next, previous) = neighbours(job);
    let outbox = Segment::<u32>::new(&job.world(), LEN, BLOCK)?;
    let inbox = Segment::<u32>::new(&job.world(), LEN, BLOCK)?;
    outbox.local().write(0, &vec![u32::from(job.rank()) + 1; LEN])?;
    std::thread::scope(|scope| {
        let sender = scope.spawn(|| {
            job.send(outbox.span(..1), next, 0x15, BLOCK)?;
            job.send(outbox.span(..), next, 0x27, BLOCK)?;
            job.passive_send(outbox.span(..2), next, BLOCK)
        });
        let large = Selector::ANY.source(previous).tag_ignoring(0x20, 0xf);
        assert_eq!(job.probe(large, BLOCK)?.bytes, 4 * LEN);
        refused(job.receive(inbox.span(1..), large, BLOCK), ErrorKind::TransferSize, "");
        assert_eq!(job.receive(inbox.span(..), large, BLOCK)?.tag, 0x27);
        assert!(inbox.local().to_vec() == vec![u32::from(previous) + 1; LEN]);
        refused(job.probe(Selector::ANY.tag(1), Timeout::TEST), ErrorKind::Timeout, "");
        let small = job.receive(inbox.span(..), Selector::ANY, BLOCK)?;
        assert_eq!((small.source, small.tag, small.bytes), (previous, 0x15, 4));

        inbox.local().set(1, 0)?;
        assert_eq!(job.passive_receive(inbox.span(..), BLOCK)?, previous);
        assert_eq!(inbox.local().get(1)?, u32::from(previous) + 1);
        sender.join().unwrap()
    })
}

pub fn refusals(job: &Job) -> Result<()> {
    use ErrorKind::*;
    let (queue, me) = (gaspi_rs::Queue::new(job)?, job.rank());
    let segment = gaspi_rs::Segment::<u64>::new(&job.world(), 4, BLOCK)?;
    let (all, start) = (segment.span(..), segment.at(me, 0));
    let backwards = std::ops::Range { start: 3, end: 1 };
    refused(queue.write(segment.span(2..5), start), LocalOffset, "3 elements at index 2");
    refused(queue.write(segment.span(..=usize::MAX), start), LocalOffset, "");
    refused(queue.write(segment.span(backwards), start), LocalOffset, "3..1");
    refused(queue.write(all, segment.at(me, 1)), RemoteOffset, "4 elements at index 1");
    refused(queue.read(segment.at(me, 1 << 61), all), RemoteOffset, "");
    refused(queue.write(all, segment.at(job.size(), 0)), Rank, "not a member");
    refused(segment.fetch_add(me, 1 << 61, 1), RemoteOffset, "");
    refused(segment.local().get(4), LocalOffset, "");
    refused(segment.local().write(usize::MAX, &[1, 2]), LocalOffset, "");
    refused(queue.notify(&segment, me, Notification { id: 0, value: 0 }), NotificationValue, "");
    refused(segment.take_notification(65536), NotificationId, "");
    refused(segment.wait_notification(5..5, BLOCK), NotificationId, "empty");
    refused(segment.wait_notification(0..9, std::time::Duration::from_millis(1)), Timeout, "");

    (0..1024).try_for_each(|_| queue.write(all, start))?;
    refused(queue.write(all, start), QueueFull, "");
    queue.wait(BLOCK)?;
    queue.write(all, start)?;
    let others: Vec<_> = std::iter::from_fn(|| gaspi_rs::Queue::new(job).ok()).collect();
    assert_eq!(others.len(), 12);
    Ok(())
}

/// A handle never reaches memory that has taken over its id.
pub fn dropped_and_forgotten(job: &Job) -> Result<()> {
    let (world, queue) = (job.world(), Queue::new(job)?);
    let old = Segment::<u64>::new(&world, 10_000, BLOCK)?;
    old.local().write(0, &[7; 10_000])?;
    if job.rank() == 0 {
        drop(old);
        let new = Segment::<u64>::new(&job.group([0], BLOCK)?, 10_000, BLOCK)?;
        if job.size() > 1 {
            refused(new.fetch_add(1, 0, 1), ErrorKind::Rank, "not a member");
        }
        world.barrier(BLOCK)?;
        world.fence(BLOCK)?;
        assert!(new.local().to_vec() == [0; 10_000]);
    } else {
        world.barrier(BLOCK)?;
        queue.write(old.span(..), old.at(0, 0))?;
        world.fence(BLOCK)?;
        queue.write(old.span(..), old.at(1, 0))?;
        mem::forget(old);
    }
    let empty = Segment::<u8>::new(&world, 0, BLOCK)?;
    assert!(empty.local().is_empty());
    queue.write(empty.span(..), empty.at(neighbours(job).0, 0))?;
    world.fence(BLOCK)
}

pub fn dropped_queue(job: &Job) -> Result<()> {
    const LEN: usize = 1 << 20;
    let (world, (next, previous)) = (job.world(), neighbours(job));
    let segment = Segment::<u64>::new(&world, 2 * LEN, BLOCK)?;
    segment.local().write(0, &vec![u64::from(job.rank()) + 1; LEN])?;
    Queue::new(job)?.write(segment.span(..LEN), segment.at(next, LEN))?;
    world.fence(BLOCK)?;
    assert_eq!(segment.local().get(2 * LEN - 1)?, u64::from(previous) + 1);
    Ok(())
}
