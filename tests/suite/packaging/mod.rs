//! Installing gaspi-rs, and building against it as users do, outside the checkout.

mod build_systems;
mod cargo_alone;
mod install;
mod linking;
mod manual;
mod packages;
mod test_tools;

use std::path::{Path, PathBuf};

use crate::harness::{Output, Prefix, Run, Scratch, source};

/// Each ABI, and its prefix within an install.
const ABIS: [(&str, &str); 2] = [("1.6", ""), ("1.5", "gpi2-1.5")];

/// `make` in a folder, without the options of a `make` that runs the tests.
fn make_in(folder: &Path, start: Run) -> Run {
    let inherited = ["MAKEFLAGS", "MAKELEVEL", "PROFILE", "ABIS", "PREFIX", "DESTDIR"];
    let start = inherited.iter().fold(start, |run, name| run.with(|it| it.env_remove(name)));
    start.arg("--no-print-directory").arg("--directory").arg(folder)
}

/// A target that takes the prefix under test as it is, since other tests are using it.
fn make(target: &str) -> Run {
    let make = make_in(&source(""), Run::new("make"));
    make.args(["--old-file=all", target]).arg(assign("STAGE", Prefix::current().0))
}

fn assign(name: &str, path: impl AsRef<Path>) -> String {
    format!("{name}={}", path.as_ref().display())
}

/// Runs a program as a user who is not root.
fn unprivileged(program: &str) -> Run {
    if rustix::process::geteuid().is_root() {
        Run::new("setpriv").args(["--reuid=65534", "--regid=65534", "--clear-groups", program])
    } else {
        Run::new(program)
    }
}

/// A person's folder, which holds the test programs and perhaps a prefix.
struct Workspace {
    folder: Scratch,
    prefix: PathBuf,
}

impl Workspace {
    fn empty(prefix: &str) -> Self {
        let folder = Scratch::new();
        let programs = source("tests/programs/packaging/.");
        Run::new("cp").arg("-R").arg(programs).arg(folder.path()).succeeds();
        Self { prefix: folder.join(prefix), folder }
    }

    /// The prefix is not where it was told it would be, so each test shows that it can move.
    fn installed(prefix: &str) -> Self {
        let workspace = Self::empty(prefix);
        let destination = assign("DESTDIR", workspace.folder.path());
        make("install").arg(destination).arg(format!("PREFIX=/{prefix}")).succeeds();
        workspace
    }

    /// A script in which `$P` is a prefix within the install, and nothing else is set up.
    fn bare(&self, within: &str, script: &str) -> Run {
        let prefix: PathBuf = self.prefix.join(within).components().collect();
        let shell = Run::new("bash").args(["-euo", "pipefail", "-c", script]);
        shell.env("P", prefix).dir(self.folder.path())
    }

    /// The same after that prefix's `env.sh`.
    fn shell(&self, within: &str, script: &str) -> Run {
        self.bare(within, &format!(". \"$P/share/gaspi-rs/env.sh\"\n{script}"))
    }
}

/// Checks that a command succeeds, and runs `ring.c` on two ranks `times` times.
#[track_caller]
fn runs_rings(run: Run, abi: &str, times: usize) -> Output {
    let output = run.succeeds();
    let lines = ["rank 0 of 2 got 101", "rank 1 of 2 got 100"];
    let expected = lines.map(|line| vec![format!("{abi}: {line}"); times]).concat();
    assert_eq!(output.sorted_lines(), expected, "{output}");
    output
}
