//! The text that the library prints: `gaspi_printf`, `net_info` and error lines.

use std::net::UdpSocket;
use std::path::PathBuf;

use crate::harness::{Layout, Prefix, Program, Run};

fn program(name: &str, prefix: Prefix) -> PathBuf {
    let program = Program::c(format!("tests/programs/printing/{name}.c"));
    program.include("tests/programs/abi").prefix(prefix).build()
}

fn host() -> String {
    rustix::system::uname().nodename().to_str().unwrap().to_owned()
}

/// A UDP port that this test owns.
struct Port(UdpSocket);

impl Port {
    fn listening() -> Self {
        let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
        socket.set_nonblocking(true).unwrap();
        Self(socket)
    }

    /// A socket that is connected to itself keeps its port, and to all others nobody is there.
    fn deaf() -> Self {
        let port = Self::listening();
        port.0.connect(port.0.local_addr().unwrap()).unwrap();
        port
    }

    fn used_by(&self, run: Run) -> Run {
        run.env("GASPI_RS_LOGGER_PORT", self.0.local_addr().unwrap().port().to_string())
    }

    fn datagrams(&self) -> Vec<String> {
        let mut buffer = [0; 4096];
        let next = || self.0.recv(&mut buffer).ok().map(|length| buffer[..length].to_vec());
        let mut all: Vec<_> =
            std::iter::from_fn(next).map(|it| String::from_utf8(it).unwrap()).collect();
        all.sort();
        all
    }
}

/// What printf.c prints while two ranks are in their job, sorted.
fn messages() -> [String; 4] {
    let [zero, one] = [0, 1].map(|rank| format!("[{}:{rank:4}:{rank}] ", host()));
    [format!("{zero:1023}"), format!("{zero}from 0\n"), zero + "to nobody\n", one + "from 1\n"]
}

#[test]
fn outside_a_job_text_goes_to_stdout_in_order() {
    let port = Port::deaf();
    let output = port.used_by(Run::new(program("printf", Prefix::current()))).succeeds();
    let [first, formatted, cpu, mask] = output.stdout.lines().collect::<Vec<_>>()[..] else {
        panic!("{output}")
    };
    let prefix = format!("[{}:  -1:-1] ", host());
    assert_eq!(first, "first");
    assert_eq!(
        formatted,
        format!("{prefix}1 2 3 4 5 6 7 0.1 0.2 0.3 0.4 0.5 0.6 0.7 0.8 0.9 100%d")
    );
    let cpu: usize = cpu.strip_prefix("cpu ").unwrap().parse().unwrap();
    assert_eq!(mask, format!("{prefix}{:02x} {}", 1 << (cpu % 8), "00 ".repeat(cpu / 8)));
}

#[test]
fn in_a_job_each_message_is_one_datagram_to_the_logger() {
    let port = Port::listening();
    let output = port.used_by(Run::job(2, program("printf", Prefix::current()))).succeeds();
    assert_eq!(port.datagrams(), messages());
    assert!(!output.stdout.contains("from") && output.stderr.is_empty(), "{output}");
}

#[test]
fn without_a_logger_messages_go_to_stderr() {
    let port = Port::deaf();
    let output = port.used_by(Run::job(2, program("printf", Prefix::current()))).succeeds();
    for message in messages() {
        output.assert_stderr(&message);
    }
    assert!(!output.stdout.contains("from"), "{output}");
}

#[test]
fn text_from_another_host_is_not_lost() {
    let Some(site) = Layout::Hosts(2).site() else { return };
    let output = site.job(2, program("printf", Prefix::current())).succeeds();
    output.assert_stderr(":   0:0] from 0\n").assert_stderr(":   1:0] from 1\n");
}

#[test]
fn gaspi_logger_on_rank_0s_host_gets_the_text_of_all_hosts() {
    let Some(site) = Layout::Hosts(2).site() else { return };
    let mut logger = site.hosts().run(0, Prefix::current().bin("gaspi_logger")).spawn();
    logger.wait_until("its banner", |logger| logger.stdout().contains("17825").then_some(()));
    let output = site.job(2, program("printf", Prefix::current())).succeeds();
    assert!(!output.stderr.contains("from"), "{output}");
    logger.wait_until("both ranks' text", |logger| {
        ["] from 0\n", "] from 1\n"].iter().all(|it| logger.stdout().contains(it)).then_some(())
    });
}

#[test]
fn logger_0_silences_a_job() {
    let port = Port::listening();
    let run = Run::job(2, program("printf", Prefix::current())).arg("silent");
    let output = port.used_by(run).succeeds();
    assert!(port.datagrams().is_empty() && output.stderr.is_empty(), "{output}");
}

#[test]
fn net_info_goes_to_stdout_and_in_1_5_to_the_logger() {
    let show = |prefix| {
        let port = Port::listening();
        let output = port.used_by(Run::new(program("printf", prefix)).arg("net_info")).succeeds();
        (output.stdout.lines().count() - 4, port.datagrams().len() - 3)
    };
    let (lines, datagrams) = show(Prefix::current());
    assert!(lines > 0 && datagrams == 0, "{lines} lines and {datagrams} datagrams");
    assert_eq!(show(Prefix::gpi2_1_5()), (0, lines));
}

#[test]
fn each_call_reports_each_kind_of_error_once_and_polls_print_nothing() {
    let output = Run::new(program("errors", Prefix::current())).succeeds();
    let expected = [
        ("gaspi_write", "77", "GASPI_ERR_INV_RANK"),
        ("gaspi_write", "99", "GASPI_ERR_INV_QUEUE"),
        ("gaspi_read", "77", "GASPI_ERR_INV_RANK"),
        ("gaspi_proc_num", "proc_num is NULL", "GASPI_ERR_NULLPTR"),
    ];
    assert_eq!(output.stderr.lines().count(), expected.len(), "{output}");
    for (line, (call, value, code)) in output.stderr.lines().zip(expected) {
        let named = line.starts_with(&format!("gaspi-rs: rank 0: {call}: "));
        assert!(named && line.contains(value) && line.ends_with(&format!("({code})")), "{output}");
    }
    assert_eq!(output.stdout, "");
}
