//! The whole programs in the manual compile, and print what the manual shows.

use std::fs;

use crate::harness::{Program, Scratch, Site, source};
use crate::in_layouts;

/// The text of each fenced block of one language.
fn blocks<'a>(page: &'a str, language: &str) -> Vec<&'a str> {
    let fenced = page.split("```").skip(1).step_by(2);
    fenced.filter_map(|block| block.strip_prefix(language)?.strip_prefix('\n')).collect()
}

/// Runs each C program of a page as the terminal session after it does.
fn run_programs(site: &Site, page: &str, count: usize) {
    let (page, scratch) = (fs::read_to_string(source(page)).unwrap(), Scratch::new());
    let programs = blocks(&page, "c");
    assert_eq!(programs.len(), count);
    for (code, session) in programs.iter().zip(blocks(&page, "console")) {
        let (_, run) = session.split_once("$ gaspi_run -n ").expect("a session starts the job");
        let (command, shown) = run.split_once('\n').unwrap();
        let ranks = command.split(' ').next().unwrap().parse().unwrap();
        let name = command.rsplit('/').next().unwrap();
        let program = Program::c(scratch.write(format!("{name}.c"), code)).build();
        let output = site.job(ranks, program).succeeds();
        assert_eq!(output.sorted_lines(), shown.lines().collect::<Vec<_>>(), "{output}");
    }
}

fn programs_print_what_is_shown(site: &Site) {
    run_programs(site, "README.md", 1);
    run_programs(site, "docs/tutorial.md", 3);
}
in_layouts!(programs_print_what_is_shown: node = Node, hosts = CondaHosts(2));
