//! Which of the library's names the program has linked.

use std::ffi::CStr;
use std::mem::MaybeUninit;
use std::ptr::NonNull;

/// A static archive has no name at run time, so `scripts/link.sh` sets this in `libGPI2-stats.a`.
#[used]
#[unsafe(link_section = ".gaspi_rs_stats")]
static STATISTICS_ARCHIVE: u8 = 0;

/// Whether this code is that of `libGPI2-stats`.
pub fn is_statistics_library() -> bool {
    // SAFETY: it is a live static. The read is volatile because the compiler knows only the 0.
    let archive = unsafe { (&raw const STATISTICS_ARCHIVE).read_volatile() } != 0;
    archive || own_file_name().is_some_and(|name| name.starts_with(b"libGPI2-stats."))
}

fn own_file_name() -> Option<&'static [u8]> {
    let mut info = MaybeUninit::<libc::Dl_info>::zeroed();
    // SAFETY: `info` is writable and zero is a value for each field. A name that `dladdr` stores
    // is a C string, which lasts while this code is loaded.
    let path = unsafe {
        libc::dladdr((&raw const STATISTICS_ARCHIVE).cast(), info.as_mut_ptr());
        CStr::from_ptr(NonNull::new(info.assume_init().dli_fname.cast_mut())?.as_ptr())
    };
    path.to_bytes().rsplit(|&byte| byte == b'/').next()
}
