//! What all suites share: the prefix, C programs, watched commands and transport layouts.
//!
//! ```ignore
//! let program = Program::c("tests/programs/topic/ring.c").build();
//! let Some(site) = Layout::Hosts(2).site() else { return };
//! let output = site.job(4, &program).arg("100").succeeds();
//! assert!(output.stdout.contains("done"), "{output}");
//! ```
//!
//! [`in_layouts!`](crate::in_layouts) runs one test in each layout. [`Run`] starts any command and
//! kills what is left of it; [`tools`] finds outside tools or skips the test.

// A toolbox: no suite has to use every tool.
#![allow(dead_code, unused_imports)]

pub mod compile;
pub mod double;
pub mod guest;
pub mod hosts;
pub mod layout;
pub mod output;
pub mod paths;
pub mod run;
pub mod tools;

pub use compile::Program;
pub use layout::{Layout, Site};
pub use output::Output;
pub use paths::{Prefix, Scratch, source};
pub use run::{Run, Running, eventually};
