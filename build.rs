//! Compiles the library's few lines of C, and makes the `cdylib` export the whole C API.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

fn main() {
    let source = "src/capi/ext/format.c";
    println!("cargo::rerun-if-changed={source}");
    // Distributions may add -flto, and the objects that it gives cannot be linked with `ld -r`.
    cc::Build::new().file(source).flag("-fno-lto").compile("gaspi_format");
    link_the_cdylib();
}

/// The `gaspi_*` names are aliases made in assembly, so rustc leaves them out of its version script.
/// A second script adds them. GNU ld takes only one, so this needs the lld that comes with Rust.
fn link_the_cdylib() {
    let Some(lld) = bundled_lld() else {
        println!(
            "cargo::warning=no rust-lld: libgaspi_rs.so has only the pgaspi_* names; use make"
        );
        return;
    };
    let script = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets it")).join("aliases.map");
    fs::write(&script, "{ global: gaspi_*; };\n").expect("OUT_DIR is writable");
    // Not `rustc-cdylib-link-arg`, which cargo also applies to the crates that depend on this one.
    // scripts/link.sh gives the reasons for the last two options.
    let (lld, script) =
        (format!("-B{}", lld.display()), format!("--version-script={}", script.display()));
    for option in [&lld, "-fuse-ld=lld", "-Xlinker", &script, "-Wl,-Bsymbolic", "-Wl,-z,nodelete"] {
        println!("cargo::rustc-link-arg={option}");
    }
}

/// The folder in which the C compiler finds Rust's lld.
fn bundled_lld() -> Option<PathBuf> {
    let sysroot = Command::new(env::var_os("RUSTC")?).arg("--print=sysroot").output().ok()?.stdout;
    let rustlib = Path::new(str::from_utf8(&sysroot).ok()?.trim_end()).join("lib/rustlib");
    Some(rustlib.join(env::var_os("HOST")?).join("bin/gcc-ld")).filter(|folder| folder.is_dir())
}
