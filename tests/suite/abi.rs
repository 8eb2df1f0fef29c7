//! What compilers, linkers and loaders see of the library, in both ABIs.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use crate::harness::{Prefix, Program, Run, Scratch};

const GPI2_HEADERS: [&str; 6] =
    ["GASPI.h", "GASPI_types.h", "GASPI_Ext.h", "GASPI_Threads.h", "PGASPI.h", "GPI2_VERSION.h"];

/// Each prefix with the minor version of its GPI-2.
fn abis() -> [(Prefix, u8); 2] {
    [(Prefix::current(), 6), (Prefix::gpi2_1_5(), 5)]
}

fn program(name: &str, (prefix, minor): &(Prefix, u8)) -> Program {
    let program = Program::c(format!("tests/programs/abi/{name}"));
    program.prefix(prefix.clone()).flags([format!("-DMINOR={minor}")])
}

/// The symbol that a link fails on, if the headers of this version meet the other's library.
fn abi_guard(minor: u8) -> String {
    format!("gaspi_headers_of_1_{minor}_need_the_library_of_1_{minor}")
}

fn installed_headers(prefix: &Prefix) -> Vec<String> {
    let files = fs::read_dir(prefix.include()).unwrap().flatten();
    let names = files.map(|file| file.file_name().into_string().unwrap());
    names
        .filter(|name| name.ends_with(".h") && name.contains("GASPI") || name == "GPI2_VERSION.h")
        .collect()
}

fn includes(headers: &[impl AsRef<str>]) -> String {
    headers.iter().map(|name| format!("#include <{}>\n", name.as_ref())).collect()
}

/// With `-nostdinc`, a header that needs a system header fails.
fn compile(prefix: &Prefix, options: &str, text: &str) -> Run {
    let run = Run::new("cc").args(["-nostdinc", "-I"]).arg(prefix.include());
    run.args(options.split(' ')).arg("-").stdin(text)
}

fn preprocess(prefix: &Prefix, headers: &[impl AsRef<str>]) -> String {
    compile(prefix, "-xc -E -P", &includes(headers)).succeeds().stdout
}

fn is_in_name(letter: char) -> bool {
    letter.is_ascii_alphanumeric() || letter == '_'
}

fn declared_functions(prefix: &Prefix, headers: &[impl AsRef<str>]) -> BTreeSet<String> {
    let text = preprocess(prefix, headers);
    let before_brackets = text.split('(').filter_map(|it| it.rsplit(|c| !is_in_name(c)).next());
    before_brackets.filter(|name| name.contains("gaspi_")).map(String::from).collect()
}

/// The binding and name of each symbol that other files can use.
fn defined_symbols(file: &Path, table: &str) -> BTreeSet<(String, String)> {
    let listing = Run::new("readelf").args(["--wide", table]).arg(file).succeeds().stdout;
    let rows = listing.lines().map(|line| line.split_whitespace().collect::<Vec<_>>());
    rows.filter_map(|row| match row[..] {
        [_, _, _, kind, binding @ ("GLOBAL" | "WEAK"), .., section, name]
            if !row.contains(&"UND") =>
        {
            let expected = if name.starts_with("gaspi_headers_of_") { "TLS" } else { "FUNC" };
            assert_eq!(kind, expected, "{name} in section {section}");
            Some((binding.into(), name.into()))
        }
        _ => None,
    })
    .collect()
}

#[test]
fn the_headers_declare_exactly_the_functions_of_gpi2() {
    for abi in abis() {
        let output = Run::new(program("signatures.c", &abi).build()).succeeds();
        let expected: BTreeSet<_> = output.stdout.lines().map(String::from).collect();
        assert_eq!(declared_functions(&abi.0, &GPI2_HEADERS), expected);

        let standard = declared_functions(&abi.0, &["GASPI.h"]);
        assert!(standard.contains("gaspi_queue_purge") && !standard.contains("gaspi_proc_ping"));
        assert!(standard.contains("pgaspi_queue_purge"));
    }
}

#[test]
fn the_libraries_export_exactly_what_is_declared() {
    for (prefix, minor) in abis() {
        let mut names = declared_functions(&prefix, &installed_headers(&prefix));
        for undeclared in ["system_mem", "mem_peak", "mem_in_use"].iter().filter(|_| minor == 5) {
            names.extend([format!("gaspi_get_{undeclared}"), format!("pgaspi_get_{undeclared}")]);
        }
        names.insert(abi_guard(if minor == 5 { 6 } else { 5 }));
        let binding = |name: &str| if name.starts_with('p') { "GLOBAL" } else { "WEAK" }.to_owned();
        let expected: BTreeSet<_> = names.into_iter().map(|name| (binding(&name), name)).collect();
        for library in ["libGPI2", "libGPI2-dbg", "libGPI2-stats", "libgaspi_rs"] {
            for (extension, table) in [("so", "--dyn-syms"), ("a", "--syms")] {
                let file = prefix.lib().join(format!("{library}.{extension}"));
                let found = defined_symbols(&file, table);
                let wrong: Vec<_> = found.symmetric_difference(&expected).collect();
                assert!(wrong.is_empty(), "{} lacks or should lack {wrong:?}", file.display());
            }
        }
    }
}

#[test]
fn headers_do_not_link_with_the_other_abis_library() {
    let files = Scratch::new();
    let main = "#include <GASPI.h>\nint main(void) { float it; return gaspi_version(&it); }\n";
    let sources = [files.write("main.c", main), files.write("other.c", "#include <GASPI.h>\n")];
    let [new, old] = abis();
    for ((own, minor), (other, _)) in [(&new, &old), (&old, &new)] {
        for options in ["-std=c89", "-xc++", "-O2 -flto -ffunction-sections -Wl,--gc-sections"] {
            let link = |library: &Prefix| {
                let run = Run::new("cc").args(options.split(' ')).args(&sources).dir(files.path());
                run.arg("-I").arg(own.include()).arg("-L").arg(library.lib()).arg("-lgaspi_rs")
            };
            link(own).succeeds();
            link(other).fails().assert_stderr(&abi_guard(*minor));
        }
        // A program that only takes the types, as one that uses dlopen does, needs no library.
        let text = "#include <GASPI.h>\nint main(void) { return GASPI_SUCCESS; }\n";
        compile(own, "-xc", text).dir(files.path()).succeeds();
    }
}

#[test]
fn the_library_never_looks_up_its_own_exports() {
    for (prefix, _) in abis() {
        let readelf = Run::new("readelf").args(["--wide", "--relocs"]);
        let output = readelf.arg(prefix.lib().join("libGPI2.so")).succeeds();
        output.assert_stdout("malloc");
        assert!(!output.stdout.contains("gaspi_"), "{output}");
    }
}

#[test]
fn types_values_and_layouts_are_those_of_gpi2() {
    for abi in abis() {
        Run::new(program("layout.c", &abi).build()).succeeds();
    }
}

#[test]
fn each_header_compiles_alone_as_strict_c_and_cpp() {
    let strict = "-fsyntax-only -Wall -Wextra -Werror -pedantic -Wundef -Wredundant-decls";
    for (prefix, _) in abis() {
        for header in installed_headers(&prefix) {
            let text = includes(&[&header, &header]) + "int main(void) { return 0; }\n";
            for language in [
                "-xc -std=c89 -Wno-long-long",
                "-xc -std=c99 -Wstrict-prototypes",
                "-xc++ -std=c++11 -Wold-style-cast",
            ] {
                compile(&prefix, &format!("{language} {strict}"), &text).succeeds();
            }
        }
    }
}

#[test]
fn the_headers_take_no_names_but_their_own() {
    let keywords =
        "char const double enum float int long short static struct typedef unsigned void";
    let guards = ["GPI2_EXT_H", "_GPI2_THREADS_H_", "_GPI2_VERSION_H_", "PGASPI_H"];
    let is_ours =
        |name: &str| ["gaspi_", "pgaspi_", "GASPI_"].iter().any(|it| name.starts_with(it));
    for (prefix, _) in abis() {
        let headers = installed_headers(&prefix);
        let macros = |text: &str| -> BTreeSet<String> {
            let output = compile(&prefix, "-xc -E -dM", text).succeeds();
            output.stdout.lines().map(|line| line.split(' ').nth(1).unwrap().into()).collect()
        };
        let added = &macros(&includes(&headers)) - &macros("");
        let foreign: Vec<_> = added.iter().filter(|name| !is_ours(name)).collect();
        assert_eq!(foreign, BTreeSet::from(guards).into_iter().collect::<Vec<_>>());

        // Any other word may name a parameter or a field, so a program can declare it as a struct
        // and as a variable.
        let text = preprocess(&prefix, &headers);
        let words: BTreeSet<_> = text.split(|letter| !is_in_name(letter)).collect();
        let free = words.into_iter().filter(|word| {
            word.starts_with(char::is_alphabetic)
                && !is_ours(word)
                && !keywords.split(' ').any(|keyword| keyword == *word)
        });
        let uses: String =
            free.map(|word| format!("struct {word} {{ int x; }} {word};\n")).collect();
        assert!(uses.contains("struct rank "), "{uses}");
        compile(&prefix, "-xc -fsyntax-only", &(includes(&headers) + &uses)).succeeds();
    }
}

#[test]
fn ids_may_have_anything_in_their_upper_bits_and_each_abi_has_its_behaviour() {
    for abi in abis() {
        Run::new(program("arguments.c", &abi).build()).succeeds();
    }
}

#[test]
fn a_timeout_of_32_set_bits_is_gaspi_block() {
    Run::job(2, program("fortran_block.c", &abis()[0]).build()).succeeds();
}

#[test]
fn a_tracer_sees_the_programs_calls_and_no_others() {
    let expected = "start\nwrite 3\nbarrier\n";
    for abi in abis() {
        let traced = program("traced.c", &abi);
        assert_eq!(Run::new(traced.build()).succeeds().stdout, "");

        let tracer = program("tracer.c", &abi).flags(["-shared", "-fPIC"]).build();
        assert_eq!(Run::new(traced.build()).env("LD_PRELOAD", tracer).succeeds().stdout, expected);

        let linked = traced.source("tests/programs/abi/tracer.c");
        assert_eq!(Run::new(linked.build()).succeeds().stdout, expected);

        let archive = linked.library(None).flags([abi.0.lib().join("libGPI2.a")]);
        assert_eq!(Run::new(archive.build()).succeeds().stdout, expected);
    }
}

#[test]
fn calls_work_in_signal_handlers_exit_handlers_and_static_destructors() {
    let program = program("late_calls.cpp", &abis()[0]).compiler("c++").build();
    let folder = Scratch::new();
    let observed =
        Run::job(2, &program).env("GASPI_RS_STATS", "1").env("GASPI_RS_TRACE", folder.path());
    for run in [Run::job(2, &program), observed] {
        let output = run.succeeds();
        assert_eq!(output.stdout.matches("] left\n").count(), 2, "{output}");
    }
}
