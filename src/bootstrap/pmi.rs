//! Start-up under a PMI launcher, such as MPICH's `mpiexec` or `srun --mpi=pmi2`.
//!
//! PMI-2 servers also speak version 1 of the wire protocol, which has all that we need.

pub mod reply;

use std::fs::File;
use std::io::{self, BufReader};
use std::net::TcpStream;
use std::os::fd::{FromRawFd, OwnedFd, RawFd};
use std::os::unix::fs::FileTypeExt;
use std::sync::{Mutex, MutexGuard, PoisonError};

use self::reply::Reply;
use super::backend::{Backend, Records};
use super::tcp::send_all;
use super::{environment, mpi};
use crate::error::ensure;
use crate::wire::Wire;
use crate::{Error, ErrorKind, Rank, Result};

/// The bytes of a record in one value. In hexadecimal, the command fits the 1024 that servers read.
const PIECE_MAX: usize = 320;

/// A launcher gives each process one connection, so it lasts until the process exits.
static CLIENT: Mutex<Option<Client>> = Mutex::new(None);

fn client() -> MutexGuard<'static, Option<Client>> {
    CLIENT.lock().unwrap_or_else(PoisonError::into_inner)
}

pub fn backend() -> Result<Box<dyn Backend>> {
    let mut client = client();
    let client = match &mut *client {
        Some(client) => client,
        none => {
            let connected = Client::connect()?;
            // SAFETY: the C library runs or forgets the handler before it unloads this code.
            unsafe { libc::atexit(finalize) };
            none.insert(connected)
        }
    };
    Ok(Box::new(Pmi { rank: client.rank, size: client.size }))
}

/// A launcher ends the job when a process exits without sending `finalize`.
extern "C" fn finalize() {
    // While it is locked, other ranks wait for this one, and the job should indeed end.
    let Ok(mut client) = CLIENT.try_lock() else { return };
    if let Some(mut client) = client.take_if(|client| client.process == std::process::id()) {
        // An MPI that shares the connection may have closed it already.
        let _ = client.ask("finalize", "finalize_ack");
    }
}

/// Makes the launcher end the job with `status`, if this process talks to one.
pub fn abort(status: u8) {
    if let Ok(client) = CLIENT.try_lock()
        && let Some(client) = client.as_ref().filter(|client| client.process == std::process::id())
    {
        let _ =
            send_all(client.socket.get_ref(), format!("cmd=abort exitcode={status}\n").as_bytes());
    }
}

struct Pmi {
    rank: Rank,
    size: Rank,
}

impl Backend for Pmi {
    fn rank(&self) -> Rank {
        self.rank
    }

    fn size(&self) -> Rank {
        self.size
    }

    fn name(&self) -> &'static str {
        "PMI"
    }

    fn allgather(&mut self, record: &[u8]) -> Result<Records> {
        with_client(|client| client.put_and_wait(record))?;
        Ok(Records::AtLauncher(Box::new(|rank| with_client(|client| client.get_record(rank)))))
    }
}

fn with_client<T>(call: impl FnOnce(&mut Client) -> io::Result<T>) -> Result<T> {
    client().as_mut().ok_or(io::Error::other("the process is exiting")).and_then(call).map_err(
        |error| {
            Error::os(ErrorKind::Environment, "exchanging data through the launcher's PMI", error)
        },
    )
}

struct Client {
    socket: BufReader<File>,
    process: u32,
    rank: Rank,
    size: Rank,
    store: String,
    piece_size: usize,
    /// A key can be put only once, so each allgather has its own.
    round: u64,
}

impl Client {
    fn connect() -> Result<Self> {
        let name = if environment::text("PMI_FD").is_some() { "PMI_FD" } else { "PMI_PORT" };
        let value = environment::required(name)?;
        ensure!(
            !mpi::is_finalized(),
            Environment,
            "MPI_Finalize has closed the connection to the launcher; call gaspi_proc_init before it"
        );
        let failed = |error| {
            let doing = format_args!("reaching the launcher through {name}={value}");
            Error::os(ErrorKind::Environment, doing, error)
        };
        let mut client;
        if name == "PMI_FD" {
            let socket = inherited_socket(environment::number(name, 0..=RawFd::MAX)?);
            client = Self::new(socket.map_err(failed)?);
            (client.rank, client.size) = environment::rank_and_size("PMI_RANK", "PMI_SIZE")?;
        } else {
            let id = environment::number("PMI_ID", 0..=u32::MAX)?;
            client = Self::new(OwnedFd::from(TcpStream::connect(&value).map_err(failed)?).into());
            let (rank, size) = client.introduce(id).map_err(failed)?;
            (client.rank, client.size) = environment::checked_place("PMI", rank, size)?;
        }
        client.open_store().map_err(failed)?;
        Ok(client)
    }

    fn new(socket: File) -> Self {
        let (socket, process) = (BufReader::new(socket), std::process::id());
        Self { socket, process, rank: 0, size: 1, store: String::new(), piece_size: 1, round: 0 }
    }

    /// Gives the rank and the size, which a launcher that is reached by port states this way.
    fn introduce(&mut self, id: u32) -> io::Result<(i64, i64)> {
        self.ask(&format!("initack pmiid={id}"), "initack")?;
        let size = self.reply("set")?.parse("size")?;
        let rank = self.reply("set")?.parse("rank")?;
        self.reply("set").map(|_debug| (rank, size))
    }

    fn open_store(&mut self) -> io::Result<()> {
        self.ask("init pmi_version=1 pmi_subversion=1", "response_to_init")?;
        let digits: usize = self.ask("get_maxes", "maxes")?.parse("vallen_max")?;
        self.piece_size = (digits.saturating_sub(1) / 2).clamp(1, PIECE_MAX);
        self.store = self.ask("get_my_kvsname", "my_kvsname")?.parse("kvsname")?;
        Ok(())
    }

    fn put_and_wait(&mut self, record: &[u8]) -> io::Result<()> {
        self.round += 1;
        for (index, piece) in record.to_vec().to_bytes().chunks(self.piece_size).enumerate() {
            let value: String = piece.iter().map(|byte| format!("{byte:02x}")).collect();
            self.ask(&format!("put {} value={value}", self.key(self.rank, index)), "put_result")?;
        }
        self.ask("barrier_in", "barrier_out").map(drop)
    }

    fn get_record(&mut self, rank: Rank) -> io::Result<Vec<u8>> {
        reply::join_record(|index| {
            self.ask(&format!("get {}", self.key(rank, index)), "get_result")
        })
    }

    fn key(&self, rank: Rank, index: usize) -> String {
        format!("kvsname={} key=gaspi-{}-{rank}-{index}", self.store, self.round)
    }

    fn ask(&mut self, command: &str, expected: &str) -> io::Result<Reply> {
        send_all(self.socket.get_ref(), format!("cmd={command}\n").as_bytes())?;
        self.reply(expected)
    }

    fn reply(&mut self, expected: &str) -> io::Result<Reply> {
        Reply::read(&mut self.socket, expected)
    }
}

/// A copy of a descriptor, which stays ours if the program closes the original. The original is
/// closed on exec, so that no program that this rank starts can speak for it.
fn inherited_socket(number: RawFd) -> io::Result<File> {
    // SAFETY: duplicating changes nothing about the original, and fails if there is none.
    let copy = unsafe { libc::fcntl(number, libc::F_DUPFD_CLOEXEC, 3) };
    // SAFETY: a result that is not negative is a new descriptor, which nothing else owns.
    let file = (copy >= 0).then(|| unsafe { File::from_raw_fd(copy) });
    match file {
        Some(file) if file.metadata()?.file_type().is_socket() => {
            // SAFETY: the flag changes nothing within this process.
            unsafe { libc::fcntl(number, libc::F_SETFD, libc::FD_CLOEXEC) };
            Ok(file)
        }
        None if io::Error::last_os_error().raw_os_error() != Some(libc::EBADF) => {
            Err(io::Error::last_os_error())
        }
        _ => Err(io::Error::other("that is no open socket; a wrapper may have closed it")),
    }
}
