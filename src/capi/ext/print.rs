//! Text. These work in any phase.

use std::arch::naked_asm;
use std::ffi::{c_char, c_uint};
use std::io::Write;

use super::numa::local_rank;
use crate::capi::arguments::Void;
use crate::capi::configuration;
use crate::capi::prelude::*;
use crate::capi::standard::errors::phrase;
use crate::diagnostics::logger;
use crate::os::numa;

/// The most bytes of a message, its prefix included.
const MESSAGE_MAX: usize = 1023;

// Stable Rust cannot define a variadic function, so these are in format.c. The exports jump there
// with every register as the caller left it.
unsafe extern "C" {
    fn libgaspi_printf(fmt: *const c_char, ...);
    fn libgaspi_printf_to(rank: c_uint, fmt: *const c_char, ...);
    fn libgaspi_write_stdout(text: *const u8, length: usize);
}

#[cfg(target_arch = "x86_64")]
macro_rules! jump {
    () => {
        "jmp {}"
    };
}

#[cfg(target_arch = "aarch64")]
macro_rules! jump {
    () => {
        "b {}"
    };
}

/// Gives a return code in words.
///
/// Returns a static string, never NULL, which must not be changed or freed.
#[unsafe(no_mangle)]
pub extern "C" fn pgaspi_error_str(error_code: Code<gaspi_return_t>) -> gaspi_string_t {
    phrase(error_code).as_ptr().cast_mut()
}

/// Does what gaspi_printf_to does, for rank 0.
///
/// Returns nothing.
#[unsafe(naked)]
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pgaspi_printf(fmt: *const c_char) {
    naked_asm!(jump!(), sym libgaspi_printf)
}

/// Formats text as printf does, puts "[HOST:RANK:LOCAL_RANK] " before it and cuts it to 1023
/// bytes. In a job it goes to gaspi_logger on the host of the given rank, or to stderr if none
/// listens there, or nowhere if logger is 0 in the configuration. Outside a job it goes to stdout.
///
/// Returns nothing.
#[unsafe(naked)]
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pgaspi_printf_to(rank: Small<gaspi_rank_t>, fmt: *const c_char) {
    naked_asm!(jump!(), sym libgaspi_printf_to)
}

/// Prints the calling thread's CPU mask through gaspi_printf, in hexadecimal, highest byte first.
///
/// Returns nothing.
#[unsafe(no_mangle)]
pub extern "C" fn pgaspi_print_affinity_mask() -> Void {
    let mut mask = Vec::<u8>::new();
    for cpu in numa::allowed_cpus() {
        mask.resize(cpu / 8 + 1, 0);
        mask[cpu / 8] |= 1 << (cpu % 8);
    }
    let bytes: String = mask.iter().rev().map(|byte| format!("{byte:02x} ")).collect();
    print_to(0, (bytes + "\n").as_bytes());
    Void::ZERO
}

/// Where format.c hands over the formatted text. The linker keeps this name inside the library.
#[unsafe(no_mangle)]
unsafe extern "C" fn libgaspi_print(rank: Small<gaspi_rank_t>, text: *const u8, length: usize) {
    // SAFETY: format.c passes its buffer and the number of bytes that it has filled.
    print_to(rank.get(), unsafe { std::slice::from_raw_parts(text, length) });
}

/// Shows what `net_info` asks for.
pub fn network(description: &str) {
    for line in description.lines().map(|line| format!("{line}\n")) {
        if ABI_1_5 {
            print_to(0, line.as_bytes());
        } else {
            write_stdout(line.as_bytes());
        }
    }
}

fn print_to(target: gaspi_rank_t, text: &[u8]) {
    let rank = runtime::identity().map(|identity| identity.rank);
    let mut buffer = [0; MESSAGE_MAX];
    let message = compose(&mut buffer, rank, text);
    if rank.is_none() {
        write_stdout(message);
    } else if configuration::logs()
        && runtime::with(|runtime| runtime.print_at(target, message)).is_err()
    {
        // There is no such rank, or it has gone. The text is still worth having.
        logger::deliver(message);
    }
}

fn compose<'a>(buffer: &'a mut [u8], rank: Option<gaspi_rank_t>, text: &[u8]) -> &'a [u8] {
    let [rank, local_rank] = [rank, local_rank()].map(|known| known.map_or(-1, i32::from));
    let system = rustix::system::uname();
    let host = system.nodename().to_string_lossy();
    let mut rest = &mut *buffer;
    // These fail only when the buffer is full, which cuts the message.
    let _ = write!(rest, "[{host}:{rank:4}:{local_rank}] ");
    let _ = rest.write_all(text);
    let unused = rest.len();
    &buffer[..buffer.len() - unused]
}

fn write_stdout(text: &[u8]) {
    // SAFETY: the pointer and length are those of a live slice.
    unsafe { libgaspi_write_stdout(text.as_ptr(), text.len()) }
}

weak_aliases! {
    gaspi_error_str = pgaspi_error_str,
    gaspi_printf = pgaspi_printf,
    gaspi_printf_to = pgaspi_printf_to,
    gaspi_print_affinity_mask = pgaspi_print_affinity_mask,
}
