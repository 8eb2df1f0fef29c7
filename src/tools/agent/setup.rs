//! Turns a plan into processes.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, IsTerminal, Write};
use std::net::IpAddr;
use std::os::fd::AsRawFd;
use std::sync::mpsc;
use std::time::Duration;

use rustix::fs::{MemfdFlags, memfd_create};
use rustix::process::{Resource, Rlimit, setpgid, setrlimit};
use rustix::thread::{CpuSet, sched_setaffinity};

use super::cores;
use super::exec::{self, Strings};
use super::listener::Listener;
use super::pipes::RankStreams;
use super::program::Program;
use crate::bootstrap::hosts;
use crate::bootstrap::protocol::Ticket;
use crate::tools::messages::{Binding, Plan};
use crate::tools::{failed, julia, processes, remote_shell, signals, variable};
use crate::{Result, os};

/// The address is only a hint, so a slow name server does not hold the job up.
const RESOLVER_TIMEOUT: Duration = Duration::from_millis(500);

/// All that is needed to start this host's ranks, checked as far as it can be beforehand.
pub struct Setup {
    pub plan: Plan,
    program: Option<Program>,
    first_program: Option<Program>,
    /// The CPUs of each local rank. Empty if the ranks are not bound.
    cpus: Vec<CpuSet>,
    machines: Option<File>,
    address: Option<IpAddr>,
    descriptor_limit: Rlimit,
}

impl Setup {
    pub fn new(plan: Plan) -> Result<Self> {
        if let Some(directory) = &plan.directory {
            let doing = format!("cannot enter the working directory {}", directory.display());
            std::env::set_current_dir(directory).map_err(failed(doing))?;
        }
        if let Some(prefix) = remote_shell::own_prefix() {
            // Most programs are not Julia's, so a cache that cannot be written is no error.
            let _ = julia::write_preferences(&prefix, &plan.environment);
        }
        let planned = plan.environment.iter().rfind(|variable| variable.name == "PATH");
        let search_path = planned.map(|path| path.value.clone()).or_else(|| variable("PATH"));
        let search_path = search_path.unwrap_or_else(|| "/usr/bin:/bin".into());
        let find = |name: &OsString| Program::find(name, &search_path);

        let others = plan.ranks.iter().any(|rank| *rank != 0);
        let first = plan.ranks.contains(&0).then(|| {
            let program = find(plan.first_program.as_ref().unwrap_or(&plan.program))?;
            if plan.debug { program.under_gdb(&search_path) } else { Ok(program) }
        });
        Ok(Self {
            first_program: first.transpose()?,
            program: others.then(|| find(&plan.program)).transpose()?,
            cpus: cores::assign(plan.binding, plan.ranks.len())?,
            machines: plan.machines.as_deref().and_then(unnamed_file),
            address: plan.host.clone().and_then(own_address),
            descriptor_limit: processes::raise_descriptor_limit(),
            plan,
        })
    }

    /// Starts the host's rank number `local`. It stays in the launcher's process group, so the
    /// terminal treats it as it would any command of a pipeline.
    pub fn spawn(&self, local: usize, listener: &Listener, streams: RankStreams) -> Result<i32> {
        let (plan, rank) = (&self.plan, self.plan.ranks[local]);
        let program = if rank == 0 { &self.first_program } else { &self.program };
        let program = program.as_ref().expect("every planned rank has its program");
        let (file, words) = program.command();
        let words = words.into_iter().chain(plan.arguments.iter().map(OsString::as_os_str));

        let cpus = self.cpus.get(local);
        let agent = std::process::id();
        let prepare = || {
            streams.install()?;
            if plan.debug && rank != 0 {
                // Ctrl-C is for the debugger.
                setpgid(None, None)?;
            }
            setrlimit(Resource::Nofile, self.descriptor_limit)?;
            cpus.iter().try_for_each(|cpus| sched_setaffinity(None, cpus))?;
            signals::restore_sigpipe();
            signals::prepare_child(agent, libc::SIGKILL)
        };
        let start = || {
            let (words, environment) = (Strings::new(words)?, self.environment(local, listener)?);
            // SAFETY: `prepare` makes only system calls.
            unsafe { exec::spawn(file, &words, &environment, prepare) }
        };
        start().map_err(|error| {
            // The file itself was there a moment ago.
            let missing = error.kind() == io::ErrorKind::NotFound;
            let part = if missing { "the interpreter of " } else { "" };
            failed(format!("cannot run {part}{} as rank {rank}", program.path.display()))(error)
        })
    }

    /// Keeps Python and Fortran from holding back lines, which ending the job would lose. Python does
    /// that on pipes and files, and Fortran on files. The library sees to C's `stdout` itself.
    fn unbuffering_variables(&self) -> &'static [(&'static str, &'static str)] {
        const PYTHON: (&str, &str) = ("PYTHONUNBUFFERED", "1");
        if self.plan.relay_output {
            &[PYTHON]
        } else if io::stdout().is_terminal() {
            &[]
        } else {
            &[PYTHON, ("GFORTRAN_UNBUFFERED_PRECONNECTED", "y")]
        }
    }

    /// The agent's environment, overridden by the plan's variables and then by the rank's own.
    fn environment(&self, local: usize, listener: &Listener) -> io::Result<Strings> {
        let (rank, size, address) = (self.plan.ranks[local], self.plan.size, self.address);
        let ticket =
            Ticket { socket: listener.name.clone(), token: listener.token, rank, size, address };
        let path = |file: &File| format!("/proc/{}/fd/{}", processes::own_pid(), file.as_raw_fd());
        let own = [
            ("GASPI_RANK", rank.to_string()),
            ("GASPI_NRANKS", size.to_string()),
            ("GASPI_SOCKET", local.to_string()),
            (Ticket::VARIABLE, ticket.to_string()),
        ];
        let own = own.into_iter().chain(self.machines.iter().map(|it| ("GASPI_MFILE", path(it))));
        let mut variables: BTreeMap<_, _> = std::env::vars_os().collect();
        variables.extend(self.plan.environment.iter().cloned().map(|it| (it.name, it.value)));
        variables.extend(own.map(|(name, value)| (name.into(), value.into())));
        if let Binding::Exclusive { cores } = self.plan.binding {
            let threads = variables.entry("OMP_NUM_THREADS".into()).or_default();
            if threads.is_empty() {
                *threads = cores.to_string().into();
            }
        }
        for (name, value) in self.unbuffering_variables() {
            variables.entry(name.into()).or_insert(value.into());
        }
        Strings::new(variables.into_iter().map(|(name, value)| [name, value].join("=".as_ref())))
    }
}

/// A file in memory for `GASPI_MFILE`. Only users' scripts read it, so failing to make it is no error.
fn unnamed_file(text: &str) -> Option<File> {
    let room = rustix::process::getrlimit(Resource::Fsize).current.unwrap_or(u64::MAX);
    let mut file = File::from(memfd_create("machines", MemfdFlags::CLOEXEC).ok()?);
    (text.len() as u64 <= room && file.write_all(text.as_bytes()).is_ok()).then_some(file)
}

/// The address by which the machine file, or else ssh, knows this host.
fn own_address(name: String) -> Option<IpAddr> {
    let (sender, answer) = mpsc::channel();
    os::thread::spawn("gaspi-resolve", move || sender.send(hosts::resolve(&name))).ok()?;
    let named = answer.recv_timeout(RESOLVER_TIMEOUT).ok().and_then(Result::ok);
    let connection = std::env::var("SSH_CONNECTION").unwrap_or_default();
    let dialled = connection.split(' ').nth(2).and_then(|address| address.parse().ok());
    let own = os::interfaces::addresses();
    let mut candidates = named.into_iter().flatten().chain(dialled);
    candidates.find(|address| !address.is_loopback() && own.contains(address))
}
