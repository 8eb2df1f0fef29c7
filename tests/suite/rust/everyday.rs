//! Transfers from slices, strided transfers, peers' elements, and the collectives of uneven sizes.

use std::iter::repeat_n;

use gaspi_rs::{ErrorKind, Job, Notification, Operation, Queue, Result, Segment, Stride};

use super::{BLOCK, neighbours, polled, refused};

const ARRIVED: Notification = Notification { id: 3, value: 4 };

pub fn slices(job: &Job) -> Result<()> {
    const LEN: usize = 50_000;
    let (segment, queue) = (Segment::<u32>::new(&job.world(), LEN + 1, BLOCK)?, Queue::new(job)?);
    let (next, previous) = neighbours(job);
    let of = |rank: u16| (0..LEN as u32).map(|i| i * 8 + u32::from(rank)).collect::<Vec<_>>();

    let mut values = of(job.rank());
    queue.put(&values, segment.at(next, 1), Some(ARRIVED))?;
    values.fill(0);
    assert_eq!(segment.wait_notification(0..8, BLOCK)?, ARRIVED);
    assert!(segment.local().to_vec()[1..] == of(previous));
    job.world().fence(BLOCK)?;
    queue.get(segment.at(next, 1), &mut values)?;
    assert!(values == of(job.rank()));

    refused(queue.put(&values, segment.at(next, 2), None), ErrorKind::RemoteOffset, "index 2");
    refused(queue.get(segment.at(job.size(), 0), &mut values), ErrorKind::Rank, "");
    let unset = Some(Notification { id: 0, value: 0 });
    refused(queue.put(&[], segment.at(next, 0), unset), ErrorKind::NotificationValue, "");

    let own = segment.peer(job.rank())?.expect("a rank shares memory with itself");
    assert_eq!(own.as_ptr(), segment.local().as_ptr());
    let (peer, on_fabric) = (segment.peer(next)?, std::env::var_os("GASPI_RS_TRANSPORT").is_some());
    assert!(peer.is_some() || on_fabric || job.local_size() < job.size());
    match peer {
        Some(peer) => peer.set(0, peer.get(1)?)?,
        None => queue.put(&values[..1], segment.at(next, 0), None)?,
    }
    job.world().fence(BLOCK)?;
    assert_eq!(segment.local().get(0)?, previous.into());
    Ok(())
}

pub fn strides(job: &Job) -> Result<()> {
    let (segment, queue) = (Segment::<u16>::new(&job.world(), 18, BLOCK)?, Queue::new(job)?);
    let ((next, previous), me) = (neighbours(job), job.rank());
    segment.local().write(0, &[me, 1, 2, 3, 4, 5])?;
    let transposed =
        [Stride { count: 3, local: 1, remote: 2 }, Stride { count: 2, local: 3, remote: 1 }];
    queue.write_strided(segment.span(..1), segment.at(next, 6), &transposed, Some(ARRIVED))?;
    segment.wait_notification(0..8, BLOCK)?;
    job.world().fence(BLOCK)?;
    let pairs = Stride { count: 2, local: 3, remote: 4 };
    queue.read_strided(segment.at(next, 6), segment.span(12..14), &[pairs])?;
    queue.wait(BLOCK)?;
    assert_eq!(segment.local().to_vec()[6..], [previous, 3, 1, 4, 2, 5, me, 3, 0, 2, 5, 0]);

    let write = |levels: &[Stride]| {
        queue.write_strided(segment.span(..2), segment.at(next, 0), levels, None)
    };
    refused(write(&[Stride { remote: 17, ..pairs }]), ErrorKind::TransferSize, "strides [34]");
    refused(write(&[Stride { local: usize::MAX / 2 + 1, ..pairs }]), ErrorKind::TransferSize, "");
    refused(write(&[pairs; 9]), ErrorKind::Count, "9 levels");
    job.world().barrier(BLOCK)
}

pub fn collectives(job: &Job) -> Result<()> {
    let (world, me) = (job.world(), job.rank());
    assert_eq!(world.split_by_node(BLOCK)?.ranks().len(), job.local_size().into());
    let group = polled(|timeout| world.split((me % 2).into(), timeout))?;
    let ranks = group.ranks();
    assert!(ranks.iter().copied().eq((me % 2..job.size()).step_by(2)));
    let sum_to = |last| ranks.iter().filter(|it| **it <= last).map(|it| u32::from(*it) + 1).sum();

    let (mut values, root) = ([u32::from(me) + 1], ranks[ranks.len() - 1]);
    group.reduce(&mut values, Operation::Sum, root, BLOCK)?;
    assert_eq!(values, [if me == root { sum_to(root) } else { u32::from(me) + 1 }]);
    let mut values = [u32::from(me) + 1];
    group.scan(&mut values, Operation::Sum, BLOCK)?;
    assert_eq!(values, [sum_to(me)]);

    let counts: Vec<_> = ranks.iter().map(|rank| usize::from(*rank)).collect();
    let each_its_rank_times: Vec<_> =
        ranks.iter().flat_map(|it| repeat_n(*it, (*it).into())).collect();
    let mut all = vec![0; each_its_rank_times.len()];
    group.allgatherv(&vec![me; me.into()], &mut all, &counts, BLOCK)?;
    assert_eq!(all, each_its_rank_times);

    let send: Vec<_> = all.iter().map(|to| 10 * me + to).collect();
    let (mut received, expected) =
        (vec![0; usize::from(me) * ranks.len()], vec![me.into(); ranks.len()]);
    polled(|timeout| group.alltoallv(&send, &counts, &mut received, &expected, timeout))?;
    assert!(
        received
            .iter()
            .copied()
            .eq(ranks.iter().flat_map(|from| repeat_n(10 * from + me, me.into())))
    );

    refused(group.allgatherv(&[0; 9], &mut all, &counts, BLOCK), ErrorKind::Size, "its count");
    refused(
        group.alltoallv(&[0; 99], &counts, &mut received, &expected, BLOCK),
        ErrorKind::Size,
        "99",
    );
    refused(group.alltoallv(&[], &[], &mut received, &expected, BLOCK), ErrorKind::Size, "[]");
    Ok(())
}

/// The other ranks wait for something that never comes.
pub fn abort(job: &Job) -> Result<()> {
    let segment = Segment::<u8>::new(&job.world(), 1, BLOCK)?;
    if job.rank() == 1 {
        print!("last words");
        job.abort(42);
    }
    segment.wait_notification(0..1, BLOCK).map(drop)
}
