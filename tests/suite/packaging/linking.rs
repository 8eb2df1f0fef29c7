//! The ways in which a program gets the library.

use super::{ABIS, Workspace, runs_rings};

#[test]
fn every_name_links_after_env_sh() {
    let workspace = Workspace::installed("my prefix");
    let script = "gcc -c ring.c
        for name in gaspi_rs GPI2 GPI2-dbg GPI2-stats; do
            gcc ring.o -l$name; gaspi_run -n 2 ./a.out
        done";
    for (abi, within) in ABIS {
        runs_rings(workspace.shell(within, script), abi, 4);
    }
}

#[test]
fn either_launcher_finds_the_own_library_of_both_abis() {
    let workspace = Workspace::installed("my prefix");
    let script = r#"gcc ring.c -I"$P/include" -L"$P/lib64" -lgaspi_rs
        "my prefix/bin/gaspi_run" -n 2 ./a.out
        "my prefix/gpi2-1.5/bin/gaspi_run" -n 2 ./a.out"#;
    for (abi, within) in ABIS {
        runs_rings(workspace.bare(within, script), abi, 2);
    }
}

#[test]
fn a_binary_linked_to_another_library_takes_ours() {
    // LD_PRELOAD cannot hold a space.
    let workspace = Workspace::installed("prefix");
    let script = r#"for name in GPI2 GPI2-dbg; do
            mkdir old
            gcc -shared -fPIC stand_in.c -Wl,-soname,lib$name.so.0 -o old/lib$name.so.0
            gcc ring.c -I"$P/include" old/lib$name.so.0 -Wl,-rpath,"$PWD/old",--enable-new-dtags
            if ./a.out; then exit 1; fi
            for _ in with without; do
                LD_LIBRARY_PATH=$P/lib64 "$P/bin/gaspi_run" -n 2 ./a.out
                LD_PRELOAD=$P/lib64/lib$name.so.0 "$P/bin/gaspi_run" -n 2 ./a.out
                rm -rf old
            done
        done"#;
    for (abi, within) in ABIS {
        runs_rings(workspace.bare(within, script), abi, 8);
    }
}

#[test]
fn a_preloaded_tracer_sees_the_programs_calls_only() {
    let script = r#"gcc ring.c -lGPI2; gcc -shared -fPIC tracer.c -lGPI2 -o tracer.so
        LD_PRELOAD=$PWD/tracer.so gaspi_run -n 2 ./a.out"#;
    let output = runs_rings(Workspace::installed("prefix").shell("", script), "1.6", 1);
    assert_eq!(output.stderr, "traced barrier\n".repeat(2));
}

#[test]
fn every_archive_lets_a_program_override_a_call() {
    let workspace = Workspace::installed("prefix");
    let script = r#"gcc -c ring.c tracer.c
        for name in gaspi_rs GPI2 GPI2-dbg GPI2-stats; do
            gcc ring.o tracer.o "$P/lib64/lib$name.a" $(sed -n 's/^Libs.private://p' "$P"/lib64/pkgconfig/GPI2.pc)
            if readelf --dynamic a.out | grep -i 'gpi2\|gaspi'; then exit 1; fi
            gaspi_run -n 2 ./a.out
        done"#;
    for (abi, within) in ABIS {
        let output = runs_rings(workspace.shell(within, script), abi, 4);
        assert_eq!(output.stderr.matches("traced barrier\n").count(), 8, "{output}");
    }
}

#[test]
fn an_archive_goes_into_a_shared_library() {
    let script = r#"gcc -shared -fPIC ring.c "$P/lib64/libGPI2.a" -pthread -o libring.so
        gcc ./libring.so; gaspi_run -n 2 ./a.out"#;
    runs_rings(Workspace::installed("prefix").shell("", script), "1.6", 1);
}

#[test]
fn an_archive_links_beside_another_rust_library() {
    let script = r#"rustc --edition=2024 --crate-type=staticlib other_library.rs -o other.a
        link() { gcc ring.c -Wl,--undefined=other_library "$@" -pthread -ldl -lm; }
        link "$P/lib64/libGPI2.a" other.a; gaspi_run -n 2 ./a.out
        link other.a -Wl,--whole-archive "$P/lib64/libGPI2.a" -Wl,--no-whole-archive
        gaspi_run -n 2 ./a.out"#;
    let output = runs_rings(Workspace::installed("prefix").shell("", script), "1.6", 2);
    assert_eq!(output.stderr.matches("the other library ran").count(), 4, "{output}");
}

#[test]
fn an_archive_defines_only_the_api() {
    let workspace = Workspace::installed("prefix");
    let script = r#"readelf --wide --syms "$P/lib64/libGPI2.a" |
        awk '($5 == "GLOBAL" || $5 == "WEAK") && $7 != "UND" { print $5, $8 }'"#;
    for (_, within) in ABIS {
        let output = workspace.bare(within, script).succeeds();
        output.assert_stdout("WEAK gaspi_write\n").assert_stdout("GLOBAL pgaspi_write\n");
        for line in output.stdout.lines() {
            assert!(line.starts_with("WEAK gaspi_") || line.contains(" pgaspi_"), "{line}");
        }
    }
}

#[test]
fn only_the_stats_archive_counts() {
    let workspace = Workspace::installed("prefix");
    for (name, counts) in [("GPI2", false), ("GPI2-stats", true)] {
        let script = format!(r#"gcc ring.c "$P/lib64/lib{name}.a"; gaspi_run -n 2 ./a.out"#);
        let output = runs_rings(workspace.shell("", &script), "1.6", 1);
        assert_eq!(output.stderr.contains("barrier"), counts, "{output}");
    }
}
