//! The ranks' profiles and traces, which become one report and one file once the job is over.

use std::collections::BTreeMap;
use std::path::PathBuf;

use super::console::Console;
use crate::Rank;
use crate::bootstrap::protocol::Observation;
use crate::observe::profile::Profile;
use crate::observe::{report, trace_file};
use crate::tools::wait_rows::name_ranks;
use crate::tools::{cause, trace_merge};
use crate::wire::Wire;

#[derive(Default)]
pub struct Observations {
    /// A rank's totals run on through a second init, so its latest profile is the whole.
    profiles: BTreeMap<Rank, Profile>,
    trace_folders: BTreeMap<Rank, PathBuf>,
}

impl Observations {
    pub fn add(&mut self, rank: Rank, observation: Observation) {
        match observation {
            Observation::Profile { bytes } => {
                self.profiles.extend(Profile::from_bytes(&bytes.0).map(|profile| (rank, profile)));
            }
            Observation::Trace { folder } => _ = self.trace_folders.insert(rank, folder.into()),
        }
    }

    pub fn present(&self, size: usize, console: &Console) {
        if !self.profiles.is_empty() {
            console.say(self.report(size));
        }
        if let Some(message) = self.merge_traces() {
            console.say(message);
        }
    }

    fn report(&self, size: usize) -> String {
        let profiles: Vec<_> = self.profiles.iter().map(|(rank, it)| (*rank, it)).collect();
        let mut text = format!("statistics of {}", name_ranks(self.profiles.keys().copied()));
        if profiles.len() < size {
            let absent = (0..size as Rank).filter(|rank| !self.profiles.contains_key(rank));
            text += &format!(" (none came from {})", name_ranks(absent));
        }
        report::of_job(&profiles).iter().fold(text, |text, line| text + "\n  " + line)
    }

    fn merge_traces(&self) -> Option<String> {
        let folder = self.trace_folders.values().next()?;
        let (here, elsewhere): (Vec<Rank>, Vec<Rank>) =
            self.trace_folders.keys().partition(|rank| {
                self.trace_folders[rank] == *folder && trace_file::path_of(folder, **rank).exists()
            });
        if !elsewhere.is_empty() {
            let (ranks, folder) = (name_ranks(elsewhere), folder.display());
            return Some(format!(
                "{folder} on this host lacks the trace of {ranks}; gather the files there, and run \
                 gaspi_info --merge-trace {folder}"
            ));
        }
        Some(match trace_merge::merge(folder, &here) {
            Ok(path) => format!("the job's trace is {}", path.display()),
            Err(error) => format!("cannot merge the ranks' traces: {}", cause(&error)),
        })
    }
}
