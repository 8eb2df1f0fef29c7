//! What cargo gives without the Makefile: `libgaspi_rs.so`, and tools with no prefix around them.

use std::path::Path;
use std::time::Duration;

use super::{Workspace, runs_rings};
use crate::harness::{Run, source};

#[test]
fn cargo_installs_the_tools_and_builds_a_library_for_c() {
    let workspace = Workspace::empty("cargo");
    let target = Path::new(env!("CARGO_TARGET_TMPDIR")).parent().unwrap();
    let cargo = |words: &[&str]| {
        let cargo = Run::new(env!("CARGO")).args(words).arg("--target-dir").arg(target);
        cargo.dir(source("")).watchdog(Duration::from_secs(900))
    };
    cargo(&["install", "--locked", "--debug", "--path=."])
        .arg("--root")
        .arg(&workspace.prefix)
        .succeeds();
    cargo(&["build", "--lib"]).succeeds();

    let script = r#"PATH=$P/bin:$PATH; gaspi_info >&2; cp "$TARGET/debug/libgaspi_rs.so" .
        gcc -c ring.c -I"$CHECKOUT/include" -I"$CHECKOUT/include/gpi2-1.6"
        gcc ring.o -L. -lgaspi_rs; LD_LIBRARY_PATH=. gaspi_run -n 2 ./a.out
        gcc -shared -fPIC stand_in.c -o libother.so; gcc ring.o ./libother.so
        gaspi_run -n 2 env LD_PRELOAD=./libgaspi_rs.so ./a.out
        names() { readelf --wide --dyn-syms "$1" | awk '$7 ~ /^[0-9]+$/ { print $5, $8 }' | sort; }
        diff <(names libgaspi_rs.so) <(names "$INSTALLED")"#;
    let run = workspace.bare("", script).env("TARGET", target).env("CHECKOUT", source(""));
    let installed = crate::harness::Prefix::current().lib().join("libgaspi_rs.so");
    runs_rings(run.env("INSTALLED", installed), "1.6", 2);
}

/// Otherwise `cargo install --git URL` would ask which package is meant.
#[test]
fn no_other_package_of_the_repository_has_a_binary() {
    for package in ["bench", "fuzz", "python", "scripts/headers"] {
        let cargo = Run::new(env!("CARGO")).args(["metadata", "--no-deps", "--format-version=1"]);
        let metadata = cargo.dir(source(package)).succeeds().stdout;
        assert!(metadata.contains(r#""kind":["#), "{metadata}");
        assert!(!metadata.contains(r#""kind":["bin"]"#), "{package} has a binary");
    }
}
