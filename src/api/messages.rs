//! Two-sided messages between segments: tagged and passive.

use bytemuck::Pod;

use super::job::Job;
use super::observed::observed;
use super::segment::Span;
use crate::observe::{Event, Kind, function};
use crate::{Rank, Result, Timeout, runtime};

/// Which tagged messages a receive takes: `Selector::ANY.source(3).tag(7)`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Selector(runtime::Selector);

impl Selector {
    /// Any tag, from any rank.
    pub const ANY: Self = Self(runtime::Selector { source: None, tag: 0, ignore: u64::MAX });

    /// Only from this rank. A wait for it fails if it dies or leaves.
    #[must_use]
    pub const fn source(self, rank: Rank) -> Self {
        Self(runtime::Selector { source: Some(rank), ..self.0 })
    }

    /// Only with this tag.
    #[must_use]
    pub const fn tag(self, tag: u64) -> Self {
        self.tag_ignoring(tag, 0)
    }

    /// Only with a tag that equals this one on every bit that is clear in `ignore`.
    #[must_use]
    pub const fn tag_ignoring(self, tag: u64, ignore: u64) -> Self {
        Self(runtime::Selector { tag, ignore, ..self.0 })
    }
}

/// What a receive or a probe found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Envelope {
    /// The sender.
    pub source: Rank,
    /// The sender's tag.
    pub tag: u64,
    /// The message's size in bytes, since its element type does not travel with it.
    pub bytes: usize,
}

fn envelope(runtime::Envelope { source, tag, size }: runtime::Envelope) -> Envelope {
    Envelope { source, tag, bytes: size as usize }
}

fn found(message: Option<&runtime::Envelope>) -> Event {
    let event = Event::new(Kind::Receive);
    message.map_or(event, |message| event.peer(message.source).detail("tag", message.tag))
}

/// Messages go to any rank of the job, and the receiver chooses where they land.
impl Job {
    /// Sends a tagged message. One of up to 4 KiB may succeed before it is received. After a
    /// timeout the message can still be received, and the same call goes on waiting for that.
    ///
    /// ```
    /// # use gaspi_rs::{Job, Segment, Selector, Timeout};
    /// # let job = Job::init(Timeout::BLOCK)?;
    /// let buffer = Segment::<u8>::new(&job.world(), 64, Timeout::BLOCK)?;
    /// buffer.local().write(0, b"hello")?;
    /// job.send(buffer.span(..5), (job.rank() + 1) % job.size(), 7, Timeout::BLOCK)?;
    /// let found = job.receive(buffer.span(32..), Selector::ANY.tag(7), Timeout::BLOCK)?;
    /// assert_eq!((found.bytes, buffer.local().get(32)?), (5, b'h'));
    /// # Ok::<(), gaspi_rs::Error>(())
    /// ```
    pub fn send<T: Pod>(
        &self,
        from: Span<'_, T>,
        rank: Rank,
        tag: u64,
        timeout: impl Into<Timeout>,
    ) -> Result<()> {
        let ((segment, offset, size), timeout) = (from.bytes()?, timeout.into());
        observed(
            function!("Job::send"),
            |_| Event::new(Kind::Send).peer(rank).bytes(size).detail("tag", tag),
            |runtime| runtime.tagged.send(segment, offset, size, rank, tag, timeout),
        )
    }

    /// Takes the oldest tagged message that `selector` matches. One that is longer than `into` gives
    /// [`ErrorKind::TransferSize`](crate::ErrorKind::TransferSize) and stays queued.
    pub fn receive<T: Pod>(
        &self,
        into: Span<'_, T>,
        selector: Selector,
        timeout: impl Into<Timeout>,
    ) -> Result<Envelope> {
        let ((segment, offset, size), timeout) = (into.bytes()?, timeout.into());
        observed(function!("Job::receive"), found, |runtime| {
            runtime.tagged.receive(segment, offset, size, selector.0, timeout)
        })
        .map(envelope)
    }

    /// Describes the message that [`Job::receive`] would take, and leaves it queued.
    pub fn probe(&self, selector: Selector, timeout: impl Into<Timeout>) -> Result<Envelope> {
        let timeout = timeout.into();
        observed(function!("Job::probe"), found, |runtime| {
            runtime.tagged.probe(selector.0, timeout)
        })
        .map(envelope)
    }

    /// Sends one of GASPI's passive messages, of up to 65,535 bytes, and returns once it has been
    /// received. A timeout is as for [`Job::send`].
    pub fn passive_send<T: Pod>(
        &self,
        from: Span<'_, T>,
        rank: Rank,
        timeout: impl Into<Timeout>,
    ) -> Result<()> {
        let ((segment, offset, size), timeout) = (from.bytes()?, timeout.into());
        observed(
            function!("Job::passive_send"),
            |_| Event::new(Kind::Send).peer(rank).bytes(size),
            |runtime| runtime.passive.send(segment, offset, rank, size, timeout),
        )
    }

    /// Takes a passive message from any rank, and gives the sender. One that is too long is treated
    /// as by [`Job::receive`].
    pub fn passive_receive<T: Pod>(
        &self,
        into: Span<'_, T>,
        timeout: impl Into<Timeout>,
    ) -> Result<Rank> {
        let ((segment, offset, size), timeout) = (into.bytes()?, timeout.into());
        let event = Event::new(Kind::Receive);
        let describe = |sender: Option<&Rank>| sender.map_or(event, |sender| event.peer(*sender));
        observed(function!("Job::passive_receive"), describe, |runtime| {
            let size = size.min(runtime.config().passive_transfer_size_max.into());
            runtime.passive.receive(segment, offset, size, timeout)
        })
    }
}
