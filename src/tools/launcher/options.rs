//! The command line of `gaspi_run`.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use clap::{Arg, ArgAction, ArgMatches, Command, value_parser};

use crate::error::error;
use crate::settings::Value;
use crate::tools::messages::Binding;
use crate::tools::remote_shell::RemoteShell;
use crate::{Rank, Result};

pub struct Options {
    pub machine_file: Option<PathBuf>,
    pub ranks: Option<usize>,
    pub numa: bool,
    pub first_program: Option<OsString>,
    pub debug: bool,
    pub remote_shell: RemoteShell,
    pub tag_output: bool,
    pub timeout: Option<Duration>,
    pub binding: Binding,
    pub fail_fast: bool,
    pub keep_going: bool,
    pub program: OsString,
    pub arguments: Vec<OsString>,
}

pub fn command() -> Command {
    let flag = |name: &'static str| Arg::new(name).long(name).action(ArgAction::SetTrue);
    let option = |name: &'static str, value| Arg::new(name).long(name).value_name(value);
    let seconds = |text: &str| {
        let time = Duration::parse(text).filter(|time| time.as_secs() <= u32::MAX.into());
        time.ok_or_else(|| format!("expected {}", Duration::EXPECTED))
    };
    Command::new("gaspi_run")
        .about("Runs a GASPI program on several ranks")
        .override_usage("gaspi_run [OPTIONS] PROGRAM [ARGUMENTS]...")
        .args([
            option("nodes", "N")
                .short('n')
                .alias("np")
                .value_parser(value_parser!(Rank).range(1..))
                .help(
                    "Start N ranks: the first N of the machine file, or N on this host. Also -np",
                ),
            option("machinefile", "FILE")
                .short('m')
                .alias("hostfile")
                .value_parser(value_parser!(PathBuf))
                .help("The host of each rank: lines of HOST, HOST:COUNT or HOST slots=COUNT. Also --hostfile"),
            option("binary", "FILE")
                .short('b')
                .value_parser(value_parser!(OsString))
                .help("Another program for rank 0"),
            flag("NUMA").short('N').help("Pin each host's rank number i to its NUMA node i"),
            flag("debug").short('d').help("Run rank 0, which must be on this host, under gdb"),
            flag("ping").short('p').help("Check first that the hosts answer (always done)"),
            RemoteShell::option(),
            flag("tag-output").help("Begin each line of output with its rank"),
            option("timeout", "SECONDS")
                .value_parser(seconds)
                .help("After this time, show what each rank waits for and end the job"),
            option("bind", "core|none")
                .value_parser(["core", "none"])
                .hide_possible_values(true)
                .help("Give each rank a core of its own, in turn [default: none]"),
            option("cpus-per-rank", "N")
                .value_parser(value_parser!(u16).range(1..))
                .conflicts_with("NUMA")
                .help(
                    "Give each rank N cores of its own, and set OMP_NUM_THREADS unless it is set",
                ),
            flag("fail-fast").help("End the job when any rank fails, not only rank 0"),
            flag("keep-going")
                .conflicts_with("fail-fast")
                .help("Do not end the job when a rank has failed and all others are blocked"),
            flag("agent").hide(true),
            flag("srun-agent").hide(true),
            Arg::new("command")
                .value_name("PROGRAM")
                .value_parser(value_parser!(OsString))
                .num_args(1..)
                .trailing_var_arg(true)
                .required_unless_present_any(["agent", "srun-agent"])
                .help("The program, and the arguments that every rank gets"),
        ])
}

/// Respells the long options that `mpirun` takes with one dash, such as `-np`, for clap. The
/// program's own arguments stay as they are.
pub fn respell_mpirun_options(command: &Command, mut words: Vec<OsString>) -> Vec<OsString> {
    let with_value = || command.get_arguments().filter(|it| it.get_action().takes_values());
    let mut rest = words.iter_mut().skip(1);
    while let Some(word) = rest.next() {
        if ["-np", "-hostfile", "-machinefile"].iter().any(|option| word == option) {
            *word = format!("-{}", word.display()).into();
        }
        let word = word.to_string_lossy();
        let value_follows = match (word.strip_prefix("--"), word.strip_prefix('-')) {
            (Some(""), _) | (_, None | Some("")) => break,
            (Some(long), _) => with_value().any(|option| {
                option.get_long() == Some(long)
                    || option.get_all_aliases().is_some_and(|all| all.contains(&long))
            }),
            // In a group such as `-Nn4`, the first letter that takes a value takes the rest.
            (None, Some(letters)) => {
                let takes_value = |letter| with_value().any(|it| it.get_short() == Some(letter));
                letters.find(takes_value) == Some(letters.len() - 1)
            }
        };
        if value_follows {
            rest.next();
        }
    }
    words
}

fn binding(matches: &ArgMatches) -> Result<Binding> {
    let bind = matches.get_one::<String>("bind").map(String::as_str);
    match (matches.get_one("cpus-per-rank"), bind) {
        (Some(_), Some("none")) => Err(error!(General, "--cpus-per-rank contradicts --bind none")),
        (Some(&cores), _) => Ok(Binding::Exclusive { cores }),
        (None, Some("core")) => Ok(Binding::RoundRobin),
        (None, _) => Ok(Binding::None),
    }
}

impl Options {
    pub fn new(matches: &ArgMatches) -> Result<Self> {
        let mut words = matches.get_many::<OsString>("command").into_iter().flatten().cloned();
        Ok(Self {
            machine_file: matches.get_one("machinefile").cloned(),
            ranks: matches.get_one::<Rank>("nodes").copied().map(usize::from),
            numa: matches.get_flag("NUMA"),
            first_program: matches.get_one("binary").cloned(),
            debug: matches.get_flag("debug"),
            remote_shell: RemoteShell::from_option(matches)?,
            tag_output: matches.get_flag("tag-output"),
            timeout: matches.get_one("timeout").copied(),
            binding: binding(matches)?,
            fail_fast: matches.get_flag("fail-fast"),
            keep_going: matches.get_flag("keep-going"),
            program: words.next().unwrap_or_default(),
            arguments: words.collect(),
        })
    }
}
