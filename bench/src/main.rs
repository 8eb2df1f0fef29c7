//! The driver of `make bench`. docs/performance.md describes the method.

mod contender;
mod job;
mod libraries;
mod measure;
mod options;
mod plot;
mod rows;
mod statistics;
mod table;
mod tuning;
mod units;

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Instant;
use std::{env, fs};

use anyhow::{Context, Result, ensure};

use libraries::{Family, Library, Places};
use measure::Bench;
use options::Options;
use rows::{SWEEPS, Section, Sweep};
use table::Output;

/// A plot's points need less certainty than a verdict.
const SWEEP_ROUNDS: usize = 3;

fn main() -> ExitCode {
    run(&Options::parse()).map(|()| ExitCode::SUCCESS).unwrap_or_else(|error| {
        eprintln!("bench: {error:#}");
        ExitCode::FAILURE
    })
}

fn run(options: &Options) -> Result<()> {
    let (places, sections, start) = (places(options)?, rows::sections(), Instant::now());
    let mut libraries = libraries::all(&places);
    let is_optional = |library: &Library| library.family.is_peer() || library.family.is_floor();
    let rows = sections.iter().flat_map(|it| &it.rows);
    let row_ids: Vec<_> = rows.map(|it| &*it.id).chain(SWEEPS.map(|it| it.id)).collect();
    let peer_ids = libraries.iter().filter(|it| is_optional(it)).map(|it| it.id);
    let peer_ids: Vec<_> = peer_ids.chain(["none"]).collect();
    options.rows.check(&row_ids)?;
    options.peers.check(&peer_ids)?;
    if options.lists {
        println!("rows: {}\npeers: {}", row_ids.join(" "), peer_ids.join(" "));
        return Ok(());
    }

    libraries.retain(|it| !is_optional(it) || options.peers.has(it.id));
    let skipped = leave_out_missing(&mut libraries);
    let has_ours = libraries.iter().any(|it| it.family == Family::Ours);
    ensure!(has_ours, "{} Run `make` first.", skipped.join(" "));
    let mut bench = Bench::new(&places, &libraries, options.slice);
    bench.notes = skipped;

    let mut report: String =
        sections.iter().map(|it| measure_section(&mut bench, it, options)).collect();
    // A partial run must not replace the manual's plots.
    let plots = if options.is_whole_run() { &places.checkout.join("docs") } else { &places.output };
    // The table ends on TCP, so those jobs are still up.
    for sweep in SWEEPS.iter().rev().filter(|it| options.rows.has(it.id)) {
        draw(&mut bench, sweep, options, plots)?;
    }

    let (hardware, rounds) = (table::hardware(), options.rounds);
    let footer = format!("Measured on: {hardware}. Rounds: {rounds}. {}", bench.notes.join(" "));
    println!("\n{}", footer.trim_end());
    report += &format!("\n{}\n", footer.trim_end());
    eprintln!("The run took {} s.", start.elapsed().as_secs());
    ensure!(!bench.has_failed, "gaspi-rs failed; see above");
    if options.publishes {
        report.extend(SWEEPS.map(|it| format!("\n![{}]({}.svg)\n", it.title, it.id)));
        table::publish(&places.checkout.join("docs/performance.md"), &report)?;
    }
    Ok(())
}

fn places(options: &Options) -> Result<Places> {
    let checkout = Path::new(env!("CARGO_MANIFEST_DIR")).parent().context("no checkout")?;
    let prefix = options.prefix.clone().unwrap_or_else(|| checkout.join("build/prefix"));
    let home = PathBuf::from(env::var_os("HOME").unwrap_or_default());
    let tools =
        env::var_os("GASPI_RS_TOOLS").map_or(home.join(".cache/gaspi-rs/tools"), Into::into);
    let output = checkout.join("build/bench");
    fs::create_dir_all(&output)?;
    Ok(Places { checkout: checkout.into(), prefix: std::path::absolute(prefix)?, tools, output })
}

/// Gives a sentence about each library that is not installed.
fn leave_out_missing(libraries: &mut Vec<Library>) -> Vec<String> {
    let note = |it: &Library| {
        Some(format!("Skipped {}: there is no {}.", it.id, it.missing_tool()?.display()))
    };
    let notes = libraries.iter().filter_map(note).collect();
    libraries.retain(|it| it.missing_tool().is_none());
    notes
}

/// Prints the table as it grows, and gives it in the manual's form.
fn measure_section(bench: &mut Bench, section: &Section, options: &Options) -> String {
    let (mut table, mut left_out) = (String::new(), Vec::new());
    for row in section.rows.iter().filter(|it| options.rows.has(&it.id)) {
        let Some(result) = bench.measure(row, options.rounds) else {
            left_out.push(format!("`{}`", row.id));
            continue;
        };
        if table.is_empty() {
            let heading =
                |output| format!("\n### {}\n\n{}\n", section.title, table::header(output));
            print!("{}", heading(Output::Terminal));
            table += &heading(Output::Manual);
        }
        println!("{}", table::line(row, &result, Output::Terminal));
        table += &(table::line(row, &result, Output::Manual) + "\n");
        if options.is_verbose {
            eprint!("{}", table::details(&result));
        }
    }
    if !left_out.is_empty() {
        bench.notes.push(format!("Left out, as they cannot run here: {}.", left_out.join(", ")));
    }
    table
}

fn draw(bench: &mut Bench, sweep: &Sweep, options: &Options, folder: &Path) -> Result<()> {
    let mut results = Vec::new();
    for (size, row) in sweep.rows() {
        let Some(result) = bench.measure(&row, options.rounds.min(SWEEP_ROUNDS)) else {
            bench.notes.push(format!("`{}` was not drawn.", sweep.id));
            return Ok(());
        };
        if options.is_verbose {
            eprint!("{}, {}\n{}", sweep.title, units::bytes(size), table::details(&result));
        }
        results.push((size, result));
    }
    let file = folder.join(sweep.id).with_extension("svg");
    fs::write(&file, plot::draw(sweep, &results)).with_context(|| file.display().to_string())?;
    eprintln!("Drew {}", file.display());
    Ok(())
}
