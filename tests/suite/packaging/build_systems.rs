//! Finding the library with pkg-config, CMake and `env.sh`.

use super::{ABIS, Workspace, runs_rings};
use crate::harness::tools;

#[test]
fn pkg_config_gives_working_flags() {
    let Some(_) = tools::program("pkg-config") else { return };
    let workspace = Workspace::installed("my prefix");
    // As in a Makefile, a shell reads the output, in which spaces are escaped.
    let script = r#"for folder in lib lib64; do for name in GPI2 gaspi_rs; do
            flags=$(PKG_CONFIG_PATH=$P/$folder/pkgconfig pkg-config --cflags --libs $name)
            eval "gcc ring.c $flags"
            LD_LIBRARY_PATH=$P/lib64 "$P/bin/gaspi_run" -n 2 ./a.out
        done; done"#;
    for ((abi, within), version) in ABIS.into_iter().zip(["1.6.0", "1.5.1"]) {
        runs_rings(workspace.bare(within, script), abi, 4);
        let versions = workspace.shell(within, "pkg-config --modversion GPI2 gaspi_rs").succeeds();
        assert_eq!(versions.stdout, format!("{version}\n{}\n", env!("CARGO_PKG_VERSION")));
    }
}

#[test]
fn cmake_finds_the_package_and_the_files_that_clients_look_for() {
    let Some(_) = tools::program("cmake").and(tools::program("pkg-config")) else { return };
    let workspace = Workspace::installed("my prefix");
    let script = "rm -rf out; cmake -S cmake -B out >&2; cmake --build out >&2
        unset LD_LIBRARY_PATH
        for program in shared static archive {lib,lib64}-{GPI2,GPI2-dbg}; do
            gaspi_run -n 2 out/$program
        done";
    for (abi, within) in ABIS {
        runs_rings(workspace.shell(within, script), abi, 7);
    }
}

#[test]
fn env_sh_keeps_old_values_and_can_be_read_twice() {
    let workspace = Workspace::installed("my prefix");
    let script = r#"export CPATH=/old JULIA_LOAD_PATH=@; unset LIBRARY_PATH
        . "$P/share/gaspi-rs/env.sh"; export -p >once
        . "$P/share/gaspi-rs/env.sh"; export -p >twice; diff once twice
        printf '%s\n' "$CPATH" "$LIBRARY_PATH" "${JULIA_LOAD_PATH%%:*}"
        env -i GASPI_RS_PREFIX="$P" /bin/sh -c '. "$0" && command -v gaspi_run' "$P/share/gaspi-rs/env.sh""#;
    let prefix = workspace.prefix.display();
    let expected = format!("{prefix}/include:/old\n{prefix}/lib64\n@\n{prefix}/bin/gaspi_run\n");
    assert_eq!(workspace.bare("", script).succeeds().stdout, expected);
}
