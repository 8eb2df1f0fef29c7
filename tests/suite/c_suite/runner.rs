//! Builds the program in `c-tests/`, chooses cases, shares them out among jobs and reads the results.

use std::env;
use std::ffi::{OsStr, OsString};
use std::path::PathBuf;
use std::time::Duration;

use crate::harness::compile::c_files;
use crate::harness::{Output, Prefix, Program, Run, Scratch, Site};

// The traits of c-tests/support/suite.h.
pub const DOWN: u32 = 1;
pub const OWN_JOB: u32 = 2;
pub const DEATHS: u32 = 4;
pub const LARGE: u32 = 8;
pub const ON_REQUEST: u32 = 16;
pub const FORKS: u32 = 32;

/// The ranks have a watchdog for each case. This one is for a job that cannot even run that.
const WATCHDOG: Duration = Duration::from_secs(1800);

#[derive(Clone, Debug)]
struct Case {
    name: String,
    min_ranks: usize,
    traits: u32,
}

/// A choice of cases, and how to run them.
///
/// ```ignore
/// Suite::new().only(["transfers", "bound.heap"]).env("GASPI_RS_PROCESS_VM", "0").run(&site, 3);
/// ```
#[derive(Clone, Debug)]
pub struct Suite {
    program: PathBuf,
    cases: Vec<Case>,
    named: bool,
    environment: Vec<(OsString, OsString)>,
    wrapper: Vec<OsString>,
}

fn sources() -> Program {
    let mut files = c_files("c-tests").into_iter().chain(c_files("c-tests/support"));
    let first = Program::c(files.next().unwrap());
    files.fold(first, Program::source)
}

fn matches(case: &Case, pattern: &str) -> bool {
    case.name.strip_prefix(pattern).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
}

impl Suite {
    /// Every case but those that run only on request.
    pub fn new() -> Self {
        Self::with_prefix(Prefix::current(), "gaspi_rs")
    }

    /// The same with the ABI of GPI-2 1.5.1.
    pub fn gpi2_1_5() -> Self {
        Self::with_prefix(Prefix::gpi2_1_5(), "GPI2")
    }

    /// The same cases, built in another way, for another processor say. See [`Suite::under`].
    pub fn rebuilt(self, change: impl FnOnce(Program) -> Program) -> Self {
        Self { program: change(sources()).build(), ..self }
    }

    fn with_prefix(prefix: Prefix, library: &str) -> Self {
        let program = sources().prefix(prefix).library(Some(library)).build();
        let list = Run::new(&program).arg("--list").succeeds().stdout;
        let parse = |line: &str| {
            let [name, min_ranks, traits] = line.split(' ').collect::<Vec<_>>().try_into().unwrap();
            let (min_ranks, traits) = (min_ranks.parse().unwrap(), traits.parse().unwrap());
            Case { name: name.into(), min_ranks, traits }
        };
        let mut cases: Vec<_> = list.lines().map(parse).collect();
        // Cases that share an init come together.
        cases.sort_by_key(|case| (case.traits & DOWN, case.name.clone()));
        Self { program, cases, named: false, environment: Vec::new(), wrapper: Vec::new() }
    }

    pub fn program(&self) -> &PathBuf {
        &self.program
    }

    /// Keeps these chapters (`queues`) and cases (`queues.errors_in_order`), on request or not.
    #[track_caller]
    pub fn only<const N: usize>(mut self, patterns: [&str; N]) -> Self {
        for pattern in patterns {
            assert!(self.cases.iter().any(|case| matches(case, pattern)), "no case {pattern}");
        }
        self.cases.retain(|case| patterns.iter().any(|pattern| matches(case, pattern)));
        Self { named: true, ..self }
    }

    /// Leaves these chapters and cases out.
    #[track_caller]
    pub fn except<const N: usize>(mut self, patterns: [&str; N]) -> Self {
        for pattern in patterns {
            assert!(self.cases.iter().any(|case| matches(case, pattern)), "no case {pattern}");
        }
        self.cases.retain(|case| !patterns.iter().any(|pattern| matches(case, pattern)));
        self
    }

    /// Leaves out the cases with any of these traits. Without [`DOWN`] the rest need one init.
    pub fn without(mut self, traits: u32) -> Self {
        self.cases.retain(|case| case.traits & traits == 0);
        self
    }

    pub fn env(mut self, name: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> Self {
        self.environment.push((name.as_ref().into(), value.as_ref().into()));
        self
    }

    /// Starts each rank through this command.
    pub fn under(self, words: impl IntoIterator<Item: AsRef<OsStr>>) -> Self {
        Self { wrapper: words.into_iter().map(|word| word.as_ref().into()).collect(), ..self }
    }

    /// Runs the chosen cases that need no more than `ranks`, and fails the test if any fails.
    #[track_caller]
    pub fn run(&self, site: &Site, ranks: usize) -> Vec<Output> {
        self.run_with(ranks, || site.launcher(ranks))
    }

    /// The same with any launcher that sets `GASPI_RANK` and `GASPI_NRANKS`.
    #[track_caller]
    pub fn run_with(&self, ranks: usize, launcher: impl Fn() -> Run) -> Vec<Output> {
        let filter = env::var("C_TESTS").ok();
        let chosen = self.cases.iter().filter(|case| {
            let wanted = |list: &String| list.split_whitespace().any(|it| matches(case, it));
            case.min_ranks <= ranks
                && (self.named || case.traits & ON_REQUEST == 0)
                && filter.as_ref().is_none_or(wanted)
        });
        let (alone, together): (Vec<_>, Vec<_>) = chosen.partition(|it| it.traits & OWN_JOB != 0);
        assert!(filter.is_some() || alone.len() + together.len() > 0, "no case was chosen");

        let (mut outputs, mut failures) = (Vec::new(), Vec::new());
        for mut batch in [&together[..]].into_iter().chain(alone.chunks(1)) {
            // A failure ends its job. The cases after it get a new one.
            while !batch.is_empty() {
                let folder = Scratch::new();
                let names = batch.iter().map(|case| &case.name);
                let output = self.command(launcher(), &folder).args(names).output();
                let failed = first_failure(batch, ranks, &output);
                failures.extend(failed.map(|index| report(batch[index], &output)));
                batch = &batch[failed.map_or(batch.len(), |index| index + 1)..];
                outputs.push(output);
            }
        }
        assert!(failures.is_empty(), "{} failed\n\n{}", failures.len(), failures.join("\n"));
        outputs
    }

    /// A job that lacks only the names of its cases. The folder must be empty.
    pub fn command(&self, launcher: Run, folder: &Scratch) -> Run {
        let run = launcher.with(|command| command.envs(self.environment.clone()));
        run.args(&self.wrapper).arg(&self.program).arg(folder.path()).watchdog(WATCHDOG)
    }
}

fn first_failure(batch: &[&Case], ranks: usize, output: &Output) -> Option<usize> {
    let passed = |case: &&Case| {
        let line = format!("passed {}", case.name);
        output.stdout.lines().filter(|it| *it == line).count() == ranks
    };
    let ended_well = (output.status.success() || batch[0].traits & DEATHS != 0)
        && !output.stdout.contains("FAILED")
        && !output.stderr.contains("panicked");
    batch.iter().position(|case| !passed(case)).or((!ended_well).then_some(batch.len() - 1))
}

fn report(case: &Case, output: &Output) -> String {
    let stdout = output.stdout.lines().filter(|line| !line.starts_with("passed "));
    let stderr: Vec<_> = output.stderr.lines().collect();
    let lines = stdout.take(20).chain(stderr[stderr.len().saturating_sub(10)..].iter().copied());
    let text: String = lines.map(|line| format!("    {line:.400}\n")).collect();
    format!("{} ({}; `C_TESTS={0}` runs it alone)\n{text}", case.name, output.status)
}
