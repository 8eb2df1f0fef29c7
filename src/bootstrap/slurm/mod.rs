//! What Slurm's variables say about the allocation and the job step.

mod allocation;
pub mod step;

pub use allocation::Allocation;
