//! The ways to spread a job over nodes and transports.

use std::ffi::{OsStr, OsString};

use super::double::{self, Provider};
use super::guest::Guest;
use super::hosts::Hosts;
use super::{Prefix, Run, tools};

/// Where the ranks of a job are, and what carries their traffic.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Layout {
    /// One node, on shared memory.
    Node,
    /// One node, on the system's libfabric.
    Fabric,
    /// One node, on conda-forge's libfabric.
    CondaFabric,
    /// This many hosts, with the system's libfabric between them.
    Hosts(usize),
    /// The same with conda-forge's libfabric.
    CondaHosts(usize),
    /// One emulated node with two Soft-RoCE cards, on the system's libfabric. See [`Guest`].
    Verbs,
    /// The same with conda-forge's libfabric.
    CondaVerbs,
    /// One node, on the libfabric test double. See [`double`].
    Double(Provider),
}

impl Layout {
    /// Sets the layout up, or skips the test if something is missing.
    pub fn site(self) -> Option<Site> {
        let mut environment = Vec::new();
        match self {
            Self::Node => {}
            Self::Fabric | Self::Hosts(_) | Self::Verbs => tools::system_library("libfabric.so.1")?,
            Self::CondaFabric | Self::CondaHosts(_) | Self::CondaVerbs => {
                environment
                    .push(("LD_LIBRARY_PATH", tools::conda("libfabric")?.join("lib").into()));
            }
            Self::Double(provider) => {
                environment.push(("GASPI_RS_LIBFABRIC", double::library()?.into()));
                environment.push(("FI_DOUBLE_PROVIDER", provider.name().into()));
            }
        }
        if !matches!(self, Self::Node | Self::Hosts(_) | Self::CondaHosts(_)) {
            environment.push(("GASPI_RS_TRANSPORT", "fabric".into()));
        }
        let hosts = match self {
            Self::Hosts(count) | Self::CondaHosts(count) => Some(Hosts::new(count)?),
            _ => None,
        };
        let guest = match self {
            Self::Verbs | Self::CondaVerbs => Some(Guest::acquire()?),
            _ => None,
        };
        Some(Site { prefix: Prefix::current(), environment, hosts, guest })
    }
}

/// A layout that is ready for any number of jobs. It must outlive them.
#[derive(Debug)]
pub struct Site {
    prefix: Prefix,
    environment: Vec<(&'static str, OsString)>,
    hosts: Option<Hosts>,
    guest: Option<Guest>,
}

impl Site {
    /// Uses the `gaspi_run` of another prefix.
    pub fn prefix(self, prefix: Prefix) -> Self {
        Self { prefix, ..self }
    }

    pub fn has_hosts(&self) -> bool {
        self.hosts.is_some()
    }

    pub fn hosts(&self) -> &Hosts {
        self.hosts.as_ref().expect("this layout has one node")
    }

    pub fn guest(&self) -> &Guest {
        self.guest.as_ref().expect("this layout has no emulated machine")
    }

    /// Any command, on the first host and with the layout's environment.
    pub fn run(&self, program: impl AsRef<OsStr>) -> Run {
        let run = match (&self.hosts, &self.guest) {
            (Some(hosts), _) => hosts.run(0, program),
            (_, Some(guest)) => guest.run(program),
            _ => Run::new(program),
        };
        run.with(|command| command.envs(self.environment.clone()))
    }

    /// `gaspi_run`, on the first host, with the options that place `ranks`. More may follow.
    pub fn launcher(&self, ranks: usize) -> Run {
        let run = self.run(self.prefix.bin("gaspi_run"));
        match &self.hosts {
            None => run.arg("-n").arg(ranks.to_string()),
            Some(hosts) => {
                run.arg("--rsh").arg(hosts.rsh()).arg("-m").arg(hosts.machine_file(ranks))
            }
        }
    }

    /// A job of `ranks` that run `program`. Its arguments may follow.
    pub fn job(&self, ranks: usize, program: impl AsRef<OsStr>) -> Run {
        self.launcher(ranks).arg(program)
    }
}

/// Makes a module of tests from a `fn NAME(site: &Site)`, one test for each layout:
/// `in_layouts!(NAME)` for the three usual ones, or `in_layouts!(NAME: wide = Hosts(4), ...)`.
#[macro_export]
macro_rules! in_layouts {
    ($test:ident) => {
        $crate::in_layouts!($test: node = Node, fabric = CondaFabric, hosts = Hosts(2));
    };
    ($test:ident: $($name:ident = $layout:expr),+ $(,)?) => {
        mod $test {
            use $crate::harness::Layout::*;
            $(
                #[test]
                fn $name() {
                    if let Some(site) = $layout.site() {
                        super::$test(&site);
                    }
                }
            )+
        }
    };
}

/// The same as [`in_layouts!`], with one test for each provider of the libfabric test double.
#[macro_export]
macro_rules! on_providers {
    ($test:ident) => {
        $crate::in_layouts!(
            $test: verbs = Double($crate::harness::double::Provider::Verbs),
            efa = Double($crate::harness::double::Provider::Efa),
            cxi = Double($crate::harness::double::Provider::Cxi),
            psm3 = Double($crate::harness::double::Provider::Psm3),
            opx = Double($crate::harness::double::Provider::Opx),
        );
    };
}
