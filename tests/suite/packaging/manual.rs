//! The manual's links, the man pages and the modulefile.

use std::fs;
use std::path::Path;

use super::{Workspace, runs_rings};
use crate::harness::{Run, Scratch, source, tools};

/// The lines of a page that are outside its code blocks.
fn prose(page: &Path) -> Vec<String> {
    let text = fs::read_to_string(page).unwrap();
    text.split("```").step_by(2).flat_map(str::lines).map(String::from).collect()
}

/// A heading's anchor is its words in lower case, with dashes for spaces and no other punctuation.
fn has_anchor(page: &Path, anchor: &str) -> bool {
    prose(page).iter().filter(|line| line.starts_with('#')).any(|heading| {
        let words = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        words.chars().filter(|it| it.is_alphanumeric() || "-_".contains(*it)).eq(anchor.chars())
    })
}

fn dead_links(top: &Path) -> Vec<String> {
    let pages = fs::read_dir(top.join("docs")).unwrap().map(|entry| entry.unwrap().path());
    let pages = pages.filter(|page| page.extension().is_some_and(|it| it == "md"));
    let mut dead = Vec::new();
    for page in pages.chain([top.join("README.md")]) {
        let without_code: String = prose(&page).join("\n").split('`').step_by(2).collect();
        let links = without_code.split("](").skip(1).filter_map(|rest| rest.split(')').next());
        for link in links.filter(|link| !link.contains("://")) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let file = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            if !file.exists() || !(anchor.is_empty() || has_anchor(&file, anchor)) {
                dead.push(format!("{}: {link}", page.file_name().unwrap().display()));
            }
        }
    }
    dead
}

#[test]
fn no_link_is_dead_in_the_checkout_or_the_install() {
    let sample = Scratch::new();
    sample.write("README.md", "[a](docs/a.md#gpi-2s-way) [b](docs/b.md) [c](docs/a.md#way)");
    sample.write("docs/a.md", "# GPI-2's `way`");
    assert_eq!(dead_links(sample.path()), ["README.md: docs/b.md", "README.md: docs/a.md#way"]);

    let workspace = Workspace::installed("prefix");
    for top in [source(""), workspace.prefix.join("share/doc/gaspi-rs")] {
        assert_eq!(dead_links(&top), [""; 0], "in {}", top.display());
    }
}

#[test]
fn each_tool_has_a_man_page_with_all_its_options() {
    let Some(_) = tools::program("man") else { return };
    let workspace = Workspace::installed("prefix");
    for tool in ["gaspi_run", "gaspi_info", "gaspi_cleanup", "gaspi_logger"] {
        let page = workspace.shell("", &format!("LC_ALL=C MANPATH= man {tool}")).succeeds();
        let help = Run::tool(tool).arg("--help").succeeds().stdout;
        for option in help.split_whitespace().filter(|word| word.starts_with("--")) {
            page.assert_stdout(option.trim_end_matches(']'));
        }
    }
}

#[test]
fn the_modulefile_sets_up_a_moved_prefix() {
    let Some(_) = tools::program("modulecmd") else { return };
    let script = r#"export MODULEPATH=$P/share/modulefiles; before=$PATH
        eval "$(modulecmd bash load gaspi-rs)"
        gcc ring.c -lGPI2; gaspi_run -n 2 ./a.out
        eval "$(modulecmd bash unload gaspi-rs)"; [ "$PATH" = "$before" ]"#;
    runs_rings(Workspace::installed("my prefix").bare("", script), "1.6", 1);
}
