//! Finding `libpmix`.

use std::ffi::CString;

use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

use crate::error::error;
use crate::os::ancestors;
use crate::os::dynlib::Library;
use crate::{Result, settings};

const SONAME: &str = "libpmix.so.2";

/// The library that the setting names. Otherwise one that is loaded already, or the launcher's own,
/// which is sure to suit it and is often outside the loader's path, or else the loader's choice.
pub fn load() -> Result<Library> {
    let library = match settings::PMIX_LIBRARY.get()? {
        Some(path) => open(path, 0),
        None => open(SONAME.into(), libc::RTLD_NOLOAD)
            .or_else(|missing| open(used_by_launcher().ok_or(missing)?, 0))
            .or_else(|_| open(SONAME.into(), 0)),
    };
    library.map_err(|cause| {
        error!(
            Environment,
            "the launcher speaks PMIx, but its library does not load: {cause}; \
             set GASPI_RS_PMIX_LIBRARY to the path of {SONAME}"
        )
    })
}

fn open(path: PathBuf, flags: libc::c_int) -> Result<Library, String> {
    let path = CString::new(path.into_os_string().into_vec()).map_err(|error| error.to_string())?;
    // SAFETY: PMIx does its work in `PMIx_Init`, and is made to be loaded into any process.
    unsafe { Library::open(&path, libc::RTLD_NOW | libc::RTLD_LOCAL | flags) }
}

/// The library in the nearest ancestor that has one. Only the user's own processes can be read.
fn used_by_launcher() -> Option<PathBuf> {
    ancestors::all().find_map(|process| {
        let maps = process.read("maps");
        let mut files = maps.lines().filter_map(|line| Some(&line[line.find('/')?..]));
        files.find(|file| file.contains("/libpmix.so")).map(PathBuf::from)
    })
}
