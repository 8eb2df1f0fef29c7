//! Compiling test programs against the prefix.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::paths::unique;
use super::{Prefix, Run, source};

/// How to build a program. Relative paths start at the top of the checkout.
#[derive(Clone, Debug, Hash)]
pub struct Program {
    compiler: OsString,
    sources: Vec<PathBuf>,
    includes: Vec<PathBuf>,
    flags: Vec<OsString>,
    prefix: Prefix,
    library: Option<String>,
}

impl Program {
    /// A C program that links `libgaspi_rs` of the current prefix, and finds it by its run path.
    pub fn c(file: impl AsRef<Path>) -> Self {
        Self {
            compiler: "cc".into(),
            sources: vec![source(file)],
            includes: Vec::new(),
            flags: Vec::new(),
            prefix: Prefix::current(),
            library: Some("gaspi_rs".into()),
        }
    }

    /// Another compiler that takes the same options, such as `c++`, `gfortran` or `mpicc`.
    pub fn compiler(self, compiler: impl AsRef<OsStr>) -> Self {
        Self { compiler: compiler.as_ref().into(), ..self }
    }

    pub fn prefix(self, prefix: Prefix) -> Self {
        Self { prefix, ..self }
    }

    /// Links `-lNAME` instead, or with `None` no library of the prefix.
    pub fn library(self, name: Option<&str>) -> Self {
        Self { library: name.map(String::from), ..self }
    }

    pub fn source(mut self, file: impl AsRef<Path>) -> Self {
        self.sources.push(source(file));
        self
    }

    pub fn include(mut self, folder: impl AsRef<Path>) -> Self {
        self.includes.push(source(folder));
        self
    }

    /// Options that follow the sources.
    pub fn flags(mut self, flags: impl IntoIterator<Item: AsRef<OsStr>>) -> Self {
        self.flags.extend(flags.into_iter().map(|flag| flag.as_ref().into()));
        self
    }

    /// Gives the executable, which is kept until a file in one of its input folders changes.
    pub fn build(&self) -> PathBuf {
        let mut hasher = DefaultHasher::new();
        self.hash(&mut hasher);
        let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("{:x}", hasher.finish()));
        let executable = folder.join(self.sources[0].file_stem().unwrap());
        fs::create_dir_all(&folder).unwrap();

        // Tests that want the same program wait for one build.
        let lock = fs::File::open(&folder).unwrap();
        rustix::fs::flock(&lock, rustix::fs::FlockOperation::LockExclusive).unwrap();
        if changed(&executable) <= self.inputs_changed() {
            // The old file may be running.
            let fresh = folder.join(unique());
            self.command().arg("-o").arg(&fresh).dir(&folder).succeeds();
            fs::rename(fresh, &executable).unwrap();
        }
        rustix::fs::flock(&lock, rustix::fs::FlockOperation::Unlock).unwrap();
        executable
    }

    fn command(&self) -> Run {
        let mut run = Run::new(&self.compiler).args(["-O1", "-g", "-Wall", "-Wextra", "-Werror"]);
        for folder in self.includes.iter().chain([&self.prefix.include()]) {
            run = run.arg("-I").arg(folder);
        }
        run = run.args(&self.sources).args(&self.flags);
        if let Some(name) = &self.library {
            let lib = self.prefix.lib();
            run = run.arg("-L").arg(&lib).args(["-Xlinker", "-rpath", "-Xlinker"]).arg(&lib);
            run = run.arg(format!("-l{name}"));
        }
        run.args(["-pthread", "-lm"])
    }

    fn inputs_changed(&self) -> Option<(i64, i64)> {
        let beside_sources = self.sources.iter().map(|file| file.parent().unwrap().to_owned());
        let folders = beside_sources.chain(self.includes.clone());
        let folders = folders.chain([self.prefix.include(), self.prefix.lib()]);
        let files = folders.flat_map(fs::read_dir).flatten().flatten();
        files.filter_map(|file| changed(&file.path())).max()
    }
}

/// The C files in a folder of the checkout.
pub fn c_files(folder: &str) -> Vec<PathBuf> {
    let entries = fs::read_dir(source(folder)).unwrap().map(|entry| entry.unwrap().path());
    let mut files: Vec<_> = entries.filter(|it| it.extension() == Some("c".as_ref())).collect();
    files.sort();
    files
}

/// The inode's change time, which unlike the modification time no copy preserves.
fn changed(file: &Path) -> Option<(i64, i64)> {
    fs::metadata(file).ok().map(|it| (it.ctime(), it.ctime_nsec()))
}
