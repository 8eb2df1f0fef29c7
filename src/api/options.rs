//! The limits that a Rust program may choose when it joins its job.

use crate::Result;
use crate::config::{Config, QUEUE_MAX};
use crate::error::ensure;

/// Windows take two queues of their own.
const C_QUEUES_MAX: u32 = QUEUE_MAX as u32 - 2;

/// Limits for [`Job::init_with`](crate::Job::init_with), which refuses values that are out of range.
///
/// ```
/// use gaspi_rs::{Job, JobOptions, Timeout};
///
/// let job = Job::init_with(&JobOptions::new().queue_size(4096), Timeout::BLOCK)?;
/// # Ok::<(), gaspi_rs::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct JobOptions(Config);

impl JobOptions {
    /// The limits that [`Job::init`](crate::Job::init) uses.
    pub const fn new() -> Self {
        // Each window has a group of its own, so there are as many groups as segment ids.
        Self(Config {
            queue_num: 1,
            group_max: 255,
            allreduce_buf_size: 64 << 10,
            ..Config::DEFAULT
        })
    }

    /// The requests that a queue takes between two waits: 1 to 4,096. The default is 1,024.
    pub const fn queue_size(self, requests: u32) -> Self {
        Self(Config { queue_size_max: requests, ..self.0 })
    }

    /// The notifications of each segment. The default is 65,536. Windows need one for each rank.
    pub const fn notifications(self, count: u32) -> Self {
        Self(Config { notification_num: count, ..self.0 })
    }

    /// The most bytes that [`Group::allreduce_with`](crate::Group::allreduce_with) takes. The
    /// default is 64 KiB.
    pub const fn reduction_bytes(self, bytes: u64) -> Self {
        Self(Config { allreduce_buf_size: bytes, ..self.0 })
    }

    /// The queues, from id 0, that are left to C code in the same process: 1 to 14. The default is
    /// 1, and each further one is one less for [`Queue::new`](crate::Queue::new).
    pub const fn c_queues(self, count: u32) -> Self {
        Self(Config { queue_num: count, ..self.0 })
    }

    /// GPI-2's `sn_port`: the first TCP port for a start across hosts without a launcher.
    pub const fn port(self, port: u16) -> Self {
        Self(Config { sn_port: port as u32, ..self.0 })
    }

    pub(super) fn config(&self) -> Result<&Config> {
        let queues = self.0.queue_num;
        ensure!(queues <= C_QUEUES_MAX, Config, "c_queues is {queues}, above {C_QUEUES_MAX}");
        self.0.validate().map(|()| &self.0)
    }
}

impl Default for JobOptions {
    fn default() -> Self {
        Self::new()
    }
}
