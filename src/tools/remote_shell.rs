//! Running one of these tools on another host.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::Path;
use std::process::Command;

use clap::{Arg, ArgMatches, value_parser};

use super::failed;
use crate::Result;
use crate::bootstrap::machinefile::Host;
use crate::error::error;

pub struct RemoteShell {
    program: OsString,
    options: Vec<OsString>,
    /// Whether `--rsh` was given.
    pub chosen: bool,
}

impl RemoteShell {
    pub fn option() -> Arg {
        Arg::new("rsh")
            .long("rsh")
            .value_name("COMMAND")
            .value_parser(value_parser!(OsString))
            .help("Reach other hosts with `COMMAND HOST COMMAND-LINE` [default: ssh]")
    }

    /// The option is a file, or else words that spaces separate. No shell interprets it.
    pub fn from_option(arguments: &ArgMatches) -> Result<Self> {
        let Some(text) = arguments.get_one::<OsString>("rsh") else {
            return Ok(Self { program: "ssh".into(), options: Vec::new(), chosen: false });
        };
        if Path::new(text).is_file() {
            return Ok(Self { program: text.clone(), options: Vec::new(), chosen: true });
        }
        let words = text.as_bytes().split(u8::is_ascii_whitespace).filter(|word| !word.is_empty());
        let mut words = words.map(|word| OsStr::from_bytes(word).to_owned());
        let program = words.next().ok_or_else(|| error!(General, "--rsh names no command"))?;
        Ok(Self { program, options: words.collect(), chosen: true })
    }

    /// Runs this tool with `options` on `host`, where it must have the same path.
    pub fn command(&self, host: &Host, options: &str) -> Result<Command> {
        let mut line = OsString::from("exec ");
        line.push(quote(own_path()?.as_os_str()));
        line.push(" ");
        line.push(options);
        let mut command = Command::new(&self.program);
        command.args(&self.options);
        if let Some(port) = host.port {
            command.args(["-p", &port.to_string()]);
        }
        command.arg(&host.login).arg(line);
        Ok(command)
    }
}

pub fn own_path() -> Result<std::path::PathBuf> {
    match super::COMMAND_LINE.get().and_then(|words| words.first()) {
        Some(script) => Ok(script.into()),
        None => std::env::current_exe().map_err(failed("finding this program's own file")),
    }
}

/// The install that holds this program in its `bin`.
pub fn own_prefix() -> Option<std::path::PathBuf> {
    Some(own_path().ok()?.parent()?.parent()?.into())
}

/// Quotes a word so that Bourne and C shells both read it unchanged.
fn quote(word: &OsStr) -> OsString {
    let mut quoted = vec![b'\''];
    for byte in word.as_bytes() {
        match byte {
            b'\'' | b'!' => quoted.extend([b'\'', b'\\', *byte, b'\'']),
            _ => quoted.push(*byte),
        }
    }
    quoted.push(b'\'');
    OsString::from_vec(quoted)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shell_reads_a_quoted_word_as_it_was() {
        let word = OsStr::from_bytes(b"a b'c\"$HOME`id`\\!*;\n\xff");
        let mut line = OsString::from("printf %s ");
        line.push(quote(word));
        let output = Command::new("sh").arg("-c").arg(line).output().unwrap();
        assert_eq!(output.stdout, word.as_bytes());
    }
}
