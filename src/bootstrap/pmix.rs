//! Start-up under a PMIx launcher, such as Open MPI's `mpirun` or `srun --mpi=pmix`.

mod client;
mod library;

use std::ffi::CString;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError};

use super::backend::{Backend, Records};
use super::tcp::{Plan, TcpBackend};
use super::{environment, mpi};
use crate::{Rank, Result, os};
use client::Client;

/// The launcher keeps keys, even those of a failed init, so each allgather has its own. Start-ups take
/// turns, so the counter orders nothing.
static ROUND: AtomicU64 = AtomicU64::new(0);

/// A connection that lasts until exit, and the process that made it.
static HELD: Mutex<Option<(Arc<Client>, u32)>> = Mutex::new(None);

/// The version of the library that a rank would load, as one line.
pub fn survey() -> String {
    let Ok(library) = library::load() else {
        return "no library found; under mpirun or srun, ranks look for the launcher's own".into();
    };
    let Some(function) = library.symbol(c"PMIx_Get_version") else {
        return "the library is not PMIx".into();
    };
    // SAFETY: this is the signature of `PMIx_Get_version`, which needs no init and gives a static
    // C string.
    unsafe {
        let version: unsafe extern "C" fn() -> *const libc::c_char = std::mem::transmute(function);
        std::ffi::CStr::from_ptr(version()).to_string_lossy().into_owned()
    }
}

pub fn backend() -> Result<Box<dyn Backend>> {
    if let Some(backend) = without_connecting()? {
        return Ok(backend);
    }
    let client = connect()?;
    let (rank, size) = (client.rank().into(), client.job_size()?.into());
    let (rank, size) = environment::checked_place("PMIx", rank, size)?;
    Ok(Box::new(Pmix { client, rank, size }))
}

/// Open MPI 5 needs a connection of its own, and may hang if that is the process's second. On one
/// host the variables of its `mpirun` are enough for the ranks to meet.
fn without_connecting() -> Result<Option<Box<dyn Backend>>> {
    const SIZE: &str = "OMPI_COMM_WORLD_SIZE";
    let is_local = |size| environment::text("OMPI_COMM_WORLD_LOCAL_SIZE") == Some(size);
    if !environment::text(SIZE).is_some_and(is_local) || !mpi::new_open_mpi_is_to_come() {
        return Ok(None);
    }
    let (rank, size) = environment::rank_and_size("OMPI_COMM_WORLD_RANK", SIZE)?;
    let plan = Plan::new(environment::required("PMIX_NAMESPACE")?, rank, size, rank == 0)?;
    Ok(Some(TcpBackend::boxed(plan, |plan| {
        plan.find_root_here("", false);
        Ok(())
    })))
}

fn connect() -> Result<Arc<Client>> {
    let mut held = HELD.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some((client, _)) = &*held {
        return Ok(Arc::clone(client));
    }
    // PMIx starts a thread, which inherits the blocked signals of ours.
    let connecting = os::thread::spawn("gaspi-pmix", Client::connect)?;
    let client = Arc::new(connecting.join().expect("a panic aborts")?);
    // Open MPI 4 cannot start in a process that has closed a connection, nor 5 in one that has not.
    if mpi::old_open_mpi_is_to_come() {
        *held = Some((Arc::clone(&client), std::process::id()));
        // SAFETY: the C library runs or forgets the handler before it unloads this code.
        unsafe { libc::atexit(release) };
    }
    Ok(client)
}

extern "C" fn release() {
    if let Ok(mut held) = HELD.try_lock() {
        held.take_if(|(_, process)| *process == std::process::id());
    }
}

/// Dropping it disconnects from the launcher, so after init the process may end in any way.
struct Pmix {
    client: Arc<Client>,
    rank: Rank,
    size: Rank,
}

impl Backend for Pmix {
    fn rank(&self) -> Rank {
        self.rank
    }

    fn size(&self) -> Rank {
        self.size
    }

    /// Servers miscount the ranks of a fence while one disconnects, and after one has reconnected.
    fn serves_once(&self) -> bool {
        true
    }

    fn name(&self) -> &'static str {
        "PMIx"
    }

    fn allgather(&mut self, record: &[u8]) -> Result<Records> {
        let key = format!("gaspi.{}", ROUND.fetch_add(1, Relaxed));
        let key = CString::new(key).expect("no NUL in a number");
        self.client.publish(&key, record)?;
        self.client.fence()?;
        let client = Arc::clone(&self.client);
        Ok(Records::AtLauncher(Box::new(move |rank| client.bytes_of(rank.into(), &key))))
    }
}
