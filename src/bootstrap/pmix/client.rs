//! The few PMIx calls that start-up needs. Their ABI has been the same since PMIx 2.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::ptr::{null, null_mut};

use super::library;
use crate::Result;
use crate::error::{ensure, error};

const RANK_WILDCARD: u32 = u32::MAX - 1;
const SCOPE_GLOBAL: u8 = 3;
const TYPE_BOOL: u16 = 1;
const TYPE_UINT32: u16 = 14;
const TYPE_BYTE_OBJECT: u16 = 27;

/// `pmix_proc_t`
#[derive(Clone, Copy)]
#[repr(C)]
struct Process {
    namespace: [u8; 256],
    rank: u32,
}

/// `pmix_value_t`
#[repr(C)]
struct Value {
    kind: u16,
    data: Data,
}

#[repr(C)]
union Data {
    flag: bool,
    uint32: u32,
    bytes: Bytes,
    largest: [u64; 3],
}

/// `pmix_byte_object_t`
#[derive(Clone, Copy)]
#[repr(C)]
struct Bytes {
    start: *mut u8,
    size: usize,
}

/// `pmix_info_t`
#[repr(C)]
struct Info {
    key: [u8; 512],
    flags: u32,
    value: Value,
}

type Key = *const c_char;

struct Functions {
    init: unsafe extern "C" fn(*mut Process, *mut Info, usize) -> c_int,
    finalize: unsafe extern "C" fn(*const Info, usize) -> c_int,
    put: unsafe extern "C" fn(u8, Key, *mut Value) -> c_int,
    commit: unsafe extern "C" fn() -> c_int,
    fence: unsafe extern "C" fn(*const Process, usize, *const Info, usize) -> c_int,
    get: unsafe extern "C" fn(*const Process, Key, *const Info, usize, *mut *mut Value) -> c_int,
    error_string: unsafe extern "C" fn(c_int) -> *const c_char,
}

impl Functions {
    fn load() -> Result<Self> {
        let library = library::load()?;
        let missing = |name| error!(Environment, "the PMIx library has no {name:?}");
        // SAFETY: each field has the type that pmix.h gives the function.
        unsafe {
            Ok(Self {
                init: library.function(c"PMIx_Init").map_err(missing)?,
                finalize: library.function(c"PMIx_Finalize").map_err(missing)?,
                put: library.function(c"PMIx_Put").map_err(missing)?,
                commit: library.function(c"PMIx_Commit").map_err(missing)?,
                fence: library.function(c"PMIx_Fence").map_err(missing)?,
                get: library.function(c"PMIx_Get").map_err(missing)?,
                error_string: library.function(c"PMIx_Error_string").map_err(missing)?,
            })
        }
    }

    fn check(&self, doing: &str, status: c_int) -> Result<()> {
        // SAFETY: the function gives a static string for any status.
        let text = || unsafe { CStr::from_ptr((self.error_string)(status)) }.to_string_lossy();
        ensure!(status == 0, Environment, "{doing} through PMIx: {} ({status})", text());
        Ok(())
    }
}

/// A connection to the launcher. PMIx counts them, so an MPI may have one too.
pub struct Client {
    functions: Functions,
    me: Process,
}

impl Client {
    pub fn connect() -> Result<Self> {
        let functions = Functions::load()?;
        let mut me = Process { namespace: [0; 256], rank: 0 };
        // SAFETY: `me` is a place for the result, and the list of options is empty.
        let status = unsafe { (functions.init)(&mut me, null_mut(), 0) };
        functions.check("reaching the launcher", status)?;
        Ok(Self { functions, me })
    }

    pub fn rank(&self) -> u32 {
        self.me.rank
    }

    pub fn job_size(&self) -> Result<u32> {
        let data = self.get(RANK_WILDCARD, c"pmix.job.size", TYPE_UINT32)?;
        // SAFETY: `get` checked the type.
        Ok(unsafe { data.uint32 })
    }

    pub fn publish(&self, key: &CStr, bytes: &[u8]) -> Result<()> {
        let bytes = Bytes { start: bytes.as_ptr().cast_mut(), size: bytes.len() };
        let mut value = Value { kind: TYPE_BYTE_OBJECT, data: Data { bytes } };
        // SAFETY: PMIx copies the key and the bytes during the call, and writes to neither.
        let status = unsafe { (self.functions.put)(SCOPE_GLOBAL, key.as_ptr(), &mut value) };
        self.functions.check("publishing", status)?;
        // SAFETY: the library is initialised.
        self.functions.check("publishing", unsafe { (self.functions.commit)() })
    }

    /// Waits for all ranks, and brings what they published to this node.
    pub fn fence(&self) -> Result<()> {
        const COLLECT: &[u8] = b"pmix.collect";
        let value = Value { kind: TYPE_BOOL, data: Data { flag: true } };
        let mut collect = Info { key: [0; 512], flags: 0, value };
        collect.key[..COLLECT.len()].copy_from_slice(COLLECT);
        let all = Process { rank: RANK_WILDCARD, ..self.me };
        // SAFETY: both lists have the one element that their counts say.
        let status = unsafe { (self.functions.fence)(&all, 1, &collect, 1) };
        self.functions.check("waiting for the other ranks", status)
    }

    pub fn bytes_of(&self, rank: u32, key: &CStr) -> Result<Vec<u8>> {
        let data = self.get(rank, key, TYPE_BYTE_OBJECT)?;
        // SAFETY: `get` checked the type. The bytes are null or a `malloc` block that is now ours.
        unsafe {
            let Bytes { start, size } = data.bytes;
            let bytes =
                (!start.is_null()).then(|| std::slice::from_raw_parts(start, size).to_vec());
            libc::free(start.cast());
            Ok(bytes.unwrap_or_default())
        }
    }

    fn get(&self, rank: u32, key: &CStr, kind: u16) -> Result<Data> {
        let (process, mut place) = (Process { rank, ..self.me }, null_mut());
        // SAFETY: the pointers are valid during the call, and the list of options is empty.
        let status = unsafe { (self.functions.get)(&process, key.as_ptr(), null(), 0, &mut place) };
        self.functions.check(&format!("getting {key:?}"), status)?;
        // SAFETY: after a success, `place` is a `malloc` block with a value, and is ours.
        let value = unsafe {
            let value = place.read();
            libc::free(place.cast::<c_void>());
            value
        };
        ensure!(value.kind == kind, Environment, "PMIx gave {key:?} the type {}", value.kind);
        Ok(value.data)
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        // SAFETY: it matches the `PMIx_Init` of `connect`, and the list of options is empty.
        unsafe { (self.functions.finalize)(null(), 0) };
    }
}
