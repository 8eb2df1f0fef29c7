//! Turns a plan into processes.

use std::ffi::OsString;
use std::fs::File;
use std::io::Write;
use std::net::IpAddr;
use std::os::fd::AsRawFd;
use std::os::unix::process::CommandExt;
use std::process::{Child, Stdio};
use std::sync::mpsc;
use std::time::Duration;

use rustix::fs::{MemfdFlags, memfd_create};
use rustix::process::{Resource, Rlimit, setrlimit};
use rustix::thread::{CpuSet, sched_setaffinity};

use super::cores;
use super::program::Program;
use crate::startup::hosts;
use crate::startup::protocol::Ticket;
use crate::tools::messages::Plan;
use crate::tools::{failed, processes, signals, variable};
use crate::{Rank, Result, os};

/// The address is only a hint, so a slow name server does not hold the job up.
const RESOLVER_PATIENCE: Duration = Duration::from_millis(500);

/// All that is needed to start this host's ranks, checked as far as it can be beforehand.
pub struct Setup {
    pub plan: Plan,
    program: Option<Program>,
    first_program: Option<Program>,
    cores: Vec<CpuSet>,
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
        let planned = plan.environment.iter().rfind(|variable| variable.name == "PATH");
        let search_path = planned.map(|path| path.value.clone()).or_else(|| variable("PATH"));
        let search_path = search_path.unwrap_or_else(|| "/usr/bin:/bin".into());
        let find = |name: &OsString| Program::find(name, &search_path);

        let others = plan.ranks.iter().any(|rank| *rank != 0);
        let first = plan.ranks.contains(&0).then(|| {
            let program = find(plan.first_program.as_ref().unwrap_or(&plan.program))?;
            if plan.debug { program.under_gdb(&search_path) } else { Ok(program) }
        });
        let cores = plan.bind_to_cores.then(cores::allowed).transpose();
        Ok(Self {
            first_program: first.transpose()?,
            program: others.then(|| find(&plan.program)).transpose()?,
            cores: cores.map_err(failed("finding this host's cores"))?.unwrap_or_default(),
            machines: plan.machines.as_deref().and_then(unnamed_file),
            address: plan.host.clone().and_then(own_address),
            descriptor_limit: processes::raise_descriptor_limit(),
            plan,
        })
    }

    /// Starts the host's rank number `local`. It stays in the launcher's process group, so the
    /// terminal treats it as it would any command of a pipeline.
    pub fn spawn(&self, local: usize, socket: &str, token: u128) -> Result<Child> {
        let (plan, rank): (_, Rank) = (&self.plan, self.plan.ranks[local]);
        let program = if rank == 0 { &self.first_program } else { &self.program };
        let program = program.as_ref().expect("every planned rank has its program");
        let (size, address) = (plan.size, self.address);
        let ticket = Ticket { socket: socket.to_owned(), token, rank, size, address };

        let mut command = program.command();
        command.args(&plan.arguments);
        command.envs(plan.environment.iter().map(|variable| (&variable.name, &variable.value)));
        command.env("GASPI_RANK", rank.to_string()).env("GASPI_NRANKS", size.to_string());
        command.env("GASPI_SOCKET", local.to_string()).env(Ticket::VARIABLE, ticket.to_string());
        if let Some(file) = &self.machines {
            let path = format!("/proc/{}/fd/{}", processes::own_pid(), file.as_raw_fd());
            command.env("GASPI_MFILE", path);
        }
        command.stdin(match rank {
            0 if plan.relay_input => Stdio::piped(),
            0 => Stdio::inherit(),
            _ => Stdio::null(),
        });
        if plan.relay_output && !(plan.debug && rank == 0) {
            command.stdout(Stdio::piped()).stderr(Stdio::piped());
        }
        if plan.debug && rank != 0 {
            // Ctrl-C is for the debugger.
            command.process_group(0);
        }

        let core = local.checked_rem(self.cores.len()).map(|index| self.cores[index]);
        let (agent, limit) = (std::process::id(), self.descriptor_limit);
        let prepare = move || {
            setrlimit(Resource::Nofile, limit)?;
            core.iter().try_for_each(|core| sched_setaffinity(None, core))?;
            signals::prepare_child(agent, libc::SIGKILL)
        };
        // SAFETY: `prepare` makes only system calls, which are safe after a fork.
        unsafe { command.pre_exec(prepare) }.spawn().map_err(|error| {
            // The file itself was there a moment ago.
            let missing = error.kind() == std::io::ErrorKind::NotFound;
            let part = if missing { "the interpreter of " } else { "" };
            failed(format!("cannot run {part}{} as rank {rank}", program.path.display()))(error)
        })
    }
}

/// Only scripts read this file, so a job starts without it too.
fn unnamed_file(text: &str) -> Option<File> {
    let room = rustix::process::getrlimit(Resource::Fsize).current.unwrap_or(u64::MAX);
    let mut file = File::from(memfd_create("machines", MemfdFlags::CLOEXEC).ok()?);
    (text.len() as u64 <= room && file.write_all(text.as_bytes()).is_ok()).then_some(file)
}

/// The address by which the machine file, or else ssh, knows this host.
fn own_address(name: String) -> Option<IpAddr> {
    let (sender, answer) = mpsc::channel();
    os::thread::spawn("gaspi-resolve", move || sender.send(hosts::resolve(&name))).ok()?;
    let named = answer.recv_timeout(RESOLVER_PATIENCE).ok().and_then(Result::ok);
    let connection = std::env::var("SSH_CONNECTION").unwrap_or_default();
    let dialled = connection.split(' ').nth(2).and_then(|address| address.parse().ok());
    let own = os::interfaces::addresses();
    let mut candidates = named.into_iter().flatten().chain(dialled);
    candidates.find(|address| !address.is_loopback() && own.contains(address))
}
