//! Loading libfabric without letting it change the process.

use std::ffi::{CStr, CString, c_char, c_int};
use std::mem::{MaybeUninit, transmute_copy};
use std::os::unix::ffi::OsStringExt;

use once_cell::sync::OnceCell;

use super::sys::{Any, fi_fabric_attr, fi_info, fid_fabric};
use crate::error::error;
use crate::os::dynlib::Library;
use crate::os::environment::TemporaryVariables;
use crate::{Result, settings};

/// The interface that our bindings describe.
const API_VERSION: u32 = 1 << 16 | 17;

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
}

impl Libfabric {
    /// Loads the library on first use. It is never unloaded.
    pub fn get() -> Result<&'static Self> {
        static LOADED: OnceCell<Libfabric> = OnceCell::new();
        LOADED.get_or_try_init(|| {
            let path = settings::LIBFABRIC.get()?.unwrap_or_else(|| "libfabric.so.1".into());
            let path = CString::new(path.into_os_string().into_vec()).expect("from a C string");
            Self::load(&path).map_err(|cause| {
                error!(
                    Device,
                    "cannot load libfabric: {cause}; install it (Debian: libfabric1), or name the \
                     file in GASPI_RS_LIBFABRIC"
                )
            })
        })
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
pub(super) struct SignalGuard(Vec<(c_int, libc::sigaction)>);

impl SignalGuard {
    pub fn new() -> Self {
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
