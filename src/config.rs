//! The limits that a program chooses before it joins its job.

use crate::Result;
use crate::error::ensure;

/// The most queues that a rank can have.
pub const QUEUE_MAX: usize = 16;

/// Limits of one rank. The defaults are GPI-2's.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Config {
    /// Base TCP port for a start across hosts from GPI-2's variables alone: 1024 to 65536.
    pub sn_port: u32,
    /// Slots per queue: 1 to 4096.
    pub queue_size_max: u32,
    /// Queues that exist after init: 1 to 16.
    pub queue_num: u32,
    /// Groups that may exist at once, the group of all ranks included.
    pub group_max: u32,
    /// Segment ids run from 0 to one below this: 1 to 255.
    pub segment_max: u32,
    /// Bytes per transfer or list element: up to 2^30.
    pub transfer_size_max: u64,
    /// Notifications per segment.
    pub notification_num: u32,
    /// Bytes per passive message: up to 65535.
    pub passive_transfer_size_max: u32,
    /// Bytes per user-defined reduction, where that is more than 8 per element.
    pub allreduce_buf_size: u64,
    /// Elements per reduction.
    pub allreduce_elem_max: u32,
    /// Elements per list: 1 to 255.
    pub rw_list_elem_max: u32,
    /// The one RDMA card to use, counted from 0. With `None` the library chooses.
    pub network_device: Option<u32>,
}

impl Config {
    /// The defaults, for constant contexts.
    pub const DEFAULT: Self = Self {
        sn_port: 12121,
        queue_size_max: 1024,
        queue_num: 8,
        group_max: 32,
        segment_max: 255,
        transfer_size_max: 1 << 30,
        notification_num: 65536,
        passive_transfer_size_max: 65535,
        allreduce_buf_size: 2040,
        allreduce_elem_max: 255,
        rw_list_elem_max: 255,
        network_device: None,
    };

    /// Refuses the first value that is out of range.
    pub fn validate(&self) -> Result<()> {
        let ranges: [(&str, u64, u64, u64); 7] = [
            ("sn_port", self.sn_port.into(), 1024, 65536),
            ("queue_size_max", self.queue_size_max.into(), 1, 4096),
            ("queue_num", self.queue_num.into(), 1, QUEUE_MAX as u64),
            ("segment_max", self.segment_max.into(), 1, 255),
            ("transfer_size_max", self.transfer_size_max, 0, 1 << 30),
            ("passive_transfer_size_max", self.passive_transfer_size_max.into(), 0, 65535),
            ("rw_list_elem_max", self.rw_list_elem_max.into(), 1, 255),
        ];
        for (name, value, low, high) in ranges {
            let fits = (low..=high).contains(&value);
            ensure!(fits, Config, "{name} is {value}, outside {low} to {high}");
        }
        Ok(())
    }

    /// The most bytes that a user-defined reduction takes.
    pub fn reduction_bytes_max(&self) -> u64 {
        self.allreduce_buf_size.max(8 * u64::from(self.allreduce_elem_max))
    }
}

impl Default for Config {
    fn default() -> Self {
        Self::DEFAULT
    }
}
