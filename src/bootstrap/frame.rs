//! Messages on a byte stream: a 32-bit length, then that many bytes.

use std::io::{self, Read};

use crate::wire::Wire;

/// The longest message between the parts of a job: 4 KiB from each of the most ranks.
pub const LENGTH_MAX: usize = 256 << 20;
const HEADER: usize = size_of::<u32>();

/// Bytes that are encoded like a `Vec<u8>`, but in one copy.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Blob(pub Vec<u8>);

impl Wire for Blob {
    fn put(&self, out: &mut Vec<u8>) {
        (self.0.len() as u32).put(out);
        out.extend_from_slice(&self.0);
    }
    fn take(input: &mut &[u8]) -> Option<Self> {
        let length = u32::take(input)? as usize;
        Some(Self(input.split_off(..length)?.to_vec()))
    }
}

pub fn encode(message: &impl Wire) -> Vec<u8> {
    let mut frame = vec![0; HEADER];
    message.put(&mut frame);
    let length = u32::try_from(frame.len() - HEADER).unwrap_or(u32::MAX);
    frame[..HEADER].copy_from_slice(&length.to_le_bytes());
    frame
}

/// Collects the bytes of a stream and cuts messages from them. Its memory grows with the bytes
/// that arrive, whatever a header claims.
#[derive(Default)]
pub struct Decoder {
    bytes: Vec<u8>,
    consumed: usize,
}

impl Decoder {
    pub fn push(&mut self, bytes: &[u8]) {
        self.bytes.drain(..std::mem::take(&mut self.consumed));
        self.bytes.extend_from_slice(bytes);
    }

    /// The next message if it is whole, or an error if it is malformed or over `limit` bytes.
    pub fn next<T: Wire>(&mut self, limit: usize) -> io::Result<Option<T>> {
        let malformed = || io::Error::new(io::ErrorKind::InvalidData, "malformed message");
        let mut rest = &self.bytes[self.consumed..];
        let Some(length) = u32::take(&mut rest) else { return Ok(None) };
        let length = length as usize;
        if length > limit {
            return Err(malformed());
        }
        let Some(body) = rest.get(..length) else { return Ok(None) };
        self.consumed += HEADER + length;
        T::from_bytes(body).map(Some).ok_or_else(malformed)
    }

    /// Waits for the next message. `None` means that the stream has ended.
    pub fn read<T: Wire>(&mut self, mut stream: impl Read) -> io::Result<Option<T>> {
        let mut buffer = [0; 16 << 10];
        loop {
            if let Some(message) = self.next(LENGTH_MAX)? {
                return Ok(Some(message));
            }
            match stream.read(&mut buffer) {
                Ok(0) => return Ok(None),
                Ok(length) => self.push(&buffer[..length]),
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
    }
}

/// Panics unless one value, and a stream of frames that arrives in pieces, encode back to `bytes`.
#[cfg(any(test, fuzzing))]
pub fn frames_encode_back<T: Wire>(bytes: &[u8]) {
    crate::wire::encodes_back::<T>(bytes);
    let (mut decoder, mut rest) = (Decoder::default(), bytes);
    for piece in bytes.chunks(1 + bytes.len() / 3) {
        decoder.push(piece);
        while let Some(outcome) = decoder.next::<T>(LENGTH_MAX).transpose() {
            let Ok(message) = outcome else { return };
            rest = rest.strip_prefix(&encode(&message)[..]).expect("the frame that was read");
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn messages_survive_any_cut(messages: Vec<Vec<u8>>, piece in 1..200usize) {
            let messages: Vec<Blob> = messages.into_iter().map(Blob).collect();
            let stream: Vec<u8> = messages.iter().flat_map(encode).collect();
            let (mut decoder, mut decoded) = (Decoder::default(), Vec::<Blob>::new());
            for piece in stream.chunks(piece) {
                decoder.push(piece);
                decoded.extend(std::iter::from_fn(|| decoder.next(LENGTH_MAX).unwrap()));
            }
            prop_assert_eq!(decoded, messages);
        }

        #[test]
        fn a_length_over_the_limit_is_refused_at_once(length in 101..=u32::MAX) {
            let mut decoder = Decoder::default();
            decoder.push(&length.to_le_bytes());
            prop_assert!(decoder.next::<Blob>(100).is_err());
        }
    }
}
