//! Loading libfabric without letting it change the process.

use std::ffi::{CStr, CString, c_char, c_int};
use std::mem::{MaybeUninit, transmute_copy};
use std::os::unix::ffi::OsStringExt;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use once_cell::sync::OnceCell;

use super::sys::{Any, fi_fabric_attr, fi_info, fid_fabric};
use crate::error::error;
use crate::os::dynlib::Library;
use crate::os::environment::TemporaryVariables;
use crate::{Result, settings};

/// The interface version to ask for. Older EFA cards do RDMA only from 1.18, whose structs are
/// those of 1.17.
const API_VERSION: u32 = 1 << 16 | 18;
/// The 16 KiB buffers in rxm's shared receive queue. Both numbers are rxm's own defaults.
const RECEIVES_PER_RANK: usize = 128;
const RECEIVES_MAX: usize = 4096;
/// Keeps rxm's completion queue within what cards allow.
const UNIVERSE_MAX: usize = 16384;

type GetInfo = unsafe extern "C" fn(
    u32,
    *const c_char,
    *const c_char,
    u64,
    *const fi_info,
    *mut *mut fi_info,
) -> c_int;

/// The library's exports. Everything else is reached through its objects' function tables.
pub struct Libfabric {
    pub(super) getinfo: GetInfo,
    pub(super) dupinfo: unsafe extern "C" fn(*const fi_info) -> *mut fi_info,
    pub(super) freeinfo: unsafe extern "C" fn(*mut fi_info),
    pub(super) fabric:
        unsafe extern "C" fn(*mut fi_fabric_attr, *mut *mut fid_fabric, Any) -> c_int,
    strerror: extern "C" fn(c_int) -> *const c_char,
    version: extern "C" fn() -> u32,
    /// The ranks of the job. Only the thread that initialises changes it, so it orders nothing.
    job_size: AtomicUsize,
}

impl Libfabric {
    /// Loads the library on first use, for a job of `job_size` ranks. It is never unloaded.
    pub fn get(job_size: usize) -> Result<&'static Self> {
        static LOADED: OnceCell<Libfabric> = OnceCell::new();
        let library = LOADED.get_or_try_init(|| {
            let path = settings::LIBFABRIC.get()?.unwrap_or_else(|| "libfabric.so.1".into());
            let path = CString::new(path.into_os_string().into_vec()).expect("from a C string");
            Self::load(&path).map_err(|cause| {
                error!(
                    Device,
                    "cannot load libfabric: {cause}; install it (Debian: libfabric1), or name the \
                     file in GASPI_RS_LIBFABRIC"
                )
            })
        })?;
        library.job_size.store(job_size, Relaxed);
        Ok(library)
    }

    /// Must be held during every call that sets up a provider or opens one of its objects.
    ///
    /// rxm takes its sizes only from the environment. Its completion queue has room for
    /// `FI_UNIVERSE_SIZE` connections: too few overrun it, and too many exceed what a card allows.
    ///
    /// Its connections must share a receive queue. Otherwise rxm crashes when it closes one that
    /// has an unread message, because it posts that buffer again on the freed connection.
    pub(super) fn setup_guard(&self) -> impl Sized + use<> {
        let ranks = self.job_size.load(Relaxed);
        // A peer whose threads have endpoints of their own makes several connections.
        let sizes = [
            ("FI_UNIVERSE_SIZE", (2 * ranks + 16).min(UNIVERSE_MAX).to_string()),
            ("FI_OFI_RXM_USE_SRX", "1".into()),
            ("FI_OFI_RXM_MSG_RX_SIZE", (RECEIVES_PER_RANK * ranks).min(RECEIVES_MAX).to_string()),
        ];
        (SignalGuard::new(), TemporaryVariables::set(&sizes))
    }

    fn load(path: &CStr) -> Result<Self, String> {
        /// # Safety
        /// `F` must be the type of that version of the function.
        unsafe fn find<F>(library: Library, name: &CStr, version: &CStr) -> Result<F, String> {
            let address = library.versioned_symbol(name, version).ok_or_else(|| {
                format!("it has no {name:?} of version {version:?}, so it is older than 1.9")
            })?;
            // SAFETY: the caller vouches for the type.
            Ok(unsafe { transmute_copy(&address) })
        }

        let _signals = SignalGuard::new();
        // Without these, the constructors of the PSM libraries install signal handlers.
        let quiet = ["IPATH_NO_BACKTRACE", "HFI_NO_BACKTRACE"].map(|name| (name, "1".into()));
        let _variables = TemporaryVariables::set(&quiet);
        // SAFETY: the constructors only set up the providers, and the guards undo their one side
        // effect. The versions pin the functions' types to those of the fields.
        unsafe {
            let library = Library::open(path, libc::RTLD_NOW | libc::RTLD_LOCAL)?;
            Ok(Self {
                getinfo: find(library, c"fi_getinfo", c"FABRIC_1.3")?,
                dupinfo: find(library, c"fi_dupinfo", c"FABRIC_1.3")?,
                freeinfo: find(library, c"fi_freeinfo", c"FABRIC_1.3")?,
                fabric: find(library, c"fi_fabric", c"FABRIC_1.1")?,
                strerror: find(library, c"fi_strerror", c"FABRIC_1.0")?,
                version: find(library, c"fi_version", c"FABRIC_1.0")?,
                job_size: AtomicUsize::new(1),
            })
        }
    }

    /// As in "1.17".
    pub fn version(&self) -> String {
        let version = (self.version)();
        format!("{}.{}", version >> 16, version & 0xffff)
    }

    pub(super) fn is_before(&self, major: u32, minor: u32) -> bool {
        (self.version)() < major << 16 | minor
    }

    pub(super) fn api_version(&self) -> u32 {
        API_VERSION.min((self.version)())
    }

    /// The text for an error code of either sign.
    pub fn explain(&self, code: c_int) -> String {
        // SAFETY: `fi_strerror` gives a C string for every code.
        unsafe { CStr::from_ptr((self.strerror)(code.saturating_abs())) }.to_string_lossy().into()
    }

    /// Turns the status of a set-up call into an error that names the call.
    pub(super) fn check(&self, call: &str, status: c_int) -> Result<()> {
        match -status {
            ..=0 => Ok(()),
            libc::EMFILE | libc::ENFILE => {
                Err(error!(TooManyFiles, "{call}: {}", self.explain(status)))
            }
            _ => Err(error!(Device, "{call}: {}", self.explain(status))),
        }
    }
}

/// Removes, when dropped, the signal handlers that providers installed during its life.
struct SignalGuard(Vec<(c_int, libc::sigaction)>);

impl SignalGuard {
    fn new() -> Self {
        Self((1..32).filter_map(|signal| Some((signal, disposition(signal)?))).collect())
    }
}

impl Drop for SignalGuard {
    fn drop(&mut self) {
        for (signal, before) in &self.0 {
            // The program's other threads may be installing handlers of their own.
            if disposition(*signal).is_some_and(|now| belongs_to_a_provider(now.sa_sigaction)) {
                // SAFETY: `before` came from `sigaction`.
                unsafe { libc::sigaction(*signal, before, std::ptr::null_mut()) };
            }
        }
    }
}

fn disposition(signal: c_int) -> Option<libc::sigaction> {
    let mut action = MaybeUninit::zeroed();
    // SAFETY: the call only fills `action`, for which all zeros is valid too.
    unsafe {
        (libc::sigaction(signal, std::ptr::null(), action.as_mut_ptr()) == 0)
            .then(|| action.assume_init())
    }
}

fn belongs_to_a_provider(handler: libc::sighandler_t) -> bool {
    let mut place = MaybeUninit::<libc::Dl_info>::zeroed();
    // SAFETY: `dladdr` takes any address, and on success gives the C string of a loaded file.
    let path = unsafe {
        if libc::dladdr(handler as Any, place.as_mut_ptr()) == 0 {
            return false;
        }
        CStr::from_ptr(place.assume_init().dli_fname).to_string_lossy()
    };
    let file = path.rsplit('/').next().unwrap_or_default();
    ["libfabric", "libpsm", "libinfinipath", "libucs"].iter().any(|name| file.starts_with(name))
        || file.ends_with("-fi.so")
}
