//! A distributed histogram on windows: how many Collatz steps the numbers up to a limit take.
//!
//! Ranks draw batches of numbers from a counter under a lock, and accumulate their counts into
//! bins that are spread over all ranks. Rank 0 checks the result against a serial count.
//!
//! ```sh
//! cargo build --release --example histogram
//! gaspi_run -n 4 target/release/examples/histogram 1000000
//! ```

use std::error::Error;
use std::ops::Range;
use std::time::Duration;

use gaspi_rs::{Job, Operation, Timeout, Window};

const BINS: usize = 600;
const BATCH: u64 = 1000;

fn count_steps(numbers: Range<u64>, bins: &mut [u64]) {
    for mut number in numbers {
        let mut steps = 0;
        while number != 1 {
            number = if number.is_multiple_of(2) { number / 2 } else { 3 * number + 1 };
            steps += 1;
        }
        bins[steps.min(BINS - 1)] += 1;
    }
}

/// The next numbers that no rank has taken.
fn draw_batch(counter: &Window<u64>, limit: u64) -> gaspi_rs::Result<Range<u64>> {
    let guard = counter.lock_exclusive(0, Timeout::BLOCK)?;
    let mut first = [0];
    guard.get(0, &mut first)?;
    let end = (first[0] + BATCH).min(limit + 1);
    guard.put(0, &[end])?;
    guard.unlock()?;
    Ok(first[0]..end)
}

fn main() -> Result<(), Box<dyn Error>> {
    let limit = std::env::args().nth(1).map_or(Ok(100_000), |text| text.parse::<u32>());
    let limit = u64::from(limit.map_err(|error| format!("usage: histogram [LIMIT]: {error}"))?);

    let job = Job::init(Duration::from_secs(60))?;
    let world = job.world();
    let share = BINS.div_ceil(job.size().into());
    let first_number = if job.rank() == 0 { vec![1] } else { Vec::new() };
    let counter = Window::from_vec(&world, first_number, Timeout::BLOCK)?;
    let mut histogram = Window::<u64>::new(&world, share, Timeout::BLOCK)?;

    // Between fences any rank may access any part.
    histogram.fence(Timeout::BLOCK)?;
    loop {
        let batch = draw_batch(&counter, limit)?;
        if batch.is_empty() {
            break;
        }
        let mut bins = [0; BINS];
        count_steps(batch, &mut bins);
        for (owner, counts) in (0..).zip(bins.chunks(share)) {
            histogram.accumulate(owner, 0, counts, Operation::Sum)?;
        }
    }
    histogram.final_fence(Timeout::BLOCK)?;

    // Under its lock, this rank's part is a plain slice.
    let mut bins = vec![0; share * usize::from(job.size())];
    world.allgather(&histogram.lock_local(Timeout::BLOCK)?, &mut bins, Timeout::BLOCK)?;

    if job.rank() == 0 {
        let mut serial = [0; BINS];
        count_steps(1..limit + 1, &mut serial);
        if bins[..BINS] != serial {
            return Err("the histogram differs from the serial count".into());
        }
        let most = bins.iter().rposition(|count| *count > 0).unwrap_or(0);
        println!("numbers up to {limit} take at most {most} steps, on {} ranks", job.size());
        println!("every bin matches the serial count");
    }
    Ok(())
}
