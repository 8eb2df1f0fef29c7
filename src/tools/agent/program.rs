//! Finding the program that a rank runs.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::{Access, access};

use crate::Result;
use crate::error::{ensure, error};
use crate::tools::failed;

#[derive(Clone)]
pub struct Program {
    pub path: PathBuf,
    /// What it sees as its name.
    name: OsString,
    /// Interpreters and debuggers, with their options, that come before it on the command line.
    runner: Vec<OsString>,
}

impl Program {
    /// Looks in the folders of `search_path`, and then takes the name as a path.
    pub fn find(name: &OsStr, search_path: &OsStr) -> Result<Self> {
        let mut program = Self::locate(name, search_path)?;
        if is_bare_script(&program.path) {
            // GPI-2's launcher is a bash script, so that is the language of such programs.
            let bash = Self::locate("bash".as_ref(), search_path);
            program.runner.push(bash.map_or("/bin/sh".into(), |bash| bash.path.into()));
        }
        Ok(program)
    }

    fn locate(name: &OsStr, search_path: &OsStr) -> Result<Self> {
        let is_path = name.as_bytes().contains(&b'/');
        let folders = std::env::split_paths(search_path).filter(|_| !is_path);
        let mut candidates = folders.map(|folder| Path::new(".").join(folder).join(name));
        let runnable = |path: &PathBuf| path.is_file() && access(path, Access::EXEC_OK).is_ok();
        if let Some(path) = candidates.find(runnable) {
            return Ok(Self { path, name: name.to_owned(), runner: Vec::new() });
        }
        let path = if is_path { PathBuf::from(name) } else { Path::new(".").join(name) };
        let title = format!("cannot run {}", name.display());
        if !is_path && !path.exists() {
            return Err(error!(General, "{title}: not found in PATH or the working directory"));
        }
        access(&path, Access::EXEC_OK).map_err(failed(&title))?;
        ensure!(path.is_file(), General, "{title}: not a file");
        Ok(Self { name: path.clone().into(), path, runner: Vec::new() })
    }

    pub fn under_gdb(mut self, search_path: &OsStr) -> Result<Self> {
        let gdb = Self::locate("gdb".as_ref(), search_path)?;
        self.runner.splice(..0, [gdb.path.into(), "--args".into()]);
        Ok(self)
    }

    /// The file to execute, and the words that come before the job's arguments.
    pub fn command(&self) -> (&OsStr, Vec<&OsStr>) {
        let runner = self.runner.iter().map(OsString::as_os_str);
        match self.runner.first() {
            Some(file) => (file, runner.chain([self.path.as_os_str()]).collect()),
            None => (self.path.as_os_str(), vec![&self.name]),
        }
    }
}

/// Text that does not name its interpreter.
fn is_bare_script(path: &Path) -> bool {
    let mut start = Vec::new();
    File::open(path).and_then(|file| file.take(80).read_to_end(&mut start)).is_ok()
        && !start.starts_with(b"#!")
        && !start.contains(&0)
}
