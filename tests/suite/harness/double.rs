//! The libfabric test double in `tests/libfabric-double`, whose README has its settings.
//!
//! ```ignore
//! let Some(site) = Layout::Double(Provider::Efa).site() else { return };
//! let report = Report::of(site.job(2, program).env("FI_DOUBLE_CARDS", "up,down,up"));
//! assert!(report.rank(0).card(2).sum("write_bytes") > 0, "{report}");
//! ```

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{fmt, fs};

use super::compile::c_files;
use super::{Program, Run, Scratch, source, tools};

/// What the double imitates.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Provider {
    Verbs,
    Efa,
    Cxi,
    Psm3,
    Opx,
}

impl Provider {
    pub fn name(self) -> &'static str {
        match self {
            Self::Verbs => "verbs;ofi_rxm",
            Self::Efa => "efa",
            Self::Cxi => "cxi",
            Self::Psm3 => "psm3",
            Self::Opx => "opx",
        }
    }
}

/// Builds the shared library, or skips the test if libfabric's headers are missing.
pub fn library() -> Option<PathBuf> {
    if !Path::new("/usr/include/rdma/fabric.h").exists() {
        return tools::skip("libfabric's headers", "scripts/test-deps.sh");
    }
    let mut files = c_files("tests/libfabric-double").into_iter();
    let exports = source("tests/libfabric-double/exports.map");
    let program = Program::c(files.next().unwrap()).library(None);
    let program = program.flags(["-shared", "-fPIC", "-Wl,-Bsymbolic"]);
    let program = program.flags(["-Xlinker", "--version-script", "-Xlinker"]).flags([exports]);
    Some(files.fold(program, Program::source).build())
}

/// What the double counted in a job: a line for each domain that a rank opened.
#[derive(Clone, Debug)]
pub struct Report(Vec<BTreeMap<String, String>>);

impl Report {
    /// Runs a job on the double, which must succeed.
    #[track_caller]
    pub fn of(job: Run) -> Self {
        let folder = Scratch::new();
        let file = folder.write("report", "");
        job.env("FI_DOUBLE_REPORT", &file).succeeds();
        Self::read(&file)
    }

    /// Reads the file that `FI_DOUBLE_REPORT` named.
    pub fn read(file: &Path) -> Self {
        let pair = |word: &str| word.split_once('=').map(|it| (it.0.into(), it.1.into())).unwrap();
        let text = fs::read_to_string(file).unwrap();
        Self(text.lines().map(|line| line.split(' ').map(pair).collect()).collect())
    }

    pub fn rank(&self, rank: usize) -> Self {
        self.matching("rank", &rank.to_string())
    }

    pub fn card(&self, card: usize) -> Self {
        self.matching("card", &card.to_string())
    }

    /// The lines in which a field has this value.
    pub fn matching(&self, name: &str, value: &str) -> Self {
        Self(self.0.iter().filter(|line| line[name] == value).cloned().collect())
    }

    pub fn sum(&self, counter: &str) -> u64 {
        self.values(counter).sum()
    }

    pub fn max(&self, counter: &str) -> u64 {
        self.values(counter).max().unwrap_or(0)
    }

    fn values(&self, counter: &str) -> impl Iterator<Item = u64> {
        self.0.iter().map(move |line| line[counter].parse().unwrap())
    }
}

impl fmt::Display for Report {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        self.0.iter().try_for_each(|line| writeln!(out, "{line:?}"))
    }
}
