//! Deciding whether a post leaves at once or waits for the next ones to share its packet.

use std::time::{Duration, Instant};

/// A post that follows a send more closely than this belongs to a burst. It is about what a send
/// costs on TCP.
const GAP: Duration = Duration::from_micros(5);
/// The sends of a burst that notifications and active messages may cause before they are packed too.
const URGENT_SENDS_MAX: u8 = 3;

/// The posts to one peer since the caller last waited or paused.
#[derive(Default)]
pub struct Burst {
    sends: u8,
    /// The worker's count of waits and polls when the burst began.
    waits: u32,
    last_sent: Option<Instant>,
}

impl Burst {
    /// The first post of a burst leaves at once. The rest are packed, since they come faster than
    /// the network takes them. `is_packing` says that earlier posts are waiting.
    #[inline(always)]
    pub fn sends_at_once(&mut self, waits: u32, is_urgent: bool, is_packing: bool) -> bool {
        let has_paused = || self.last_sent.is_none_or(|sent| sent.elapsed() > GAP);
        if self.waits != waits || (!is_packing && has_paused()) {
            (self.sends, self.waits) = (0, waits);
        }
        self.sends < if is_urgent { URGENT_SENDS_MAX } else { 1 }
    }

    #[inline(always)]
    pub fn note_send(&mut self) {
        self.sends = self.sends.saturating_add(1);
        self.last_sent = Some(Instant::now());
    }
}
