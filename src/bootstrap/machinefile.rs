//! The machine file: which host runs which rank. It may be written as for GPI-2, Open MPI, MPICH
//! or Slurm.

use std::fs::File;
use std::io::Read;
use std::net::{IpAddr, Ipv6Addr};
use std::path::Path;

use super::hostlist::{self, NAME_MAX};
use crate::error::{ensure, error};
use crate::{Error, ErrorKind, Rank, Result};

/// Room for the longest host name on the line of every rank.
const BYTES_MAX: usize = 16 << 20;
const RANKS_MAX: usize = Rank::MAX as usize;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Host {
    /// A name in lower case or an address in its shortest form, so that two spellings of one host
    /// compare equal.
    pub name: String,
    /// `[USER@]HOST` as written, for the remote shell: ssh's configuration matches by exact case.
    /// It never starts with a dash.
    pub login: String,
    /// The port of its ssh server, if the file gives one.
    pub port: Option<u16>,
}

impl Host {
    /// A host that comes from the system and not from a file.
    #[cfg(feature = "tools")]
    pub fn named(name: &str) -> Self {
        Self { name: name.to_owned(), login: name.to_owned(), port: None }
    }
}

/// The [`Host::name`] of each rank.
pub fn read(path: &Path) -> Result<Vec<String>> {
    Ok(read_hosts(path)?.into_iter().map(|host| host.name).collect())
}

/// The host of each rank.
pub fn read_hosts(path: &Path) -> Result<Vec<Host>> {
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
    #[error("unknown keyword; the usual ones are slots, max_slots, user and port")]
    Keyword,
    #[error("not a host name or an IP address")]
    Host,
    #[error("the count is not a whole number from 1 to {RANKS_MAX}")]
    Count,
    #[error("a job has at most {RANKS_MAX} ranks")]
    TooManyRanks,
    #[error("two different counts are given")]
    TwoCounts,
    #[error("not a user name")]
    User,
    #[error("the port is not a number from 1 to 65535")]
    Port,
}

fn parse(bytes: &[u8]) -> Result<Vec<Host>, Fault> {
    // Host names are ASCII, so what does not decode is either in a comment or refused later.
    let (text, ..) = encoding_rs::UTF_8.decode(bytes);
    let mut hosts = Vec::new();
    for (index, line) in text.replace("\r\n", "\n").split(['\n', '\r']).enumerate() {
        let entry = line.split_once('#').map_or(line, |(entry, _comment)| entry);
        // Joining files leaves byte-order marks at the start of any line.
        let entry = entry.trim_start_matches('\u{feff}').trim();
        if !entry.is_empty() {
            add_entry(entry, &mut hosts).map_err(|problem| Fault {
                line: index + 1,
                text: entry.chars().take(80).collect(),
                problem,
            })?;
        }
    }
    Ok(hosts)
}

/// An entry is a list of hosts, then attributes that apply to each of them.
fn add_entry(entry: &str, hosts: &mut Vec<Host>) -> Result<(), Problem> {
    let entry = close_up(entry);
    let mut words = entry.split(' ');
    let list = words.next().unwrap_or_default();
    let attributes = Attributes::parse(words)?;
    let mut in_brackets = false;
    let separates = |letter| {
        in_brackets = letter == '[' || (in_brackets && letter != ']');
        letter == ',' && !in_brackets
    };
    for item in list.split_terminator(separates) {
        let (user, item) = item
            .rsplit_once('@')
            .map_or((attributes.user, item), |(user, host)| (Some(user), host));
        let (pattern, count) = split_count(item)?;
        let count = same_count(count, attributes.slots)?.or(attributes.max_slots).unwrap_or(1);
        for written in expand(pattern).ok_or(Problem::Host)? {
            let name = canonical_host(&written.to_ascii_lowercase()).ok_or(Problem::Host)?;
            if hosts.len() + count > RANKS_MAX {
                return Err(Problem::TooManyRanks);
            }
            let host = Host { name, login: login(user, written)?, port: attributes.port };
            hosts.resize(hosts.len() + count, host);
        }
    }
    Ok(())
}

/// Leaves one space between words, and none around the signs in `a : 2`, `a, b` or `slots = 2`.
fn close_up(entry: &str) -> String {
    const SIGNS: [char; 4] = [':', '*', ',', '='];
    let mut closed = String::new();
    for word in entry.split_whitespace() {
        let is_joined = closed.is_empty() || closed.ends_with(SIGNS) || word.starts_with(SIGNS);
        // Two colons are the end of an IPv6 address.
        if !is_joined || closed.ends_with("::") {
            closed.push(' ');
        }
        closed.push_str(word);
    }
    closed
}

#[derive(Default)]
struct Attributes<'a> {
    slots: Option<usize>,
    /// As in Open MPI, it is the count if no other is given.
    max_slots: Option<usize>,
    user: Option<&'a str>,
    port: Option<u16>,
}

impl<'a> Attributes<'a> {
    fn parse(words: impl Iterator<Item = &'a str>) -> Result<Self, Problem> {
        let mut found = Self::default();
        for word in words {
            let bare_count =
                word.starts_with(|it: char| it.is_ascii_digit()).then_some(("slots", word));
            let (key, value) = word.split_once('=').or(bare_count).ok_or(Problem::Form)?;
            match key.to_ascii_lowercase().replace(['-', '_'], "").as_str() {
                "slots" | "count" | "cpu" | "ncpus" => {
                    found.slots = same_count(found.slots, Some(parse_count(value)?))?;
                }
                "maxslots" | "slotsmax" | "maxcount" | "countmax" | "maxcpu" | "cpumax" => {
                    found.max_slots = Some(parse_count(value)?);
                }
                "user" | "username" => found.user = Some(value),
                "port" => {
                    found.port =
                        Some(value.parse().ok().filter(|it| *it > 0).ok_or(Problem::Port)?);
                }
                // These tell an MPI about the host's interfaces and processors.
                "ifhn" | "binding" | "boards" | "sockets" | "cores" => {}
                _ => return Err(Problem::Keyword),
            }
        }
        Ok(found)
    }
}

/// Splits off the count of MPICH's `host:4` or Slurm's `host*4`.
fn split_count(item: &str) -> Result<(&str, Option<usize>), Problem> {
    // The colons of an IPv6 address are its own, unless brackets mark its end.
    let colon =
        item.rsplit_once(':').filter(|(host, _)| !host.contains(':') || host.ends_with(']'));
    match item.rsplit_once('*').or(colon) {
        Some((host, count)) => Ok((host, Some(parse_count(count)?))),
        None => Ok((item, None)),
    }
}

fn parse_count(text: &str) -> Result<usize, Problem> {
    text.parse().ok().filter(|count| (1..=RANKS_MAX).contains(count)).ok_or(Problem::Count)
}

fn same_count(one: Option<usize>, other: Option<usize>) -> Result<Option<usize>, Problem> {
    match (one, other) {
        (Some(one), Some(other)) if one != other => Err(Problem::TwoCounts),
        _ => Ok(one.or(other)),
    }
}

/// Brackets hold either a whole IPv6 address or Slurm's ranges, as in `node[01-04]`.
fn expand(pattern: &str) -> Option<Vec<String>> {
    let inner = pattern.strip_prefix('[').and_then(|rest| rest.strip_suffix(']'));
    match inner.filter(|inner| inner.parse::<Ipv6Addr>().is_ok()) {
        Some(address) => Some(vec![address.to_owned()]),
        None => hostlist::names(pattern),
    }
}

fn login(user: Option<&str>, host: String) -> Result<String, Problem> {
    let Some(user) = user else { return Ok(host) };
    let allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.@".contains(&byte);
    let valid =
        (1..=NAME_MAX).contains(&user.len()) && !user.starts_with('-') && user.bytes().all(allowed);
    valid.then(|| format!("{user}@{host}")).ok_or(Problem::User)
}

fn canonical_host(text: &str) -> Option<String> {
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
            for Host { name: host, login, .. } in hosts {
                assert!(!login.starts_with('-'));
                let plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.:".contains(&byte);
                assert!(
                    host.len() <= NAME_MAX && host.bytes().all(plain) && !host.starts_with('-')
                );
                assert_eq!(parse(login.as_bytes()).unwrap()[0].name, host);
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

    fn names(bytes: &[u8]) -> Vec<String> {
        parse(bytes).unwrap().into_iter().map(|host| host.name).collect()
    }

    #[test]
    fn the_login_stays_as_written() {
        let hosts = parse(b"Me@GPU1:1\n[FD00::2] user=you port=2222").unwrap();
        let logins: Vec<_> = hosts.iter().map(|it| (&*it.name, &*it.login, it.port)).collect();
        assert_eq!(logins, [("gpu1", "Me@GPU1", None), ("fd00::2", "you@FD00::2", Some(2222))]);
    }

    #[test]
    fn reads_what_people_write() {
        let cases: &[(&[u8], &[&str])] = &[
            (b"a\nb\na", &["a", "b", "a"]),
            (b"\xef\xbb\xbfa\r\n\r\n\xef\xbb\xbfB\r\n", &["a", "b"]),
            (b"# caf\xe9\r \ta.Example.org.  # first\rb", &["a.example.org", "b"]),
            (b"a:2\nb : 1\nc\tSLOTS = 2", &["a", "a", "b", "c", "c"]),
            (b"10.0.0.1:2\nfd00:0::1:4", &["10.0.0.1", "10.0.0.1", "fd00::1:4"]),
            (b"[::1]:2\n[FD00::2]\n::1 slots=1", &["::1", "::1", "fd00::2", "::1"]),
            (b"a slots=2 max_slots=4\nb max-slots=2\nc cpu=1", &["a", "a", "b", "b", "c"]),
            (b"me@a:2 ifhn=a-ib binding=user:0,1\nb 2", &["a", "a", "b", "b"]),
            (b"n[08-09,11], m*2\nfd00:: slots=1", &["n08", "n09", "n11", "m", "m", "fd00::"]),
            (b"slots slots=2", &["slots", "slots"]),
            (b"\xfe\xff\0a\0:\x002", &["a", "a"]),
        ];
        for (text, hosts) in cases {
            assert_eq!(names(text), *hosts, "{}", text.escape_ascii());
        }
    }

    #[test]
    fn refuses_the_rest_by_line() {
        let cases = [
            (Problem::Form, &["a b"][..]),
            (Problem::Keyword, &["a slot=4"]),
            (
                Problem::Host,
                &["-oProxyCommand", "a;b", "a,4", "me@", "aslots=4", "a..b", "$(a)", ":4", "4"],
            ),
            (Problem::Host, &["10.1.2", "10.0.0.256", "[a]", "n[4-1]", "a:1:2"]),
            (Problem::Count, &["a:", "a:0", "a:-1", "a:1.5", "a slots=x", "a:65536"]),
            (Problem::TooManyRanks, &["a:65535", "n[1-300]:300"]),
            (Problem::TwoCounts, &["a:2 slots=3", "a slots=1 slots=2"]),
            (Problem::User, &["-l@a", "@a", "a user=$me"]),
            (Problem::Port, &["a port=0", "a port=ssh"]),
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
                prop_assert_eq!(&names(bytes), &hosts);
            }
        }

        #[test]
        fn accepted_hosts_are_plain_and_read_back(text in "([-a1.:=#; \n\\[\\]é]|slots){0,12}") {
            for Host { name: host, .. } in parse(text.as_bytes()).unwrap_or_default() {
                prop_assert!(!host.starts_with('-') && !host.contains([' ', ';', '=', '[', 'é']));
                prop_assert_eq!(names(host.as_bytes()), [host]);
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
