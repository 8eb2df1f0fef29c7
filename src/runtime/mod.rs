//! The core: one rank of a running job.
