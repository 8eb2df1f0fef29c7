//! An allgather over `MPI_COMM_WORLD` that never blocks.
//!
//! It runs on a copy of the communicator, so the program may use MPI between a `gaspi_proc_init`
//! that timed out and the next. The calls go to the profiling names, so tracers do not count them.

use std::ffi::{c_int, c_void};
use std::mem::ManuallyDrop;

use super::abi::{Handles, says};
use crate::bootstrap::backend::PolledBackend;
use crate::bootstrap::environment;
use crate::error::{ensure, error};
use crate::os::dynlib::Library;
use crate::{Rank, Result};

/// Larger than `MPI_Status` in any ABI.
type Status = [u64; 8];
type In = *const c_void;
type Out = *mut c_void;
type Counts = *const c_int;

struct Functions<H> {
    rank: unsafe extern "C" fn(H, *mut c_int) -> c_int,
    size: unsafe extern "C" fn(H, *mut c_int) -> c_int,
    copy: unsafe extern "C" fn(H, *mut H, *mut H) -> c_int,
    free: unsafe extern "C" fn(*mut H) -> c_int,
    gather: unsafe extern "C" fn(In, c_int, H, Out, c_int, H, H, *mut H) -> c_int,
    gather_uneven: unsafe extern "C" fn(In, c_int, H, Out, Counts, Counts, H, H, *mut H) -> c_int,
    test: unsafe extern "C" fn(*mut H, *mut c_int, *mut Status) -> c_int,
    probe: unsafe extern "C" fn(c_int, c_int, H, *mut c_int, *mut Status) -> c_int,
}

impl<H> Functions<H> {
    fn load(mpi: Library) -> Result<Self> {
        let missing =
            |name| error!(Environment, "this program's MPI has no {name:?}; it needs MPI 3");
        // SAFETY: each field has the type that mpi.h gives the function, with `H` for each handle.
        unsafe {
            Ok(Self {
                rank: mpi.function(c"PMPI_Comm_rank").map_err(missing)?,
                size: mpi.function(c"PMPI_Comm_size").map_err(missing)?,
                copy: mpi.function(c"PMPI_Comm_idup").map_err(missing)?,
                free: mpi.function(c"PMPI_Comm_free").map_err(missing)?,
                gather: mpi.function(c"PMPI_Iallgather").map_err(missing)?,
                gather_uneven: mpi.function(c"PMPI_Iallgatherv").map_err(missing)?,
                test: mpi.function(c"PMPI_Test").map_err(missing)?,
                probe: mpi.function(c"PMPI_Iprobe").map_err(missing)?,
            })
        }
    }
}

/// What the request under way does.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Step {
    Unused,
    Copying,
    Lengths,
    Records,
    Idle,
}

/// Everything that MPI reads or writes while a request is under way.
#[derive(Default)]
struct Buffers<H> {
    communicator: H,
    record: Vec<u8>,
    length: c_int,
    lengths: Vec<c_int>,
    starts: Vec<c_int>,
    records: Vec<u8>,
}

pub struct World<H> {
    mpi: Library,
    functions: Functions<H>,
    handles: Handles<H>,
    rank: Rank,
    size: Rank,
    step: Step,
    request: H,
    /// The record of an allgather that has yet to begin.
    next_record: Option<Vec<u8>>,
    /// They never move, and are leaked if a request is left unfinished.
    buffers: ManuallyDrop<Box<Buffers<H>>>,
}

fn check(call: &str, code: c_int) -> Result<()> {
    ensure!(code == 0, Environment, "{call} failed with the MPI error code {code}");
    Ok(())
}

impl<H: Copy + Default> World<H> {
    pub fn new(mpi: Library, handles: Handles<H>) -> Result<Self> {
        let functions = Functions::load(mpi)?;
        let (mut rank, mut size) = (0, 0);
        // SAFETY: MPI is initialised, and the handle is of its ABI.
        unsafe {
            check("MPI_Comm_rank", (functions.rank)(handles.world, &mut rank))?;
            check("MPI_Comm_size", (functions.size)(handles.world, &mut size))?;
        }
        let (rank, size) = environment::checked_place("MPI", rank.into(), size.into())?;
        let (step, request, buffers) = (Step::Unused, H::default(), ManuallyDrop::default());
        let mut world =
            Self { mpi, functions, handles, rank, size, step, request, next_record: None, buffers };
        // MPI wants collectives in one order on all ranks, so this belongs in the first call of init.
        if size > 1 {
            world.copy_communicator()?;
        }
        Ok(world)
    }

    fn copy_communicator(&mut self) -> Result<()> {
        self.step = Step::Copying;
        let copy = &raw mut self.buffers.communicator;
        // SAFETY: `copy` lies in the buffers, which outlast the request.
        let code = unsafe { (self.functions.copy)(self.handles.world, copy, &mut self.request) };
        check("MPI_Comm_idup", code)
    }

    fn gather_lengths(&mut self, record: Vec<u8>) -> Result<()> {
        self.step = Step::Lengths;
        let (buffers, byte) = (&mut **self.buffers, self.handles.byte);
        (buffers.length, buffers.record) = (record.len() as c_int, record);
        buffers.lengths = vec![0; self.size.into()];
        let (own, all) = ((&raw const buffers.length).cast(), buffers.lengths.as_mut_ptr().cast());
        let (width, ranks) = (size_of::<c_int>() as c_int, buffers.communicator);
        // SAFETY: the buffers hold one length for each rank, and outlast the request.
        check("MPI_Iallgather", unsafe {
            (self.functions.gather)(own, width, byte, all, width, byte, ranks, &mut self.request)
        })
    }

    fn gather_records(&mut self) -> Result<()> {
        let (buffers, byte) = (&mut **self.buffers, self.handles.byte);
        let mut total: c_int = 0;
        let start = |length: &c_int| {
            let end = total.checked_add(*length).filter(|_| *length >= 0)?;
            Some(std::mem::replace(&mut total, end))
        };
        let starts: Option<_> = buffers.lengths.iter().map(start).collect();
        buffers.starts =
            starts.ok_or_else(|| error!(Environment, "start-up data is over 2 GiB"))?;
        buffers.records = vec![0; total as usize];
        self.step = Step::Records;
        // SAFETY: the starts and lengths tile `records`, and the buffers outlast the request.
        check("MPI_Iallgatherv", unsafe {
            (self.functions.gather_uneven)(
                buffers.record.as_ptr().cast(),
                buffers.length,
                byte,
                buffers.records.as_mut_ptr().cast(),
                buffers.lengths.as_ptr(),
                buffers.starts.as_ptr(),
                byte,
                buffers.communicator,
                &mut self.request,
            )
        })
    }

    fn take_records(&mut self) -> Vec<Vec<u8>> {
        self.step = Step::Idle;
        let Buffers { starts, lengths, records, .. } = &**self.buffers;
        let record =
            |(start, length): (&c_int, &c_int)| &records[*start as usize..][..*length as usize];
        starts.iter().zip(lengths).map(record).map(Vec::from).collect()
    }

    fn request_is_done(&mut self) -> Result<bool> {
        let mut done = 0;
        // SAFETY: a request is under way, and the two results have room.
        let code = unsafe { (self.functions.test)(&mut self.request, &mut done, &mut [0; 8]) };
        check("MPI_Test", code).map(|()| done != 0)
    }

    /// MPI may call a send complete while it still holds the data, and send it only in a later call.
    fn make_progress(&self) -> Result<()> {
        // SAFETY: the two results have room, and a probe takes no message.
        check("MPI_Iprobe", unsafe {
            (self.functions.probe)(0, 0, self.buffers.communicator, &mut 0, &mut [0; 8])
        })
    }

    fn ensure_running(&self) -> Result<()> {
        let finalized = says(self.mpi, c"PMPI_Finalized");
        ensure!(!finalized, Environment, "MPI was finalised before gaspi_proc_init had finished");
        Ok(())
    }
}

impl<H: Copy + Default + Send> PolledBackend for World<H> {
    fn rank(&self) -> Rank {
        self.rank
    }

    fn size(&self) -> Rank {
        self.size
    }

    fn begin_allgather(&mut self, record: &[u8]) -> Result<()> {
        assert!(matches!(self.step, Step::Copying | Step::Idle), "an allgather is under way");
        self.next_record = Some(record.to_vec());
        Ok(())
    }

    fn poll_allgather(&mut self) -> Result<Option<Vec<Vec<u8>>>> {
        self.ensure_running()?;
        loop {
            let step = self.step;
            match step {
                Step::Unused => return Ok(None),
                Step::Idle => match self.next_record.take() {
                    Some(record) => self.gather_lengths(record)?,
                    None => return self.make_progress().map(|()| None),
                },
                _ if !self.request_is_done()? => return Ok(None),
                Step::Copying => self.step = Step::Idle,
                Step::Lengths => self.gather_records()?,
                Step::Records => return Ok(Some(self.take_records())),
            }
        }
    }
}

impl<H> Drop for World<H> {
    fn drop(&mut self) {
        if self.step == Step::Idle && !says(self.mpi, c"PMPI_Finalized") {
            // SAFETY: the communicator is our own copy, and no request uses it.
            unsafe { (self.functions.free)(&mut self.buffers.communicator) };
        }
        if matches!(self.step, Step::Unused | Step::Idle) {
            // SAFETY: no request uses the buffers, and neither does anything after this.
            unsafe { ManuallyDrop::drop(&mut self.buffers) };
        }
    }
}
