//! The example, built as a user would: in a crate of its own, with gaspi-rs as a git dependency.

use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::time::Duration;
use std::{env, fs};

use crate::harness::{Run, Site, source, tools};
use crate::in_layouts;

/// Commits the library as it is now. Equal files give an equal commit, which cargo has cached.
fn publish(repository: &Path) {
    fs::create_dir_all(repository).unwrap();
    let files = ["Cargo.toml", "build.rs", "src"].map(source);
    Run::new("cp").arg("-R").args(files).arg(repository).succeeds();
    let git = |arguments: &[&str]| {
        let git = Run::new("git").dir(repository).env("GIT_CONFIG_GLOBAL", "/dev/null");
        let git = ["AUTHOR", "COMMITTER"].into_iter().fold(git, |git, role| {
            git.env(format!("GIT_{role}_NAME"), "test")
                .env(format!("GIT_{role}_EMAIL"), "test@localhost")
                .env(format!("GIT_{role}_DATE"), "2020-01-01T00:00:00Z")
        });
        git.args(arguments).succeeds();
    };
    git(&["init", "--quiet"]);
    git(&["add", "."]);
    git(&["commit", "--quiet", "--message", "gaspi-rs"]);
}

fn build() -> PathBuf {
    let scratch = Path::new(env!("CARGO_TARGET_TMPDIR"));
    let (root, target) = (scratch.join("git-dependency"), scratch.parent().unwrap());
    let _ = fs::remove_dir_all(&root);
    let (repository, user) = (root.join("gaspi-rs"), root.join("user"));
    publish(&repository);

    let url = format!("file://{}", repository.display());
    let manifest = format!(
        "[package]\nname = \"gaspi-user\"\nedition = \"2024\"\n\n[workspace]\n\n\
         [dependencies]\ngaspi_rs = {{ git = {url:?}, default-features = false }}\n\n\
         [profile.dev]\ndebug = \"line-tables-only\"\n"
    );
    fs::create_dir_all(user.join("src")).unwrap();
    fs::write(user.join("Cargo.toml"), manifest).unwrap();
    fs::copy(source("examples/histogram.rs"), user.join("src/main.rs")).unwrap();
    // The same versions and target folder as ours, so that little is compiled again.
    fs::copy(source("Cargo.lock"), user.join("Cargo.lock")).unwrap();
    let cargo = Run::new(env!("CARGO")).args(["build", "--target-dir"]).arg(target);
    cargo.dir(&user).watchdog(Duration::from_secs(900)).succeeds();
    let lock = fs::read_to_string(user.join("Cargo.lock")).unwrap();
    assert!(!lock.contains("clap"), "the tools' dependencies came along");
    target.join("debug/gaspi-user")
}

fn histogram(site: &Site) {
    static PROGRAM: OnceLock<PathBuf> = OnceLock::new();
    let Some(_) = tools::program("git") else { return };
    let program = PROGRAM.get_or_init(build);
    // 6171 is the number below 10,000 that takes longest.
    let output = site.job(4, program).arg("9999").succeeds();
    output.assert_stdout("at most 261 steps, on 4 ranks").assert_stdout("every bin matches");
    Run::new(program).arg("27").succeeds().assert_stdout("at most 111 steps, on 1 ranks");
}
in_layouts!(histogram);
