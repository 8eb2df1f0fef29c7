//! The Fortran modules: their fit with the C headers, and programs that use them.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;

use crate::harness::{Prefix, Program, Run, Scratch, source, tools};

const MODULES: [&str; 5] = ["gaspi_types", "gaspi", "gaspi_ext", "gaspi_c_binding", "gaspi_rs"];
const STRICT: [&str; 4] = ["-std=f2008", "-Wall", "-Wextra", "-Werror"];

fn module_source(prefix: &Prefix, module: &str) -> PathBuf {
    prefix.join(format!("share/gaspi-rs/fortran/{module}.f90"))
}

/// The functions in C declarations that have no comments, each with its arguments' names.
fn functions(declarations: &str) -> BTreeMap<&str, Vec<&str>> {
    fn last_name(text: &str) -> Option<&str> {
        text.rsplit(|it: char| it != '_' && !it.is_alphanumeric()).find(|word| !word.is_empty())
    }
    let prototypes = declarations.split(';').filter(|it| !it.contains("typedef"));
    let parts = prototypes.filter_map(|it| it.split_once('('));
    parts
        .map(|(start, arguments)| {
            let arguments = arguments.split(',').filter_map(last_name).filter(|it| *it != "void");
            (last_name(start).unwrap(), arguments.collect())
        })
        .collect()
}

/// A prefix's modules, as sources and as gfortran's C declarations of all of them.
struct Modules {
    text: String,
    in_c: String,
}

impl Modules {
    fn compile(prefix: &Prefix, folder: &Scratch) -> Self {
        let sources = MODULES.map(|module| module_source(prefix, module));
        let gfortran = || Run::new("gfortran").args(STRICT).arg("-fsyntax-only").dir(folder.path());
        gfortran().args(&sources).succeeds();
        // The last module uses the others.
        let in_c = gfortran().arg("-fc-prototypes").arg(&sources[4]).succeeds().stdout;
        let in_c = in_c.split(" /*").map(|it| it.rsplit("*/").next().unwrap()).collect();
        Self { text: sources.map(|file| fs::read_to_string(file).unwrap()).concat(), in_c }
    }

    /// The declaration of a type, from its keyword to just before its closing brace.
    fn structure(&self, name: &str) -> &str {
        let start = self.in_c.find(&format!("struct {name} {{")).expect(name);
        self.in_c[start..].split('}').next().unwrap()
    }

    fn prototypes(&self) -> String {
        // gfortran sorts types by name, and C wants each before its use.
        let types = "ib_dev_params_t tcp_dev_params_t gaspi_dev_config_t gaspi_config_t \
                     gaspi_rs_message_t gaspi_status_t";
        let types = types.split(' ').map(|name| format!("{}}};\n", self.structure(name)));
        let calls = self.in_c.lines().filter(|line| line.ends_with(");"));
        types.chain(calls.map(|line| self.exact_prototype(line))).collect()
    }

    /// gfortran prints a `c_ptr` as `void *`, whether or not it is passed by value.
    fn exact_prototype(&self, line: &str) -> String {
        let name = functions(line).pop_first().expect(line).0;
        let interface = self.text.split(&format!(" {name}(")).nth(1).expect(name);
        let interface = interface.split("\n    end ").next().unwrap();
        let by_reference = interface.lines().filter_map(|it| it.split_once("type(c_ptr) :: "));
        let mut line = line.replace("int timeout_ms", "timeout").replace("long alloc_", "alloc_");
        for argument in by_reference.flat_map(|(_, names)| names.split(", ")) {
            line = line.replace(&format!("*{argument}"), &format!("**{argument}"));
        }
        // GPI-2's module gives this call a result, for which the library leaves 0.
        line.replace("int gaspi_print_affinity_mask", "void gaspi_print_affinity_mask") + "\n"
    }

    /// A use of one of the macros of `interfaces.cpp` for each thing that the modules declare.
    fn checks(&self, abi: &str) -> Vec<String> {
        let calls = functions(&self.in_c).into_keys();
        let mut checks: Vec<_> = calls.map(|name| format!("CALL({name})")).collect();
        for name in ["gaspi_config_t", "gaspi_rs_message_t", "gaspi_status_t"] {
            let members = self.structure(name).lines().filter_map(|it| it.strip_suffix(';'));
            let members = members.filter_map(|it| it.rsplit([' ', '*']).next());
            checks.extend(members.map(|member| format!("MEMBER({name}, {member}, {member})")));
            checks.push(format!("SIZE({name})"));
        }
        let declarations = self.text.lines().filter_map(|line| line.split_once(" :: "));
        for (name, value) in declarations.filter_map(|(_, it)| it.split_once(" = ")) {
            match value.strip_prefix("c_") {
                // A macro in C, and so without the type that makes it -1.
                None if name == "GASPI_RS_ANY_RANK" => {
                    checks.push(format!("CONSTANT({name}, gaspi_rank_t({value}))"));
                }
                None => checks.push(format!("CONSTANT({name}, {value})")),
                Some(_) if ["gaspi_timeout_t", "gaspi_alloc_t"].contains(&name) => {}
                Some(_) if name == "gaspi_notification_id_t" && abi == "1.5" => {}
                Some(kind) => checks.push(format!("KIND({name}, {})", kind.replace('_', " "))),
            }
        }
        checks
    }
}

fn check_against_headers(prefix: Prefix, abi: &str) {
    let Some(_) = tools::program("gfortran").and(tools::program("g++")) else { return };
    let folder = Scratch::new();
    let modules = Modules::compile(&prefix, &folder);
    let mut prototypes = modules.prototypes();
    if abi == "1.5" {
        // Ids keep the default kind there too, as in GPI-2, though C's have 16 bits.
        for id in ["notification_id", "notification_begin", "*first_id"] {
            prototypes = prototypes.replace(&format!("int {id}"), &format!("short {id}"));
        }
    }
    folder.write("prototypes.inc", prototypes);
    folder.write("checks.inc", modules.checks(abi).join("\n"));
    let headers = ["GPI2_VERSION.h", "GASPI_Ext.h", "GASPI_Lowlevel.h", "GASPI_Rs.h"];
    folder.write("headers.h", headers.map(|it| format!("#include <{it}>\n")).concat());

    let gxx = || Run::new("g++").args(["-I.", "-I"]).arg(prefix.include()).dir(folder.path());
    let check = gxx().args(["-std=c++17", "-Wall", "-Wextra", "-Werror", "-fsyntax-only"]);
    check.arg(source("tests/programs/fortran/interfaces.cpp")).succeeds();

    // Types alone would not show two arguments that have changed places.
    let declared = gxx().args(["-E", "-P", "headers.h"]).succeeds().stdout;
    let bound = functions(&modules.in_c);
    for (name, arguments) in functions(&declared) {
        // The modules are the same for both ABIs, and only 1.6 has these.
        let only_1_6 = ["gaspi_delay", "gaspi_notifications_space_size"].contains(&name);
        if !only_1_6 && name.starts_with("gaspi_") {
            assert_eq!(bound.get(name), Some(&arguments), "the interface of {name}");
        }
    }
}

#[test]
fn every_interface_fits_the_1_6_headers() {
    check_against_headers(Prefix::current(), "1.6");
}

#[test]
fn every_interface_fits_the_1_5_headers() {
    check_against_headers(Prefix::gpi2_1_5(), "1.5");
}

/// Builds a program with the compiled modules of each prefix.
fn programs(file: &str) -> Vec<PathBuf> {
    let Some(gfortran) = tools::program("gfortran") else { return Vec::new() };
    let program = Program::c(file).compiler(gfortran).flags(["-std=f2018"]);
    [Prefix::current(), Prefix::gpi2_1_5()].map(|it| program.clone().prefix(it).build()).into()
}

#[test]
fn the_example_runs() {
    for program in programs("examples/ring.f90") {
        let output = Run::job(3, program).succeeds();
        assert_eq!(output.stdout, "3 ranks passed their arrays on; 0 values are wrong\n");
    }
}

#[test]
fn the_everyday_operations_work() {
    for program in programs("tests/programs/fortran/everyday.f90") {
        assert_eq!(Run::job(3, program).succeeds().stdout, "all held\n".repeat(3));
    }
}

#[test]
fn the_repaired_interfaces_work() {
    for program in programs("tests/programs/fortran/repaired.f90") {
        let output = Run::job(2, program).succeeds();
        output.assert_stderr("100% Fortran");
        assert_eq!(output.stdout, "all held\n".repeat(2));
    }
}
