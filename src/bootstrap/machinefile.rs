//! The machine file: which host runs which rank.

use std::fs::File;
use std::io::Read;
use std::net::{IpAddr, Ipv6Addr};
use std::path::Path;

use crate::error::{ensure, error};
use crate::{Error, ErrorKind, Rank, Result};

/// Room for the longest host name on the line of every rank.
const BYTES_MAX: usize = 16 << 20;
const RANKS_MAX: usize = Rank::MAX as usize;
pub(super) const NAME_MAX: usize = 253;

/// The host of each rank. Names come in lower case and addresses in their shortest form, so that
/// two spellings of one host compare equal. None starts with a dash.
pub fn read(path: &Path) -> Result<Vec<String>> {
    let title = format!("machine file {}", path.display());
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(BYTES_MAX as u64 + 1).read_to_end(&mut bytes))
        .map_err(|error| Error::os(ErrorKind::Environment, &title, error))?;
    ensure!(bytes.len() <= BYTES_MAX, Environment, "{title} is over {} MiB", BYTES_MAX >> 20);
    let hosts = parse(&bytes).map_err(|fault| error!(Environment, "{title}, {fault}"))?;
    ensure!(!hosts.is_empty(), Environment, "{title} names no host");
    Ok(hosts)
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line}: {text:?}: {problem}")]
struct Fault {
    line: usize,
    text: String,
    problem: Problem,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
enum Problem {
    #[error("expected HOST, HOST:COUNT or HOST slots=COUNT")]
    Form,
    #[error("not a host name or an IP address")]
    Host,
    #[error("the count is not a whole number from 1 to {RANKS_MAX}")]
    Count,
    #[error("a job has at most {RANKS_MAX} ranks")]
    TooManyRanks,
}

fn parse(bytes: &[u8]) -> Result<Vec<String>, Fault> {
    let mut hosts = Vec::new();
    for (index, line) in decode(bytes).replace("\r\n", "\n").split(['\n', '\r']).enumerate() {
        let entry = line.split_once('#').map_or(line, |(entry, _comment)| entry);
        // Joining files leaves byte-order marks at the start of any line.
        let entry = entry.trim_start_matches('\u{feff}').trim();
        if entry.is_empty() {
            continue;
        }
        let fault =
            |problem| Fault { line: index + 1, text: entry.chars().take(80).collect(), problem };
        let (host, count) = parse_entry(&entry.to_ascii_lowercase()).map_err(fault)?;
        if hosts.len() + count > RANKS_MAX {
            return Err(fault(Problem::TooManyRanks));
        }
        hosts.resize(hosts.len() + count, host);
    }
    Ok(hosts)
}

/// Host names are ASCII, so what does not decode is either in a comment or refused later.
fn decode(bytes: &[u8]) -> String {
    let unit: fn([u8; 2]) -> u16 = match bytes {
        [0xff, 0xfe, ..] => u16::from_le_bytes,
        [0xfe, 0xff, ..] => u16::from_be_bytes,
        _ => return String::from_utf8_lossy(bytes).into_owned(),
    };
    let (pairs, odd_byte) = bytes.as_chunks();
    let mut units: Vec<u16> = pairs.iter().copied().map(unit).collect();
    units.extend(odd_byte.iter().map(|_| char::REPLACEMENT_CHARACTER as u16));
    String::from_utf16_lossy(&units)
}

fn parse_entry(entry: &str) -> Result<(String, usize), Problem> {
    let (host, count) = split_count(entry)?;
    let host = host.trim_end();
    if host.contains(char::is_whitespace) {
        return Err(Problem::Form);
    }
    Ok((canonical_host(host).ok_or(Problem::Host)?, parse_count(count.trim_start())?))
}

fn split_count(entry: &str) -> Result<(&str, &str), Problem> {
    if let Some((before, count)) = entry.split_once('=') {
        let host = before.trim_end().strip_suffix("slots");
        let host = host.filter(|host| host.ends_with(char::is_whitespace));
        return Ok((host.ok_or(Problem::Form)?, count));
    }
    // The colons of an IPv6 address are its own, unless brackets mark its end.
    let split = entry.rsplit_once(':');
    let split = split.filter(|(host, _)| !host.contains(':') || host.trim_end().ends_with(']'));
    Ok(split.unwrap_or((entry, "1")))
}

fn parse_count(text: &str) -> Result<usize, Problem> {
    if text.contains(char::is_whitespace) {
        return Err(Problem::Form);
    }
    text.parse().ok().filter(|count| (1..=RANKS_MAX).contains(count)).ok_or(Problem::Count)
}

fn canonical_host(text: &str) -> Option<String> {
    if let Some(inner) = text.strip_prefix('[') {
        return Some(inner.strip_suffix(']')?.parse::<Ipv6Addr>().ok()?.to_string());
    }
    if let Ok(address) = text.parse::<IpAddr>() {
        return Some(address.to_string());
    }
    let name = text.strip_suffix('.').unwrap_or(text);
    let is_label = |label: &str| {
        let allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-_".contains(&byte);
        !label.is_empty() && !label.starts_with('-') && label.bytes().all(allowed)
    };
    // The resolver would take a mistyped address, such as 10.1.2, for a different one.
    let numeric = name.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.');
    (name.len() <= NAME_MAX && name.split('.').all(is_label) && !numeric).then(|| name.to_owned())
}

#[cfg(any(test, fuzzing))]
pub fn fuzz(bytes: &[u8]) {
    match parse(bytes) {
        Ok(mut hosts) => {
            assert!(hosts.len() <= RANKS_MAX);
            hosts.dedup();
            for host in hosts {
                let plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.:".contains(&byte);
                assert!(
                    host.len() <= NAME_MAX && host.bytes().all(plain) && !host.starts_with('-')
                );
                assert_eq!(parse(host.as_bytes()), Ok(vec![host]));
            }
        }
        Err(fault) => {
            let breaks = bytes.iter().filter(|byte| b"\r\n".contains(byte)).count();
            assert!((1..=breaks + 1).contains(&fault.line));
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn reads_what_people_write() {
        let cases: &[(&[u8], &[&str])] = &[
            (b"a\nb\na", &["a", "b", "a"]),
            (b"\xef\xbb\xbfa\r\n\r\n\xef\xbb\xbfB\r\n", &["a", "b"]),
            (b"# caf\xe9\r \ta.Example.org.  # first\rb", &["a.example.org", "b"]),
            (b"a:2\nb : 1\nc\tSLOTS = 2", &["a", "a", "b", "c", "c"]),
            (b"10.0.0.1:2\nfd00:0::1:4", &["10.0.0.1", "10.0.0.1", "fd00::1:4"]),
            (b"[::1]:2\n[FD00::2]\n::1 slots=1", &["::1", "::1", "fd00::2", "::1"]),
            (b"slots slots=2", &["slots", "slots"]),
            (b"\xfe\xff\0a\0:\x002", &["a", "a"]),
        ];
        for (text, hosts) in cases {
            assert_eq!(parse(text).unwrap(), *hosts, "{}", text.escape_ascii());
        }
    }

    #[test]
    fn refuses_the_rest_by_line() {
        let cases = [
            (Problem::Form, &["a b", "a 4", "a cpu=4", "aslots=4", "a slots=2 max_slots=4"][..]),
            (Problem::Host, &["-oProxyCommand", "a;b", "a,b", "me@a", "a..b", "$(a)", ":4", "4"]),
            (Problem::Host, &["10.1.2", "10.0.0.256", "[a]", "n[1-4]", "a:2 slots=2", "a:1:2"]),
            (Problem::Count, &["a:", "a:0", "a:-1", "a:1.5", "a slots=x", "a:65536"]),
            (Problem::TooManyRanks, &["a:65535"]),
        ];
        for (problem, entries) in cases {
            for &text in entries {
                let fault = parse(format!("first\r\n\r\n{text}\r\n").as_bytes()).unwrap_err();
                assert_eq!(fault, Fault { line: 3, text: text.to_owned(), problem });
            }
        }
    }

    #[test]
    fn refuses_files_that_are_empty_endless_or_missing() {
        let cause = |path: &str| read(Path::new(path)).unwrap_err().cause().unwrap().to_owned();
        assert_eq!(cause("/dev/null"), "machine file /dev/null names no host");
        assert_eq!(cause("/dev/zero"), "machine file /dev/zero is over 16 MiB");
        assert!(cause("/dev/null/hosts").starts_with("machine file /dev/null/hosts: "));
    }

    /// A host, its count, and one way to write them on a line.
    fn line() -> impl Strategy<Value = (String, usize, String)> {
        let host = "[a-z][a-z0-9_-]{0,8}(\\.[a-z]{1,3}){0,2}";
        let frame = ("[ \t]{0,2}", ":|[ \t]{1,2}slots=", "[ \t]{0,2}(#[ -~é]{0,9})?(\r?\n){1,2}");
        (host, 1..5usize, frame, any::<bool>()).prop_map(|(host, count, frame, upper)| {
            let line = format!("{}{host}{}{count}{}", frame.0, frame.1, frame.2);
            (host, count, if upper { line.to_uppercase() } else { line })
        })
    }

    proptest! {
        #[test]
        fn spelling_does_not_matter(lines in prop::collection::vec(line(), 0..8)) {
            let hosts: Vec<_> = lines.iter().flat_map(|line| vec![line.0.clone(); line.1]).collect();
            let text: String = lines.into_iter().map(|line| line.2).collect();
            let marked = format!("\u{feff}{text}");
            let wide: Vec<u8> = marked.encode_utf16().flat_map(u16::to_le_bytes).collect();
            for bytes in [text.as_bytes(), text.trim_end().as_bytes(), marked.as_bytes(), &wide] {
                prop_assert_eq!(&parse(bytes).unwrap(), &hosts);
            }
        }

        #[test]
        fn accepted_hosts_are_plain_and_read_back(text in "([-a1.:=#; \n\\[\\]é]|slots){0,12}") {
            for host in parse(text.as_bytes()).unwrap_or_default() {
                prop_assert!(!host.starts_with('-') && !host.contains([' ', ';', '=', '[', 'é']));
                prop_assert_eq!(parse(host.as_bytes()).unwrap(), [host]);
            }
        }

        #[test]
        fn faults_name_a_line_that_exists(bytes in any::<Vec<u8>>()) {
            if let Err(fault) = parse(&bytes) {
                let breaks = bytes.iter().filter(|byte| b"\r\n".contains(byte)).count();
                prop_assert!((1..=breaks + 1).contains(&fault.line));
            }
        }
    }
}
