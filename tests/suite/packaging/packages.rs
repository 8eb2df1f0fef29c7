//! The tarball, and an install from a fresh clone.

use std::fs;
use std::path::Path;
use std::time::Duration;

use super::{Workspace, assign, make, make_in, runs_rings};
use crate::harness::{Run, source, tools};

/// The examples check their own results. The `PATH` has no Rust of rustup's.
fn runs_the_examples(workspace: &Workspace) {
    let shell = |within, script| workspace.shell(within, script).env("PATH", "/usr/bin:/bin");
    let heat =
        r#"gcc -O2 "$P/share/gaspi-rs/examples/heat.c" -lgaspi_rs -lm; gaspi_run -n 4 ./a.out"#;
    shell("", heat).succeeds();
    runs_rings(shell("gpi2-1.5", "gcc ring.c -lGPI2; gaspi_run -n 2 ./a.out"), "1.5", 1);

    let Some(julia) = tools::conda("julia") else { return };
    let script = r#""$P/bin/gaspi_run" -n 2 "$JULIA" "$P/share/gaspi-rs/examples/ring.jl""#;
    let run = workspace.bare("", script).env("JULIA", julia.join("bin/julia"));
    // The empty entry keeps the precompiled standard library.
    run.env("JULIA_DEPOT_PATH", workspace.folder.join("depot:")).succeeds();
}

#[test]
fn the_tarball_works_wherever_it_is_unpacked() {
    let workspace = Workspace::empty("moved here");
    make("dist").arg(assign("DIST", workspace.folder.path())).succeeds();
    let unpack = r#"tar -xf gaspi-rs-*.tar.gz; mv gaspi-rs-*/ "$P"
        ls "$P"/share/doc/gaspi-rs/LICENSE-{MIT,APACHE} >&2
        find "$P" -xtype l -o -lname '/*'
        grep -rlIF "$CHECKOUT" "$P" || true"#;
    let leads_outside = workspace.bare("", unpack).env("CHECKOUT", source("")).succeeds();
    assert_eq!(leads_outside.stdout, "");
    runs_the_examples(&workspace);
}

/// This tests the last commit, so it notices a file that was never added.
#[test]
fn a_fresh_clone_installs_and_can_then_be_deleted() {
    let Some(git) = tools::program("git") else { return };
    if !source(".git").exists() {
        tools::skip::<()>("a git checkout", "git clone");
        return;
    }
    let workspace = Workspace::empty("prefix");
    let clone = workspace.folder.join("the clone");
    let url = format!("file://{}", source("").display());
    Run::new(git).args(["clone", "--quiet", "--depth=1", &url]).arg(&clone).succeeds();

    // The clone is unoptimised, to build quickly. It has a target folder of its own, because cargo
    // gives a cdylib's files the same names in every copy of the source.
    let options = fs::read_to_string(source("build/options")).unwrap_or("release".into());
    let profile = options.split(' ').next().unwrap();
    let settings = "opt-level = 0\ncodegen-units = 7\ndebug = false\nincremental = false";
    workspace.folder.write(".cargo/config.toml", format!("[profile.{profile}]\n{settings}\n"));
    let target = Path::new(env!("CARGO_TARGET_TMPDIR")).join("fresh-clone");
    let make = || make_in(&clone, Run::new("make")).arg(format!("PROFILE={profile}"));
    make().env("CARGO_TARGET_DIR", target).watchdog(Duration::from_secs(900)).succeeds();

    // As under sudo, whose PATH has no cargo.
    let install = make().args(["install", "PREFIX=/prefix", "CARGO=absent"]);
    install.arg(assign("DESTDIR", workspace.folder.path())).succeeds();
    fs::remove_dir_all(&clone).unwrap();
    runs_the_examples(&workspace);
}
