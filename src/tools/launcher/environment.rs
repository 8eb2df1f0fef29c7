//! The environment that ranks get.

use std::ffi::OsString;

use crate::tools::messages::Variable;
use crate::tools::{julia, remote_shell, variable};

/// The launcher's variables, apart from those that describe its host or its login.
pub fn for_other_hosts() -> impl Iterator<Item = Variable> {
    let stays = |name: &str| {
        name.starts_with("SSH_") || ["HOSTNAME", "HOST", "DISPLAY", "XAUTHORITY"].contains(&name)
    };
    let travelling = std::env::vars_os().filter(move |(name, _)| !name.to_str().is_some_and(stays));
    travelling.map(|(name, value)| Variable { name, value })
}

pub fn set(name: &str, value: impl Into<OsString>) -> Variable {
    Variable { name: name.into(), value: value.into() }
}

/// Lets programs and Julia find this install with no set-up.
pub fn of_install() -> Vec<Variable> {
    let Some(prefix) = remote_shell::own_prefix() else { return Vec::new() };
    let mut variables = Vec::new();

    // It holds no libGPI2, whose one soname stands for two ABIs.
    let libraries = prefix.join("lib64/gaspi-rs");
    if libraries.is_dir() {
        let folders = variable("LD_LIBRARY_PATH").into_iter().chain([libraries.into()]);
        variables.push(set("LD_LIBRARY_PATH", join(folders)));
        if variable("GASPI_RS_PREFIX").is_none() {
            variables.push(set("GASPI_RS_PREFIX", &prefix));
        }
    }
    variables.extend(julia::variables(&prefix));
    variables
}

fn join(entries: impl IntoIterator<Item = OsString>) -> OsString {
    entries.into_iter().collect::<Vec<_>>().join(":".as_ref())
}
