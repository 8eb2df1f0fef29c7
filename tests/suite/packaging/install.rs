//! `make install` and `make uninstall`.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use super::{Workspace, assign, make, make_in, runs_rings, unprivileged};
use crate::harness::{Prefix, Run, Scratch, source, tools};

/// Every name below a folder, with its kind, its link target and its content's checksum.
fn snapshot(folder: &Path) -> String {
    let script = r"{ find . -printf '%p %y %l\n'; find . -type f -exec cksum {} +; } | sort";
    Run::new("sh").args(["-c", script]).dir(folder).succeeds().stdout
}

fn in_root(target: &str, root: &Scratch) -> Run {
    make(target).arg(assign("DESTDIR", root.path()))
}

#[test]
fn uninstall_leaves_nothing_of_an_oddly_named_prefix() {
    let root = Scratch::new();
    let name = "it's a \"prefix\" `true` *;#";
    let prefix = format!("PREFIX=/{name}");
    in_root("install", &root).arg(&prefix).succeeds();
    assert_eq!(fs::read_link(root.join(name).join("lib")).unwrap(), Path::new("lib64"));
    assert!(root.join(name).join("gpi2-1.5/lib/libGPI2.so.0").is_file());
    in_root("uninstall", &root).arg(&prefix).succeeds();
    assert_eq!(snapshot(root.path()), ". d \n");
    in_root("uninstall", &root).arg(&prefix).fails().assert_stderr("has put nothing in");
}

#[test]
fn uninstall_brings_back_what_two_installs_replaced() {
    let root = Scratch::new();
    for file in ["bin/gaspi_run", "lib/libGPI2.so.0.0.0", "lib/libother.so", "lib64/libGPI2.a"] {
        root.write(format!("usr/local/{file}"), "someone else's");
    }
    symlink("libGPI2.so.0.0.0", root.join("usr/local/lib/libGPI2.so.0")).unwrap();
    fs::create_dir(root.join("usr/local/include")).unwrap();
    let before = snapshot(root.path());

    in_root("install", &root).succeeds().assert_stdout("make uninstall puts them back");
    let once = snapshot(root.path());
    for file in ["libGPI2.so.0", "libGPI2.a", "pkgconfig/GPI2.pc"] {
        let linked = fs::read(root.join("usr/local/lib").join(file)).unwrap();
        assert!(linked == fs::read(Prefix::current().lib().join(file)).unwrap(), "{file}");
    }
    in_root("install", &root).succeeds();
    assert_eq!(snapshot(root.path()), once);
    in_root("uninstall", &root).succeeds();
    assert_eq!(snapshot(root.path()), before);
}

#[test]
fn lib64_may_be_a_link_to_lib() {
    let root = Scratch::new();
    root.write("usr/local/lib/libother.so", "");
    symlink("lib", root.join("usr/local/lib64")).unwrap();
    let before = snapshot(root.path());
    in_root("install", &root).succeeds();
    assert!(root.join("usr/local/lib/libGPI2.so").is_file());
    in_root("uninstall", &root).succeeds();
    assert_eq!(snapshot(root.path()), before);
}

#[test]
fn uninstall_keeps_the_lib_link_for_software_that_went_through_it() {
    let root = Scratch::new();
    in_root("install", &root).succeeds();
    let later = root.write("usr/local/lib/libother.so", "");
    in_root("uninstall", &root).succeeds();
    assert!(later.is_file());
    assert!(!root.join("usr/local/lib/libGPI2.so").exists());
}

#[test]
fn a_broken_off_install_can_be_undone() {
    let root = Scratch::new();
    root.write("usr/local/lib64/libGPI2.so/a folder is in the way", "");
    let before = snapshot(root.path());
    in_root("install", &root).fails().assert_stderr("libGPI2.so is a folder");
    in_root("uninstall", &root).succeeds();
    assert_eq!(snapshot(root.path()), before);
}

#[test]
fn a_user_who_is_not_root_installs_at_home() {
    let workspace = Workspace::empty("home/.local");
    let (top, home) = (workspace.folder.path(), workspace.folder.join("home"));
    // That user may be unable to read the checkout.
    let files = ["Makefile", "Cargo.toml", "scripts"].map(source);
    Run::new("cp").arg("-R").args(files).arg(top).succeeds();
    Run::new("cp").arg("-R").arg(Prefix::current().0).arg(top.join("stage")).succeeds();
    workspace.bare("", "chmod -R a+rX .; mkdir -m 777 home; mkdir -m 555 locked").succeeds();
    let make = || {
        make_in(top, unprivileged("make"))
            .args(["--old-file=all", "STAGE=stage"])
            .env("HOME", &home)
    };

    make().args(["install", "PREFIX=locked/below"]).fails().assert_stderr("use sudo");
    make().args(["install", "PREFIX=~/.local"]).succeeds();
    let script = ". .local/share/gaspi-rs/env.sh; gcc ../ring.c -lgaspi_rs
        gaspi_run -n 2 ./a.out; rm a.out";
    runs_rings(unprivileged("bash").args(["-ec", script]).env("HOME", &home).dir(&home), "1.6", 1);
    make().args(["uninstall", "PREFIX=~/.local"]).succeeds();
    // Using a prefix writes Julia's preferences to each user's cache, which is no part of the install.
    fs::remove_dir_all(home.join(".cache/gaspi-rs/julia-preferences")).unwrap();
    [".cache/gaspi-rs", ".cache"].iter().for_each(|it| fs::remove_dir(home.join(it)).unwrap());
    assert_eq!(snapshot(&home), ". d \n");
}

/// A private mount namespace has its own `/usr/local` and its own cache of the loader.
#[test]
fn after_roots_install_in_usr_local_nothing_needs_setting_up() {
    let Some(()) = tools::root() else { return };
    let Some(_) = tools::program("cmake").and(tools::program("pkg-config")) else { return };
    let workspace = Workspace::empty("");
    let script = r#"mkdir -p etc local/lib
        cp -a /etc/{ld.so.*,passwd,group} etc/; cp -a /etc/alternatives etc/ || true
        echo /usr/local/lib >>etc/ld.so.conf
        mount --bind etc /etc; mount --bind local /usr/local
        export PATH=/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin
        unset MAKEFLAGS PREFIX DESTDIR
        (umask 077; make -C "$1" --old-file=all install STAGE="$2" >&2)
        find local/* ! -perm -o=r
        gcc ring.c -lGPI2; gaspi_run -n 2 ./a.out
        gcc ring.c $(pkg-config --cflags --libs gaspi_rs); gaspi_run -n 2 ./a.out
        cmake -S cmake -B out >&2; cmake --build out --target shared >&2; gaspi_run -n 2 out/shared
        make -C "$1" uninstall >&2
        ldconfig -p | grep '/usr/local/' || find local -mindepth 1 ! -path local/lib"#;
    let private = Run::new("unshare").args(["--mount", "--propagation=private", "bash", "-ec"]);
    let run = private.args([script, "bash"]).args([source(""), Prefix::current().0]);
    runs_rings(run.dir(workspace.folder.path()), "1.6", 3);
}
