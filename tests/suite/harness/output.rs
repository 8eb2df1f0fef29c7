//! What a command left behind.

use std::fmt;
use std::process::ExitStatus;
use std::time::Duration;

/// A finished command. It displays as a full report, for the message of an assertion.
#[derive(Clone, Debug)]
pub struct Output {
    pub command: String,
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
    pub elapsed: Duration,
}

impl Output {
    #[track_caller]
    pub fn assert_success(self) -> Self {
        assert!(self.status.success(), "the command failed\n{self}");
        self
    }

    #[track_caller]
    pub fn assert_stdout(&self, text: &str) -> &Self {
        assert!(self.stdout.contains(text), "stdout lacks {text:?}\n{self}");
        self
    }

    #[track_caller]
    pub fn assert_stderr(&self, text: &str) -> &Self {
        assert!(self.stderr.contains(text), "stderr lacks {text:?}\n{self}");
        self
    }

    /// The lines of stdout, sorted, since ranks print in any order.
    pub fn sorted_lines(&self) -> Vec<&str> {
        let mut lines: Vec<_> = self.stdout.lines().collect();
        lines.sort_unstable();
        lines
    }
}

impl fmt::Display for Output {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "$ {}\n{} after {:.2?}", self.command, self.status, self.elapsed)?;
        write!(f, "--- stdout\n{}--- stderr\n{}", excerpt(&self.stdout), excerpt(&self.stderr))
    }
}

/// The first and last lines of a long text.
fn excerpt(text: &str) -> String {
    const KEPT: usize = 60;
    let mut lines: Vec<_> = text.lines().collect();
    if lines.len() > 2 * KEPT {
        lines.splice(KEPT..lines.len() - KEPT, ["[...]"]);
    }
    lines.iter().map(|line| format!("{line:.1000}\n")).collect()
}
