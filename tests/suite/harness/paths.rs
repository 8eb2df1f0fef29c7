//! The checkout, the installed prefix and scratch folders.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::{env, fs, process};

/// A path in the checkout. An absolute path stays as it is.
pub fn source(path: impl AsRef<Path>) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// A word that no other call gives, in this process or another that runs now.
pub fn unique() -> String {
    // Only counts, so it orders nothing.
    static NEXT: AtomicU32 = AtomicU32::new(0);
    format!("{}-{}", process::id(), NEXT.fetch_add(1, Relaxed))
}

/// An installation of gaspi-rs.
#[derive(Clone, Debug, Hash)]
pub struct Prefix(pub PathBuf);

impl Prefix {
    /// The prefix under test, with the ABI of GPI-2 1.6.0.
    pub fn current() -> Self {
        let root = source(env::var_os("GASPI_RS_TEST_PREFIX").unwrap_or("build/prefix".into()));
        assert!(root.is_dir(), "nothing is installed in {}; run `make`", root.display());
        Self(root)
    }

    /// Its twin with the ABI of GPI-2 1.5.1.
    pub fn gpi2_1_5() -> Self {
        Self(Self::current().join("gpi2-1.5"))
    }

    pub fn join(&self, path: impl AsRef<Path>) -> PathBuf {
        self.0.join(path)
    }

    pub fn bin(&self, tool: &str) -> PathBuf {
        self.join("bin").join(tool)
    }

    pub fn include(&self) -> PathBuf {
        self.join("include")
    }

    pub fn lib(&self) -> PathBuf {
        self.join("lib64")
    }
}

/// An empty folder outside the checkout, removed on drop.
#[derive(Debug)]
pub struct Scratch(PathBuf);

impl Scratch {
    pub fn new() -> Self {
        loop {
            // A killed test run may have left a folder with this process id.
            let path = env::temp_dir().join(format!("gaspi-test-{}", unique()));
            match fs::create_dir(&path) {
                Ok(()) => return Self(path),
                Err(error) if error.kind() == std::io::ErrorKind::AlreadyExists => {}
                Err(error) => panic!("creating {}: {error}", path.display()),
            }
        }
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    pub fn join(&self, path: impl AsRef<Path>) -> PathBuf {
        self.0.join(path)
    }

    /// Writes a file, and the folders that lead to it.
    pub fn write(&self, name: impl AsRef<Path>, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, content).unwrap();
        path
    }

    /// Writes an executable file.
    pub fn script(&self, name: impl AsRef<Path>, content: &str) -> PathBuf {
        // A child writes it: another test's fork could inherit a descriptor that we had open for
        // writing, and running the file would then fail with ETXTBSY.
        let (text, path) = (self.write(unique(), content), self.write(name, ""));
        fs::remove_file(&path).unwrap();
        assert!(process::Command::new("cp").args([&text, &path]).status().unwrap().success());
        fs::remove_file(text).unwrap();
        fs::set_permissions(&path, fs::Permissions::from_mode(0o755)).unwrap();
        path
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.0);
    }
}
