//! The command line.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::{Arg, ArgAction, Command, value_parser};

use crate::rows::selects;

/// Patterns from the command line. With none, everything is selected.
pub struct Selection(Option<Vec<String>>);

impl Selection {
    pub fn has(&self, id: &str) -> bool {
        self.0.as_ref().is_none_or(|patterns| patterns.iter().any(|it| selects(it, id)))
    }

    /// Refuses a pattern that selects none of `ids`.
    pub fn check(&self, ids: &[&str]) -> Result<()> {
        for pattern in self.0.iter().flatten() {
            let is_known = ids.iter().any(|id| selects(pattern, id));
            ensure!(is_known, "nothing is called {pattern:?}; there are: {}", ids.join(" "));
        }
        Ok(())
    }
}

pub struct Options {
    pub rows: Selection,
    pub peers: Selection,
    pub rounds: usize,
    pub slice: Duration,
    pub prefix: Option<PathBuf>,
    pub lists: bool,
    pub is_verbose: bool,
    pub publishes: bool,
}

impl Options {
    pub fn parse() -> Self {
        let option = |name, value, help| Arg::new(name).long(name).value_name(value).help(help);
        let flag = |name, help| Arg::new(name).long(name).action(ArgAction::SetTrue).help(help);
        let positive = || value_parser!(u16).range(1..);
        let matches = Command::new("make bench ARGS=")
            .about("Measures gaspi-rs beside MPI and OpenSHMEM; see docs/performance.md")
            .args([
                option("rows", "NAMES", "Only these rows; a name's first words select a group")
                    .value_delimiter(','),
                option("peers", "NAMES", "Only these peers and floors, or none")
                    .value_delimiter(','),
                option("rounds", "N", "Runs of each library in each row")
                    .value_parser(positive())
                    .default_value("9"),
                option("slice", "MS", "Milliseconds in one run")
                    .value_parser(positive())
                    .default_value("10"),
                option("prefix", "DIR", "The gaspi-rs to measure, instead of build/prefix"),
                flag("list", "Print the names of the rows and peers"),
                flag("verbose", "Print every library's time in every round"),
                flag("publish", "Write the table into docs/performance.md")
                    .conflicts_with_all(["rows", "peers"]),
            ])
            .get_matches();
        let selection = |name| Selection(matches.get_many(name).map(|it| it.cloned().collect()));
        let number = |name| *matches.get_one::<u16>(name).expect("it has a default");
        Self {
            rows: selection("rows"),
            peers: selection("peers"),
            rounds: number("rounds").into(),
            slice: Duration::from_millis(number("slice").into()),
            prefix: matches.get_one::<String>("prefix").map(PathBuf::from),
            lists: matches.get_flag("list"),
            is_verbose: matches.get_flag("verbose"),
            publishes: matches.get_flag("publish"),
        }
    }

    pub fn is_whole_run(&self) -> bool {
        self.rows.0.is_none() && self.peers.0.is_none()
    }
}
