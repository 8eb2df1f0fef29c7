//! How the launcher reaches the agents of a Slurm job step.
//!
//! One `srun` starts them all, so its standard streams cannot carry each agent's messages. Instead
//! each agent listens on a TCP port and prints an [`Announcement`], which `srun` relays. The
//! launcher connects, and proves itself by sending the announced token.

use std::io::{self, Read, Write};
use std::net::{IpAddr, SocketAddr, TcpListener, TcpStream, UdpSocket};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::retry_on_intr;

use crate::bootstrap::token;

const PREFIX: &str = "gaspi-rs listens ";
const CONNECT_TIMEOUT: Duration = Duration::from_secs(20);
/// How long a connection has to send the token.
const TOKEN_TIMEOUT: Duration = Duration::from_secs(5);

pub struct Announcement {
    /// Slurm's name for the agent's node.
    pub node: String,
    address: SocketAddr,
    token: u128,
}

impl Announcement {
    pub fn parse(line: &[u8]) -> Option<Self> {
        let mut words = str::from_utf8(line).ok()?.split_once(PREFIX)?.1.split_whitespace();
        let (node, address) = (words.next()?.to_owned(), words.next()?.parse().ok()?);
        Some(Self { node, address, token: words.next()?.parse().ok()? })
    }

    pub fn connect(&self) -> io::Result<TcpStream> {
        let open = || {
            let mut stream = TcpStream::connect_timeout(&self.address, CONNECT_TIMEOUT)?;
            stream.set_nodelay(true)?;
            stream.write_all(&self.token.to_le_bytes())?;
            io::Result::Ok(stream)
        };
        open().map_err(|error| io::Error::other(format!("connecting to {}: {error}", self.address)))
    }
}

/// The agent's side. Gives `None` if stdin ends first, which means that the launcher has gone.
pub fn accept() -> io::Result<Option<TcpStream>> {
    let listener = TcpListener::bind((address_facing_srun()?, 0))?;
    let token = token::random().map_err(io::Error::other)?;
    let (node, address) = (slurm_variable("SLURMD_NODENAME")?, listener.local_addr()?);
    io::stdout().write_all(format!("{PREFIX}{node} {address} {token}\n").as_bytes())?;
    let stdin = io::stdin();
    loop {
        let mut watched =
            [PollFd::new(&stdin, PollFlags::IN), PollFd::new(&listener, PollFlags::IN)];
        retry_on_intr(|| poll(&mut watched, None))?;
        if !watched[0].revents().is_empty() {
            return Ok(None);
        }
        let (mut stream, _) = listener.accept()?;
        stream.set_read_timeout(Some(TOKEN_TIMEOUT))?;
        let mut shown = [0; size_of::<u128>()];
        if stream.read_exact(&mut shown).is_ok() && u128::from_le_bytes(shown) == token {
            stream.set_nodelay(true)?;
            return Ok(Some(stream));
        }
    }
}

/// This node's address on the route to the launcher's host. Connecting a UDP socket sends nothing.
fn address_facing_srun() -> io::Result<IpAddr> {
    let srun: IpAddr =
        slurm_variable("SLURM_LAUNCH_NODE_IPADDR")?.parse().map_err(io::Error::other)?;
    let socket = UdpSocket::bind(if srun.is_ipv4() { "0.0.0.0:0" } else { "[::]:0" })?;
    socket.connect((srun, 1))?;
    Ok(socket.local_addr()?.ip())
}

fn slurm_variable(name: &str) -> io::Result<String> {
    std::env::var(name).map_err(|_| io::Error::other(format!("srun has not set {name}")))
}
