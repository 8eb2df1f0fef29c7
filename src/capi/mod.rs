//! The C API. An export converts its arguments, calls the runtime and maps the error.
//!
//! `scripts/headers` writes `include/` from these files, so the documentation of an export is
//! written for C programmers. To add one, write a plain `pgaspi_X` with the parameter types of
//! [`arguments`], list it in its file's `weak_aliases!`, and run `scripts/headers/run`.
//!
//! | Sources | Header |
//! |---|---|
//! | `enums.rs`, `types.rs` | `GASPI_types.h` |
//! | `standard/` | `GASPI.h` |
//! | `ext/` | `GASPI_Ext.h` |
//! | `threads.rs` | `GASPI_Threads.h` |
//! | `version.rs` | `GPI2_VERSION.h` |
//! | `rs/` | `GASPI_Rs.h` |
//! | `lowlevel/` | `GASPI_Lowlevel.h` |

#![allow(non_camel_case_types, reason = "the names are C's")]

mod abi_guard;
mod arguments;
mod call;
mod configuration;
mod enums;
mod ext;
mod last_error;
mod lowlevel;
#[cfg(feature = "abi-1-5")]
mod memory_use;
mod rs;
mod standard;
mod team;
mod threads;
mod types;
mod version;

/// Whether this build has the ABI and the behaviour of GPI-2 1.5.1.
const ABI_1_5: bool = cfg!(feature = "abi-1-5");

/// What every file of exports needs.
mod prelude {
    pub(super) use super::ABI_1_5;
    pub(super) use super::arguments::{Array, Code, Out, Small, timeout};
    pub(super) use super::call::{call, out_of_line, weak_aliases};
    pub(super) use super::enums::gaspi_return_t::GASPI_SUCCESS;
    pub(super) use super::enums::*;
    pub(super) use super::types::*;
    pub(super) use crate::error::{ensure, error};
    pub(super) use crate::observe::{self, Event, Kind};
    pub(super) use crate::runtime::{self, Runtime, fast_path};
    pub(super) use crate::{ErrorKind, Result, Timeout};
}
