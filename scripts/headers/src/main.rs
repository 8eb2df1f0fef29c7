//! Writes include/ from src/capi/. Usage: headers [--check]
//!
//! A header that is the same in both ABIs goes into include/, any other into include/gpi2-1.6/
//! and include/gpi2-1.5/.

mod headers;
mod source_file;

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use headers::{HEADERS, Header, PGASPI, Profiling};
use source_file::SourceFile;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

#[derive(Clone, Copy, PartialEq)]
enum Abi {
    Gpi16,
    Gpi15,
}

const FOLDERS: [&str; 3] = ["include", "include/gpi2-1.6", "include/gpi2-1.5"];

fn main() -> ExitCode {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let top = Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).expect("in the checkout");
    let outcome = match arguments.as_slice() {
        [] => update(top, false),
        [option] if option == "--check" => update(top, true),
        _ => Err("usage: scripts/headers/run [--check]".into()),
    };
    outcome.map_or_else(
        |error| {
            eprintln!("headers: {error}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

fn update(top: &Path, only_check: bool) -> Result<()> {
    // `None` marks a header that should not exist.
    let mut wanted: BTreeMap<PathBuf, Option<String>> = BTreeMap::new();
    let [common, new, old] = FOLDERS.map(|folder| top.join(folder));
    for folder in [&common, &new, &old] {
        wanted.extend(files(folder, "h")?.into_iter().map(|path| (path, None)));
    }
    let both = generate(top, Abi::Gpi16)?.into_iter().zip(generate(top, Abi::Gpi15)?);
    for ((name, new_text), (_, old_text)) in both {
        if new_text == old_text {
            wanted.insert(common.join(name), Some(new_text));
        } else {
            wanted.extend([(new.join(name), Some(new_text)), (old.join(name), Some(old_text))]);
        }
    }
    wanted.retain(|path, text| fs::read_to_string(path).ok() != *text);

    if only_check && !wanted.is_empty() {
        let stale: String = wanted.keys().map(|path| format!("\n  {}", path.display())).collect();
        return Err(format!("run scripts/headers/run; these are stale:{stale}").into());
    }
    for (path, text) in wanted {
        fs::create_dir_all(path.parent().expect("a header is in a folder"))?;
        text.map_or_else(|| fs::remove_file(&path), |text| fs::write(&path, text))?;
    }
    Ok(())
}

/// The name and text of every header of one ABI.
fn generate(top: &Path, abi: Abi) -> Result<Vec<(&'static str, String)>> {
    let config = cbindgen::Config::from_file(top.join("cbindgen.toml"))?;
    let (mut texts, mut pgaspi) = (Vec::new(), Vec::new());
    for header in HEADERS {
        let (mut parts, mut profiling) = (Vec::new(), String::new());
        for path in sources(top, header)? {
            let source_file = SourceFile::read(&path, abi)
                .map_err(|error| format!("{}: {error}", path.display()))?;
            let declarations = source_file.declarations(&config)?;
            if !declarations.is_empty() {
                parts.extend([comment(&source_file.introduction), declarations]);
                profiling += &source_file.profiling_declarations(&config)?;
            }
        }
        if parts.is_empty() {
            continue;
        }
        for name in header.pieces {
            let piece = fs::read_to_string(top.join("scripts/headers/pieces").join(name))?;
            parts.push(for_abi(&piece, abi));
        }
        if !profiling.is_empty() {
            let place =
                if header.profiling == Profiling::InPgaspi { &mut pgaspi } else { &mut parts };
            place.extend([comment(&format!("The profiling names of {}.", header.name)), profiling]);
        }
        texts.push((header.name, frame(header, &parts)));
    }
    texts.push((PGASPI.name, frame(&PGASPI, &pgaspi)));
    Ok(texts)
}

fn sources(top: &Path, header: &Header) -> Result<Vec<PathBuf>> {
    let mut sources = Vec::new();
    for path in header.sources.iter().map(|source| top.join("src/capi").join(source)) {
        let named = if path.extension().is_some() { vec![path] } else { files(&path, "rs")? };
        for path in named {
            if !sources.contains(&path) {
                sources.push(path);
            }
        }
    }
    Ok(sources)
}

/// The files of one kind in a folder, sorted. A missing folder has none.
fn files(folder: &Path, extension: &str) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    if folder.is_dir() {
        for entry in fs::read_dir(folder)? {
            files.push(entry?.path());
        }
    }
    files.retain(|path| path.extension().is_some_and(|found| found == extension));
    files.sort();
    Ok(files)
}

/// Resolves `#if ABI_1_6` and `@ABI@` in a piece of C.
fn for_abi(piece: &str, abi: Abi) -> String {
    let (mut text, mut active) = (String::new(), true);
    for line in piece.split_inclusive('\n') {
        match line.trim_end() {
            "#if ABI_1_6" => active = abi == Abi::Gpi16,
            "#else" => active = !active,
            "#endif" => active = true,
            _ if active => text += line,
            _ => {}
        }
    }
    text.replace("@ABI@", if abi == Abi::Gpi16 { "1_6" } else { "1_5" })
}

fn comment(text: &str) -> String {
    if !text.contains('\n') {
        return format!("/* {text} */\n");
    }
    let lines: String =
        text.lines().map(|line| format!(" * {line}").trim_end().to_owned() + "\n").collect();
    format!("/*\n{lines} */\n")
}

fn frame(header: &Header, parts: &[String]) -> String {
    let Header { guard, about, .. } = header;
    let top = comment(&format!(
        "{about}\n\nPart of gaspi-rs. Generated by scripts/headers; do not edit."
    ));
    let include =
        header.includes.map(|name| format!("#include \"{name}\"\n\n")).unwrap_or_default();
    let body = parts.join("\n");
    format!(
        "{top}\n#ifndef {guard}\n#define {guard}\n\n{include}\
         #ifdef __cplusplus\nextern \"C\" {{\n#endif\n\n{body}\n\
         #ifdef __cplusplus\n}}\n#endif\n\n#endif /* {guard} */\n"
    )
}
