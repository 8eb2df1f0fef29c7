//! The agent of the launcher's own host. It is a fork of the launcher, which saves loading the
//! program again, and so has the standard streams to hand to the ranks.

use std::ffi::c_char;
use std::io;
use std::net::Shutdown;
use std::os::unix::net::UnixStream;

use rustix::process::{Pid, WaitOptions, waitpid};

use super::session::{self, NAME};
use super::uplink::Uplink;
use crate::tools::signals;

unsafe extern "C" {
    /// The C library's copy of `argv[0]`.
    static program_invocation_name: *mut c_char;
}

/// An agent that waits for its plan.
pub struct LocalAgent {
    pub pid: Pid,
    pub stream: UnixStream,
}

impl LocalAgent {
    /// # Safety
    /// The process has one thread.
    pub unsafe fn fork() -> io::Result<Self> {
        let (stream, theirs) = UnixStream::pair()?;
        let launcher = std::process::id();
        // SAFETY: there is no other thread whose locks or half-done work the child could inherit.
        match unsafe { libc::fork() } {
            -1 => Err(io::Error::last_os_error()),
            0 => {
                drop(stream);
                std::process::exit(serve(launcher, theirs).is_err().into())
            }
            pid => Ok(Self { pid: Pid::from_raw(pid).expect("it is not 0"), stream }),
        }
    }

    /// Ends an agent that has no ranks to run.
    pub fn dismiss(self) {
        let _ = self.stream.shutdown(Shutdown::Both);
        let _ = waitpid(Some(self.pid), WaitOptions::empty());
    }
}

fn serve(launcher: u32, stream: UnixStream) -> io::Result<()> {
    // If the launcher dies while the job is stopped, SIGCONT lets the agent clean up.
    signals::prepare_child(launcher, libc::SIGCONT)?;
    replace_command_line();
    session::run(Uplink::over_socket(stream.into())?)
}

/// Overwrites the inherited arguments, so that `pkill -f` on the launcher spares the agent.
fn replace_command_line() {
    let length = std::env::args_os().map(|word| word.len() + 1).sum();
    // SAFETY: the kernel lays the arguments end to end in writable memory. No other thread reads
    // them, and each still ends in a zero afterwards.
    let line = unsafe { std::slice::from_raw_parts_mut(program_invocation_name.cast(), length) };
    line.fill(0);
    line[..length - 1].iter_mut().zip(NAME.to_bytes()).for_each(|(place, byte)| *place = *byte);
}
