//! The Julia package, and the redirection of a person's own GPI2.jl.

use std::path::{Path, PathBuf};
use std::{env, fs};

use crate::harness::{Layout, Output, Prefix, Run, Scratch, Site, source, tools};
use crate::in_layouts;

/// `$GASPI_RS_TEST_JULIA` tries another version.
fn julia() -> Option<PathBuf> {
    let chosen = env::var_os("GASPI_RS_TEST_JULIA").map(PathBuf::from);
    chosen.or_else(|| Some(tools::conda("julia")?.join("bin/julia")))
}

/// Keeps the person's own Julia set-up out of a test. The final colon stands for the depots that
/// come with Julia.
fn with_depot(run: Run, depot: &Path) -> Run {
    let run = run.with(|it| it.env_remove("JULIA_LOAD_PATH").env_remove("JULIA_PROJECT"));
    run.env("JULIA_DEPOT_PATH", format!("{}:", depot.display())).env("OPENBLAS_NUM_THREADS", "1")
}

/// Tests share one depot, so that the package is precompiled once.
fn isolated(run: Run) -> Run {
    with_depot(run, &Path::new(env!("CARGO_TARGET_TMPDIR")).join("julia-depot"))
}

/// Julia in a shell that has sourced `env.sh`.
fn after_env_sh(julia: &Path) -> Run {
    let shell = Run::new("bash").args(["-c", r#". "$0" && exec "$@""#]);
    isolated(shell.arg(Prefix::current().join("share/gaspi-rs/env.sh")).arg(julia))
}

fn program(name: &str) -> PathBuf {
    source("tests/programs/julia").join(name)
}

fn run_on(ranks: usize, options: &[&str], name: &str) -> Option<Output> {
    let launcher = Layout::Node.site()?.launcher(ranks).arg("--fail-fast");
    let output = isolated(launcher).arg(julia()?).args(options).arg(program(name)).succeeds();
    for rank in 0..ranks {
        output.assert_stdout(&format!("rank {rank} passed"));
    }
    Some(output)
}

/// Copies the package to `julia/GPI2` of a folder.
fn copy_package(folder: &Path) {
    fs::create_dir_all(folder.join("julia")).unwrap();
    Run::new("cp").arg("-R").arg(source("julia/GPI2")).arg(folder.join("julia")).succeeds();
}

#[test]
fn bindings_agree_with_the_headers() {
    let (Some(julia), scratch) = (julia(), Scratch::new()) else { return };
    let run = after_env_sh(&julia).arg("--compile=min").arg(program("headers.jl"));
    let output = run.arg(Prefix::gpi2_1_5().include()).arg(scratch.path()).succeeds();
    output.assert_stdout("agrees with the headers");
}

#[test]
fn c_names_keep_to_their_memory_and_let_the_collector_run() {
    let Some(output) = run_on(2, &["--threads=2"], "calls.jl") else { return };
    output.assert_stdout("] plain\n").assert_stdout("] -3 text 0.50 x\n");
}

#[test]
fn idiomatic_layer() {
    run_on(3, &["-O0"], "layer.jl");
}

#[test]
fn extensions() {
    // Compiling for its many types of arrays would take far longer than interpreting.
    run_on(3, &["-O0", "--compile=min"], "extensions.jl");
}

fn examples(site: &Site) {
    let Some(julia) = julia() else { return };
    // One job runs both, each in a module of its own, since Julia starts slowly.
    let run = isolated(site.job(4, julia)).args(["-O0", "-e", "foreach(evalfile, ARGS)"]);
    let output = run.args(["examples/ring.jl", "examples/heat.jl"].map(source)).succeeds();
    output.assert_stdout("rank 0 heard from rank 3").assert_stdout("rank 2 heard from rank 1");
    output.assert_stdout("on 4 ranks").assert_stdout("every cell matches");
}
in_layouts!(examples);

fn uneven_examples(site: &Site) {
    let Some(julia) = julia() else { return };
    for ranks in 1..=5 {
        let run = isolated(site.job(ranks, &julia)).args(["-O0", "-e", "foreach(evalfile, ARGS)"]);
        let examples = ["examples/sample_sort.jl", "examples/halo_3d.jl"].map(source);
        let output = run.args(examples).succeeds();
        output.assert_stdout(&format!("keys on {ranks} rank")).assert_stdout("every part matches");
        output.assert_stdout("every cell matches");
    }
}
in_layouts!(uneven_examples: node = Node, fabric = CondaFabric);

#[test]
fn abort_ends_every_rank_with_its_status() {
    let Some(julia) = julia() else { return };
    let script = r#"using GPI2: GASPI; GASPI.init()
        GASPI.rank() == 1 ? (print("last words"); GASPI.abort(42)) : sleep(600)"#;
    let output = isolated(Run::job(2, julia)).args(["-O0", "-e", script]).fails();
    assert_eq!(output.assert_stdout("last words").status.code(), Some(42), "{output}");
}

#[test]
fn repl_works_after_env_sh() {
    let Some(julia) = julia() else { return };
    let typed = r#"
        using GPI2
        delete!(ENV, "GASPI_RS_PREFIX"); ENV["PATH"] = "";
        println("own location: ", GPI2.find_library())
        println("active project: ", Base.active_project())
        try GPI2.GASPI.job(() -> error("a slip")) catch end
        println("init: ", gaspi_proc_init(GASPI_BLOCK), " of ", GPI2.GASPI.nranks())
        GPI2.GASPI.finalize(); GPI2.GASPI.init(queue_num = 2); GPI2.GASPI.init();
        println("queues: ", GPI2.GASPI.output(gaspi_queue_num, gaspi_number_t))
        gaspi_run(["-n", "2", "/bin/echo", "launched"]);
    "#;
    let output = after_env_sh(&julia).args(["-i", "-O0"]).stdin(typed).succeeds();
    let library = Prefix::gpi2_1_5().lib().canonicalize().unwrap().join("libgaspi_rs-1.5.so.0");
    output.assert_stdout(&format!("own location: {}\n", library.display()));
    output.assert_stdout("julia-depot/environments/").assert_stdout("init: GASPI_SUCCESS of 1");
    output.assert_stdout("queues: 2").assert_stdout("launched\nlaunched\n");
}

#[test]
fn own_package_is_redirected_and_left_untouched() {
    let (Some(julia), scratch) = (julia(), Scratch::new()) else { return };
    let (uuid, package) = ("25b41d81-8c24-4365-b92c-8a77f3140560", program("own/GPI2"));
    let files = [
        ("Project.toml", format!("[deps]\nGPI2 = {uuid:?}\n")),
        ("Manifest.toml", format!("[[GPI2]]\nuuid = {uuid:?}\npath = {package:?}\n")),
        ("LocalPreferences.toml", "[GPI2]\nlibGPI2 = \"/once/chosen/libGPI2.so\"\n".into()),
    ];
    for (name, text) in &files {
        scratch.write(name, text);
    }

    let run = isolated(Run::job(2, julia)).arg(format!("--project={}", scratch.path().display()));
    let output = run.args(["-e", "using GPI2; GPI2.describe()"]).succeeds();
    let line = "own package, ../bindings/LibGPI2_jll.jl, version 1.51, 2 ranks";
    assert_eq!(output.sorted_lines(), [line; 2], "{output}");

    assert_eq!(fs::read_dir(scratch.path()).unwrap().count(), files.len());
    for (name, text) in files {
        assert_eq!(fs::read_to_string(scratch.join(name)).unwrap(), text);
    }
}

/// The stand-in is in the default environment, and a script hides `LD_LIBRARY_PATH` from Julia.
#[test]
fn default_environment_stays_active_and_no_search_path_is_needed() {
    let (Some(julia), scratch) = (julia(), Scratch::new()) else { return };
    let version = Run::new(&julia).arg("--version").succeeds().stdout;
    let version = version.trim_start_matches("julia version ").rsplit_once('.').unwrap().0;
    let default = format!("depot/environments/v{version}");
    let (uuid, package) = ("25b41d81-8c24-4365-b92c-8a77f3140560", program("own/GPI2"));
    let write = |name: &str, text: &str| scratch.write(format!("{default}/{name}"), text);
    write("Project.toml", &format!("[deps]\nGPI2 = {uuid:?}\n"));
    write("Manifest.toml", &format!("[[GPI2]]\nuuid = {uuid:?}\npath = {package:?}\n"));
    let check = |run: Run| {
        let run = with_depot(run, &scratch.join("depot")).env("XDG_CACHE_HOME", scratch.path());
        let run = run.args(["LD_LIBRARY_PATH="]).arg(&julia).arg("--compiled-modules=no");
        let script = "using GPI2; GPI2.describe(); println(Base.active_project())";
        let output = run.args(["-e", script]).succeeds();
        output.assert_stdout("version 1.51").assert_stdout(&format!("{default}/Project.toml"));
    };
    let env_sh = Prefix::current().join("share/gaspi-rs/env.sh");
    check(Run::new("bash").args(["-c", r#". "$0" && exec env "$@""#]).arg(env_sh));

    // Under gaspi_run, neither the user's choice of a library counts nor one left in our project.
    let chosen = "[GPI2]\nlibGPI2 = \"/once/chosen/libGPI2.so\"\n";
    write("LocalPreferences.toml", chosen);
    let prefix = Prefix::current().0.canonicalize().unwrap();
    let ours = format!("gaspi-rs/julia-preferences{}", prefix.display());
    scratch.write(format!("{ours}/LocalPreferences.toml"), chosen);
    scratch.write(format!("{ours}/Project.toml"), "");
    check(Run::job(1, "env"));
}

#[test]
fn library_is_found_in_order_and_the_wrong_abi_refused() {
    let (Some(julia), scratch) = (julia(), Scratch::new()) else { return };
    copy_package(scratch.path());
    let start = |prefix: &Path| {
        let run = with_depot(Run::new(&julia), &scratch.join("depot"));
        let run = run.env("JULIA_LOAD_PATH", scratch.join("julia")).env("GASPI_RS_PREFIX", prefix);
        run.args(["--compiled-modules=no", "--compile=min"])
    };

    let prefix = Prefix::current().0;
    let output = start(&prefix).arg(program("search.jl")).arg(&prefix).arg(scratch.path());
    output.succeeds().assert_stdout("the search passed").assert_stderr("is /no/such/prefix");

    let refused = start(&scratch.join("only-1.6")).args(["-e", "using GPI2"]).fails();
    refused.assert_stderr("has the ABI of GPI-2 1.6").assert_stderr("make install");
}

#[test]
fn pkg_adds_the_package_from_a_git_url_and_tests_it() {
    let (Some(julia), Some(git)) = (julia(), tools::program("git")) else { return };
    let scratch = Scratch::new();
    let repository = scratch.join("repository");
    copy_package(&repository);
    for command in
        ["init", "add .", "-c user.name=test -c user.email=test@localhost commit -m test"]
    {
        Run::new(&git).args(command.split(' ')).dir(&repository).succeeds();
    }
    // With a registry in place, even an empty one, Pkg does not try to download one.
    let registry =
        "name = \"Empty\"\nuuid = \"00000000-0000-4000-8000-000000000001\"\n[packages]\n";
    scratch.write("depot/registries/Empty/Registry.toml", registry);

    let script = r#"
        import Pkg
        Pkg.add(url = ARGS[1], subdir = "julia/GPI2")
        using GPI2
        println(pkgdir(GPI2), " runs on ", GPI2.GASPI.job(GPI2.GASPI.nranks))
        Pkg.test("GPI2"; julia_args = ["-O0", "--check-bounds=auto"])
    "#;
    let path = format!("{}:/usr/bin:/bin", Prefix::current().join("bin").display());
    let run = with_depot(Run::new(julia), &scratch.join("depot")).env("PATH", path);
    let run = run.env("JULIA_PKG_OFFLINE", "true").env("JULIA_PKG_SERVER", "");
    let output = run.args(["-O0", "-e", script]).arg(format!("file://{}", repository.display()));
    let output = output.succeeds();
    output.assert_stdout("depot/packages/GPI2/").assert_stdout("runs on 1");
    output.assert_stderr("a job of two ranks").assert_stderr("GPI2 tests passed");
}
