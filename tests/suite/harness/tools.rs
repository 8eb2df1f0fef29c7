//! Finding the outside tools that suites need, and the rule for when one is missing.

use std::env;
use std::io::Write;
use std::path::{Path, PathBuf};

const INSTALL: &str = "scripts/test-deps.sh";

/// Says that the calling test is skipped, and gives `None`. In CI it fails the test instead.
pub fn skip<T>(missing: &str, fix: &str) -> Option<T> {
    let thread = std::thread::current();
    let message = format!("{}: needs {missing}; to fix: {fix}", thread.name().unwrap_or("test"));
    assert!(env::var_os("CI").is_none(), "CI may not skip {message}");
    // Straight to the descriptor, since the test runner hides what a passing test prints.
    let _ = std::io::stderr().write_all(format!("SKIPPED {message}\n").as_bytes());
    None
}

/// A program on the `PATH` or in the system's `sbin` folders, or else a [`skip`].
pub fn program(name: &str) -> Option<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    let folders = env::split_paths(&path).chain(["/usr/sbin".into(), "/sbin".into()]);
    folders.map(|folder| folder.join(name)).find(|it| it.is_file()).or_else(|| skip(name, INSTALL))
}

/// The prefix of a conda-forge tool (`julia`, `libfabric`, `mpich`, `openmpi`), or else a [`skip`].
pub fn conda(name: &str) -> Option<PathBuf> {
    cached(name, &format!("conda-forge's {name}"))
}

/// Where `scripts/test-deps.sh` puts the tools that are not Debian's packages.
pub fn cache() -> PathBuf {
    let usual =
        || Path::new(&env::var_os("HOME").unwrap_or_default()).join(".cache/gaspi-rs/tools");
    env::var_os("GASPI_RS_TOOLS").map_or_else(usual, PathBuf::from)
}

/// A folder that `scripts/test-deps.sh` makes under `GASPI_RS_TOOLS`, or else a [`skip`].
pub fn cached(name: &str, description: &str) -> Option<PathBuf> {
    let prefix = cache().join(name);
    if prefix.is_dir() { Some(prefix) } else { skip(description, INSTALL) }
}

/// `Some` if the loader finds this soname, or else a [`skip`].
pub fn system_library(soname: &str) -> Option<()> {
    let cache = super::Run::new(program("ldconfig")?).arg("-p").succeeds().stdout;
    if cache.split_whitespace().any(|word| word == soname) {
        Some(())
    } else {
        skip(soname, INSTALL)
    }
}

/// `Some` if the tests run as root, or else a [`skip`].
pub fn root() -> Option<()> {
    if rustix::process::geteuid().is_root() { Some(()) } else { skip("root", "sudo make test") }
}
