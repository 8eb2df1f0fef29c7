//! The memory of a window, and access to it with no check of epochs or locks.

use std::marker::PhantomData;

use bytemuck::Pod;

use super::lock;
use crate::api::bounce_buffer::Address;
use crate::api::create::ObjectKind;
use crate::api::group::Group;
use crate::api::local::Local;
use crate::api::memory::Memory;
use crate::error::ensure;
use crate::memory::reduce_op::Combine;
use crate::observe::{Event, Kind, function};
use crate::{Rank, Result, Timeout, runtime};

/// All members' parts of a window. Its callers make sure that an epoch or a lock allows an access.
pub(super) struct Parts<'job, T> {
    pub memory: Memory,
    /// The window's own group, on which no other collective runs.
    pub group: Group<'job>,
    /// The bytes of the lock, before the elements.
    header: usize,
    elements: PhantomData<fn(T) -> T>,
}

impl<'job, T: Pod> Parts<'job, T> {
    pub fn new(group: &Group<'job>, len: usize, initial: &[T], timeout: Timeout) -> Result<Self> {
        // A rank that waits for a lock is woken by the notification with the number of its target.
        let notifications = runtime::with(|runtime| Ok(runtime.config().notification_num))?;
        let ranks = group.job.identity.size;
        ensure!(
            notifications >= ranks.into(),
            Config,
            "a window needs a notification for each of {ranks} ranks, but there are {notifications}"
        );
        let kind = ObjectKind::Window(size_of::<T>());
        let header = lock::header_bytes(group.ranks().len());
        let create = || Memory::new(group, kind, header, len, initial, timeout);
        let (memory, group) =
            function!("Window::new").observe(|_| Event::new(Kind::SegmentCreate), create)?;
        Ok(Self { memory, group, header, elements: PhantomData })
    }

    #[inline]
    pub fn local(&self) -> Local<'_, T> {
        self.memory.segment.elements(self.header)
    }

    #[inline]
    fn address(&self, rank: Rank, index: usize, count: usize) -> Result<Address> {
        self.memory.check(rank, index, count)?;
        let offset = self.header + index * size_of::<T>();
        Ok(Address { window: self.memory.segment.id, rank, offset })
    }

    #[inline]
    pub fn put(
        &self,
        rank: Rank,
        index: usize,
        values: &[T],
        combine: Option<Combine>,
    ) -> Result<()> {
        let to = self.address(rank, index, values.len())?;
        let (function, kind) = match combine {
            None => (function!("Window::put"), Kind::Write),
            Some(_) => (function!("Window::accumulate"), Kind::WriteList),
        };
        function.observe(
            |_| Event::new(kind).peer(rank).bytes(size_of_val(values) as u64),
            || self.group.job.bounce_buffer.put(to, bytemuck::cast_slice(values), combine),
        )
    }

    #[inline]
    pub fn get(&self, rank: Rank, index: usize, values: &mut [T]) -> Result<()> {
        let from = self.address(rank, index, values.len())?;
        let bytes = size_of_val(values) as u64;
        function!("Window::get").observe(
            |_| Event::new(Kind::Read).peer(rank).bytes(bytes),
            || self.group.job.bounce_buffer.get(from, bytemuck::cast_slice_mut(values)),
        )
    }

    pub fn flush(&self, timeout: Timeout) -> Result<()> {
        self.group.job.bounce_buffer.flush(self.memory.segment.id, timeout)
    }
}

impl Parts<'_, u64> {
    #[inline]
    pub fn fetch_add(&self, rank: Rank, index: usize, amount: u64) -> Result<u64> {
        let word = self.address(rank, index, 1)?.offset / 8;
        function!("Window::fetch_add").observe(
            |_| Event::new(Kind::Atomic).peer(rank),
            || self.memory.fetch_add(rank, word, amount),
        )
    }

    #[inline]
    pub fn compare_swap(&self, rank: Rank, index: usize, expected: u64, new: u64) -> Result<u64> {
        let word = self.address(rank, index, 1)?.offset / 8;
        function!("Window::compare_swap").observe(
            |_| Event::new(Kind::Atomic).peer(rank),
            || self.memory.compare_swap(rank, word, expected, new),
        )
    }
}
