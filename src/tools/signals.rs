//! Signals, taken from a descriptor instead of by handlers.

use std::fs::File;
use std::io::{self, Read};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, FromRawFd};
use std::ptr::null_mut;

pub struct Signals(File);

#[derive(Clone, Copy)]
pub struct Received {
    pub signal: i32,
    /// The terminal sent it, so the whole process group has it.
    pub from_terminal: bool,
}

impl Signals {
    /// Blocks `signals` in this thread and in those that it starts. SIGHUP and SIGTSTP are left
    /// alone if they are ignored, as SIGHUP is under `nohup`.
    pub fn catch(signals: &[i32]) -> io::Result<Self> {
        let wanted = signals
            .iter()
            .filter(|&&it| !matches!(it, libc::SIGHUP | libc::SIGTSTP) || !ignored(it));
        let set = set_of(wanted.copied());
        // SAFETY: `set` is initialised, no handler is installed, and the descriptor is new.
        unsafe {
            // An inherited SIG_IGN would throw the children's statuses away.
            libc::signal(libc::SIGCHLD, libc::SIG_DFL);
            libc::pthread_sigmask(libc::SIG_BLOCK, &set, null_mut());
            match libc::signalfd(-1, &set, libc::SFD_CLOEXEC | libc::SFD_NONBLOCK) {
                -1 => Err(io::Error::last_os_error()),
                descriptor => Ok(Self(File::from_raw_fd(descriptor))),
            }
        }
    }

    /// Does not wait.
    pub fn next(&self) -> Option<Received> {
        let mut record = [0; size_of::<libc::signalfd_siginfo>()];
        (&self.0).read_exact(&mut record).ok()?;
        // SAFETY: the record has the structure's size, and any bytes are valid for its integers.
        let record: libc::signalfd_siginfo = unsafe { std::mem::transmute(record) };
        let from_terminal = record.ssi_code == libc::SI_KERNEL;
        Some(Received { signal: record.ssi_signo as i32, from_terminal })
    }
}

impl AsFd for Signals {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// For a child between fork and exec: unblocks all signals, and asks for `signal` when the calling
/// thread of `parent` ends. It is async-signal-safe.
pub fn prepare_child(parent: u32, signal: i32) -> io::Result<()> {
    // SAFETY: the set is initialised, and the other arguments are plain integers.
    unsafe {
        libc::pthread_sigmask(libc::SIG_SETMASK, &set_of([]), null_mut());
        libc::prctl(libc::PR_SET_PDEATHSIG, signal as libc::c_ulong);
    }
    match std::os::unix::process::parent_id() == parent {
        true => Ok(()),
        false => Err(io::Error::from_raw_os_error(libc::ESRCH)),
    }
}

/// Undoes what Rust's runtime did to SIGPIPE. It is async-signal-safe.
pub fn restore_sigpipe() {
    // SAFETY: the default action needs no handler.
    unsafe { libc::signal(libc::SIGPIPE, libc::SIG_DFL) };
}

/// Stops this process as Ctrl-Z would have, had SIGTSTP not been caught. Returns when it is continued.
pub fn suspend_self() {
    let set = set_of([libc::SIGTSTP]);
    // SAFETY: `set` is initialised, and SIGTSTP has no handler.
    unsafe {
        // The signal stays pending for this thread until it is unblocked.
        libc::raise(libc::SIGTSTP);
        libc::pthread_sigmask(libc::SIG_UNBLOCK, &set, null_mut());
        libc::pthread_sigmask(libc::SIG_BLOCK, &set, null_mut());
    }
}

/// Signals one process, which may have gone.
pub fn send(pid: i32, signal: i32) {
    if pid > 0 {
        // SAFETY: `kill` touches no memory.
        unsafe { libc::kill(pid, signal) };
    }
}

/// "signal 9 (SIGKILL)".
pub fn name(signal: i32) -> String {
    macro_rules! names {
        ($($name:ident)+) => {
            match signal {
                $(libc::$name => format!("signal {signal} ({})", stringify!($name)),)+
                _ => format!("signal {signal}"),
            }
        };
    }
    names!(SIGHUP SIGINT SIGQUIT SIGILL SIGTRAP SIGABRT SIGBUS SIGFPE SIGKILL SIGUSR1 SIGSEGV
        SIGUSR2 SIGPIPE SIGALRM SIGTERM SIGXCPU SIGXFSZ SIGSYS)
}

fn set_of(signals: impl IntoIterator<Item = i32>) -> libc::sigset_t {
    let mut set = MaybeUninit::zeroed();
    // SAFETY: `sigemptyset` initialises the set before anything reads it.
    unsafe {
        libc::sigemptyset(set.as_mut_ptr());
        for signal in signals {
            libc::sigaddset(set.as_mut_ptr(), signal);
        }
        set.assume_init()
    }
}

fn ignored(signal: i32) -> bool {
    let mut action = MaybeUninit::<libc::sigaction>::zeroed();
    // SAFETY: a null action only reads the present one, and zeros are a valid `sigaction`.
    unsafe {
        libc::sigaction(signal, std::ptr::null(), action.as_mut_ptr());
        action.assume_init().sa_sigaction == libc::SIG_IGN
    }
}
