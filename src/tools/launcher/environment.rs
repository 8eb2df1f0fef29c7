//! The environment that ranks get.

use std::ffi::OsString;
use std::path::Path;

use crate::tools::messages::Variable;
use crate::tools::{remote_shell, variable};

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
    let launcher = remote_shell::own_path().unwrap_or_default();
    let Some(prefix) = launcher.parent().and_then(Path::parent) else { return Vec::new() };
    let mut variables = Vec::new();

    // It holds no libGPI2, whose one soname stands for two ABIs.
    let libraries = prefix.join("lib64/gaspi-rs");
    if libraries.is_dir() {
        let folders = variable("LD_LIBRARY_PATH").into_iter().chain([libraries.into()]);
        variables.push(set("LD_LIBRARY_PATH", join(folders)));
        if variable("GASPI_RS_PREFIX").is_none() {
            variables.push(set("GASPI_RS_PREFIX", prefix));
        }
    }

    // The preferences come first to beat any that the user has set, and our package comes last to
    // give way to theirs. An empty entry stands for Julia's default path.
    let julia = prefix.join("share/gaspi-rs/julia");
    if julia.is_dir() {
        let own = variable("JULIA_LOAD_PATH").unwrap_or_default();
        let entries = [julia.join("preferences").into(), own, julia.join("packages").into()];
        variables.push(set("JULIA_LOAD_PATH", join(entries)));
    }
    variables
}

fn join(entries: impl IntoIterator<Item = OsString>) -> OsString {
    entries.into_iter().collect::<Vec<_>>().join(":".as_ref())
}
