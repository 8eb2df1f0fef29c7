//! `gaspi_rs::testing`, used as in a user's crate: these tests need no launcher and no prefix.

use std::thread;
use std::time::Duration;

use gaspi_rs::testing::{self, Ranks};
use gaspi_rs::{ErrorKind, Job, JobOptions, Notification, Operation, Queue, Segment, Window};

use super::{BLOCK, refused};

#[test]
fn one_test_runs_jobs_of_several_sizes() {
    for ranks in 1..=3 {
        testing::run(ranks, |job| {
            let mut count = [1u32];
            job.world().allreduce(&mut count, Operation::Sum, BLOCK)?;
            assert_eq!(count, [u32::from(ranks)]);
            Ok(())
        });
    }
}

#[test]
#[should_panic(expected = "rank 1 is unhappy")]
fn a_panic_on_one_rank_fails_the_test_with_its_message() {
    testing::run(3, |job| {
        assert!(job.rank() != 1, "rank 1 is unhappy");
        loop {
            thread::park();
        }
    });
}

#[test]
#[should_panic(expected = "Error: invalid rank")]
fn an_error_fails_the_test() {
    testing::run(1, |job| job.ping(7, BLOCK));
}

#[test]
#[should_panic(expected = "still running after 300ms")]
fn a_hang_ends_by_the_timeout() {
    Ranks::new(2).timeout(Duration::from_millis(300)).run(|job| {
        Segment::<u8>::new(&job.world(), 1, BLOCK)?.wait_notification(0..1, BLOCK).map(drop)
    });
}

#[test]
fn options_set_the_limits() {
    refused(Job::init_with(&JobOptions::new().queue_size(0), BLOCK), ErrorKind::Config, "is 0");
    refused(Job::init_with(&JobOptions::new().c_queues(15), BLOCK), ErrorKind::Config, "c_queues");
    Ranks::new(2).options(JobOptions::new().queue_size(2).notifications(1)).run(|job| {
        let (segment, queue) = (Segment::<u8>::new(&job.world(), 1, BLOCK)?, Queue::new(job)?);
        let notify = |id| queue.notify(&segment, job.rank(), Notification { id, value: 1 });
        refused(notify(1), ErrorKind::NotificationId, "");
        refused((0..3).try_for_each(|_| notify(0)), ErrorKind::QueueFull, "");
        refused(Window::<u8>::new(&job.world(), 1, BLOCK), ErrorKind::Config, "each of 2 ranks");
        job.world().barrier(BLOCK)
    });
}

/// With plain or volatile accesses this is a data race, which ThreadSanitizer reports.
#[test]
fn threads_may_race_on_a_local_element() {
    testing::run(1, |job| {
        let segment = Segment::<u64>::new(&job.world(), 1, BLOCK)?;
        let local = segment.local();
        thread::scope(|scope| {
            for value in [0, u64::MAX] {
                scope.spawn(move || {
                    for _ in 0..20_000 {
                        local.set(0, value).unwrap();
                        assert!(matches!(local.get(0), Ok(0 | u64::MAX)));
                    }
                });
            }
        });
        Ok(())
    });
}
