//! The library built for 64-bit Arm, in jobs whose ranks run under `qemu-aarch64`.
//!
//! This finds what differs in the instruction set, the calling convention and the C types. The
//! emulator keeps the host's memory order, so weak ordering is left to the loom models.

use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::c_suite::{DOWN, LARGE, Suite};
use crate::harness::{Layout, Run, source, tools};

const TARGET: &str = "aarch64-unknown-linux-gnu";

/// Builds the static library, unoptimised, with the toolchain that has Arm's standard library.
fn cross_build(toolchain: &Path, compiler: &Path) -> PathBuf {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("aarch64");
    Run::new(toolchain.join("bin/cargo"))
        .args(["rustc", "--locked", "--lib", "--no-default-features", "--crate-type", "staticlib"])
        .args(["--target", TARGET, "--target-dir"])
        .arg(&folder)
        .env("RUSTC", toolchain.join("bin/rustc"))
        .env("CARGO_PROFILE_DEV_DEBUG", "0")
        .env("CARGO_TARGET_X86_64_UNKNOWN_LINUX_GNU_LINKER", "cc")
        .env(format!("CC_{TARGET}"), compiler)
        .dir(source(""))
        .watchdog(Duration::from_secs(900))
        .succeeds();
    folder.join(TARGET).join("debug")
}

#[test]
fn three_ranks_pass_the_c_suite_in_shared_memory() {
    let (Some(toolchain), Some(compiler), Some(emulator), Some(site)) = (
        tools::conda("rust"),
        tools::program("aarch64-linux-gnu-gcc"),
        tools::program("qemu-aarch64"),
        Layout::Node.site(),
    ) else {
        return;
    };
    let output = cross_build(&toolchain, &compiler);
    let chapters = ["transfers", "notifications", "atomics", "accumulate", "reductions", "passive"];
    // As an include folder, the output makes a new library count as a change.
    let suite = Suite::new().only(chapters).without(DOWN | LARGE).rebuilt(|program| {
        let program = program.compiler(compiler).library(None).include(&output);
        program.flags([output.join("libgaspi_rs.a")]).flags(["-O0"])
    });
    let suite = suite.under([emulator]).env("QEMU_LD_PREFIX", "/usr/aarch64-linux-gnu");
    suite.env("C_TESTS_SCALE", "10").run(&site, 3);
}
