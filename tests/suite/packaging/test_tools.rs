//! What `scripts/test-deps.sh` does when it cannot install something.

use std::fs;

use crate::harness::{Run, Scratch, source};

/// Asks for Julia's tools, where `micromamba` is this script.
fn install_julia(folder: &Scratch, micromamba: &str) -> Run {
    folder.script(
        "bin/micromamba",
        &format!("#!/bin/sh\nmkdir \"$GASPI_RS_TOOLS/julia\"\n{micromamba}"),
    );
    let run = Run::new(source("scripts/test-deps.sh")).arg("julia");
    let path = format!("{}:/usr/bin:/bin", folder.join("bin").display());
    run.env("PATH", path).env("GASPI_RS_TOOLS", folder.join("tools"))
}

#[test]
fn a_failed_download_names_the_suites_and_the_fix_and_leaves_nothing() {
    let folder = Scratch::new();
    let output = install_julia(&folder, "exit 1").fails();
    output.assert_stdout("Could not install: julia").assert_stdout("in part: bench julia\n");
    output.assert_stdout("then run scripts/test-deps.sh");
    assert_eq!(fs::read_dir(folder.join("tools")).unwrap().count(), 0);
}

#[test]
fn an_interrupted_install_is_repeated_and_a_finished_one_is_not() {
    let folder = Scratch::new();
    install_julia(&folder, "kill -KILL $PPID").fails();
    install_julia(&folder, "exit 0").succeeds().assert_stdout("Installing");
    install_julia(&folder, "exit 1").succeeds();
}
