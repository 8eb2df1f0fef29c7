//! `gaspi_logger`: shows what ranks on this host, or ranks that name one here, pass to `gaspi_printf`.

use std::net::{Ipv4Addr, UdpSocket};
use std::os::fd::AsRawFd;
use std::process::ExitCode;

use clap::{Arg, Command, value_parser};

use super::{failed, print};
use crate::{Result, log, settings};

/// The kernel grants as much of this as its limit allows.
const BUFFER_BYTES: usize = 64 << 20;

pub fn main() -> ExitCode {
    let port = Arg::new("port")
        .short('p')
        .long("port")
        .value_name("PORT")
        .value_parser(value_parser!(u16).range(1024..))
        .help("The UDP port; give ranks the same in GASPI_RS_LOGGER_PORT [default: 17825]");
    let command = Command::new("gaspi_logger").about("Prints the output of gaspi_printf").arg(port);
    super::run_tool(command, |matches| match matches.get_one("port") {
        Some(port) => listen(*port),
        None => listen(settings::LOGGER_PORT.get()?.get()),
    })
}

fn listen(port: u16) -> Result<ExitCode> {
    // Text from other hosts comes through the job, so the network has no business here.
    let socket = UdpSocket::bind((Ipv4Addr::LOCALHOST, port))
        .map_err(failed(format_args!("cannot listen on UDP port {port}")))?;
    let _ = rustix::net::sockopt::set_socket_recv_buffer_size(&socket, BUFFER_BYTES);
    print(format!("gaspi_logger: listening on UDP port {port}\n"))?;
    let (mut datagram, mut reported) = (vec![0; u16::MAX.into()], 0);
    loop {
        let length = socket.recv(&mut datagram).map_err(failed("receiving"))?;
        print(&datagram[..length])?;
        let dropped = dropped(&socket);
        if dropped > reported {
            let lost = dropped - std::mem::replace(&mut reported, dropped);
            log::raw(format!("gaspi_logger: lost {lost} messages that came too fast\n").as_bytes());
        }
    }
}

/// How many datagrams have found the socket's buffer full.
fn dropped(socket: &UdpSocket) -> u32 {
    const DROPS: usize = libc::SK_MEMINFO_DROPS as usize;
    let mut counters = [0u32; DROPS + 1];
    let mut size = size_of_val(&counters) as libc::socklen_t;
    let place = counters.as_mut_ptr().cast();
    // SAFETY: `place` points to `size` writable bytes.
    unsafe {
        libc::getsockopt(socket.as_raw_fd(), libc::SOL_SOCKET, libc::SO_MEMINFO, place, &mut size)
    };
    counters[DROPS]
}
