//! What a PMI launcher answers.

use std::io::{self, BufRead, Read};

use crate::bootstrap::protocol::RECORD_BYTES_MAX;
use crate::wire::Wire;

/// With the line break.
const LINE_MAX: u64 = 4096;

/// A line of `name=value` fields.
pub struct Reply(String);

impl Reply {
    /// The next line, which must be the command `expected` and report no failure.
    pub fn read(input: &mut impl BufRead, expected: &str) -> io::Result<Self> {
        let (mut input, mut line) = (input.take(LINE_MAX), String::new());
        input.read_line(&mut line)?;
        if !line.ends_with('\n') {
            return Err(io::Error::other(match input.limit() {
                0 => format!("the launcher sent a line of over {LINE_MAX} bytes"),
                _ => "the launcher closed the connection".into(),
            }));
        }
        let reply = Self(line);
        let good = reply.field("cmd") == Some(expected) && reply.field("rc").unwrap_or("0") == "0";
        if good { Ok(reply) } else { Err(reply.unexpected()) }
    }

    fn field(&self, name: &str) -> Option<&str> {
        self.0.split_whitespace().find_map(|field| field.strip_prefix(name)?.strip_prefix('='))
    }

    pub fn parse<T: std::str::FromStr>(&self, name: &str) -> io::Result<T> {
        self.field(name).and_then(|text| text.parse().ok()).ok_or_else(|| self.unexpected())
    }

    fn unexpected(&self) -> io::Error {
        io::Error::other(format!("the launcher answered {:.200?}", self.0.trim_end()))
    }
}

/// Fetches pieces, by their index, until they make up the length that the record begins with.
pub fn join_record(mut fetch: impl FnMut(usize) -> io::Result<Reply>) -> io::Result<Vec<u8>> {
    let (mut bytes, mut index) = (Vec::new(), 0);
    loop {
        let reply = fetch(index)?;
        let piece = reply.field("value").and_then(from_hexadecimal);
        bytes.extend(piece.ok_or_else(|| reply.unexpected())?);
        let mut record = &bytes[..];
        match u32::take(&mut record).map(|length| length as usize) {
            Some(length) if length > RECORD_BYTES_MAX || length < record.len() => {
                return Err(reply.unexpected());
            }
            Some(length) if length == record.len() => return Ok(record.to_vec()),
            _ => index += 1,
        }
    }
}

/// Gives at least one byte.
fn from_hexadecimal(digits: &str) -> Option<Vec<u8>> {
    let digit = |at: usize| char::from(*digits.as_bytes().get(at)?).to_digit(16);
    let byte = |at| Some(((digit(at)? << 4) | digit(at + 1)?) as u8);
    (0..digits.len().max(1)).step_by(2).map(byte).collect()
}

#[cfg(any(test, fuzzing))]
pub fn fuzz(bytes: &[u8]) {
    let mut rest = bytes;
    if let Ok(record) = join_record(|_| Reply::read(&mut rest, "get_result")) {
        let read = &bytes[..bytes.len() - rest.len()];
        assert!(2 * record.len() < read.len() && read.ends_with(b"\n"));
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn line(piece: &[u8]) -> String {
        let value: String = piece.iter().map(|byte| format!("{byte:02x}")).collect();
        format!("cmd=get_result rc=0 msg=success value={value}\n")
    }

    fn record_in(text: &str) -> Result<Vec<u8>, String> {
        let mut input = text.as_bytes();
        join_record(|_| Reply::read(&mut input, "get_result")).map_err(|error| error.to_string())
    }

    #[test]
    fn a_record_that_cannot_end_well_is_refused_at_once() {
        let too_long = (RECORD_BYTES_MAX as u32 + 1).to_le_bytes();
        let signed = "cmd=get_result value=+0000000\n".to_owned();
        for text in [line(&too_long), line(&[1, 0, 0, 0, 7, 7]), line(&[]), signed] {
            assert!(record_in(&text).unwrap_err().starts_with("the launcher answered"), "{text}");
        }
    }

    #[test]
    fn a_part_of_a_line_is_not_a_reply() {
        let whole = line(&[0; 4]);
        assert_eq!(record_in(whole.trim_end()).unwrap_err(), "the launcher closed the connection");
        let padded = |width| format!("{:width$}\n", whole.trim_end());
        assert_eq!(record_in(&padded(4095)), Ok(vec![]));
        assert!(record_in(&padded(4096)).unwrap_err().ends_with("over 4096 bytes"));
    }

    proptest! {
        #[test]
        fn records_survive_any_cut(record: Vec<u8>, piece in 1..50usize) {
            let text: String = record.to_bytes().chunks(piece).map(line).collect();
            prop_assert_eq!(record_in(&text), Ok(record));
        }

        #[test]
        fn damaged_lines_are_harmless(record: Vec<u8>, place: prop::sample::Index, byte: u8) {
            let mut bytes = record.to_bytes().chunks(9).map(line).collect::<String>().into_bytes();
            *place.get_mut(&mut bytes) = byte;
            fuzz(&bytes);
        }
    }
}
