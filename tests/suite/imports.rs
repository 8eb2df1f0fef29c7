//! The library's files import each other without circles.
//!
//! Only `use` lines at the top level of a file count, which leaves unit tests out. A name that a file
//! merely passes on with `pub use` counts as imported from where it is defined.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use crate::harness::source;

/// A path below `crate`, such as `["runtime", "wait"]`.
type Name = Vec<String>;

/// The `use` lines of each file, as whether they are `pub` and the path that they name.
type Imports = BTreeMap<Name, Vec<(bool, Name)>>;

/// Turns `a::{b, c::d}` into `a::b` and `a::c::d`.
fn expand(tree: &str) -> Vec<Name> {
    let (mut paths, mut prefixes, mut path) = (Vec::new(), vec![Name::new()], Name::new());
    for piece in tree.split_inclusive(['{', '}', ',', ';']) {
        let (text, end) = piece.split_at(piece.len() - 1);
        let text = text.split(" as ").next().unwrap();
        let words: Vec<_> = text.split("::").map(str::trim).filter(|it| !it.is_empty()).collect();
        path.extend(words.iter().filter(|word| **word != "self").map(|word| word.to_string()));
        if end == "{" {
            prefixes.push(path.clone());
            continue;
        }
        if !words.is_empty() {
            paths.push(path);
        }
        if end == "}" {
            prefixes.pop();
        }
        path = prefixes.last().unwrap().clone();
    }
    paths
}

fn absolute(module: &Name, path: &[String]) -> Name {
    let ups = path.iter().take_while(|word| *word == "super").count();
    match path[0].as_str() {
        "crate" => path[1..].to_vec(),
        _ => [&module[..module.len() - ups], &path[ups..]].concat(),
    }
}

fn read_folder(folder: &Path, parent: &Name, imports: &mut Imports) {
    for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
        let stem = path.file_stem().unwrap().to_str().unwrap().to_owned();
        let is_root = stem == "mod" || stem == "lib";
        let module = if is_root { parent.clone() } else { [&parent[..], &[stem]].concat() };
        if path.is_dir() {
            read_folder(&path, &module, imports);
        } else if path.extension() == Some("rs".as_ref()) {
            let text = fs::read_to_string(&path).unwrap();
            let mut found = Vec::new();
            for start in ["\nuse ", "\npub use ", "\npub(crate) use ", "\npub(super) use "] {
                for rest in text.split(start).skip(1) {
                    let paths = expand(&rest[..=rest.find(';').unwrap()]);
                    found.extend(paths.iter().map(|it| (start != "\nuse ", absolute(&module, it))));
                }
            }
            imports.insert(module, found);
        }
    }
}

/// The file that defines what a path names.
fn home(path: &Name, imports: &Imports) -> Name {
    let length = (0..=path.len()).rfind(|length| imports.contains_key(&path[..*length])).unwrap();
    let (file, item) = (&path[..length], path.get(length));
    let passed_on = imports[file].iter().find(|(_, it)| it.last() == item && it != path);
    passed_on.map_or_else(|| file.to_vec(), |(_, original)| home(original, imports))
}

#[test]
fn no_files_import_each_other_in_a_circle() {
    let mut imports = Imports::new();
    read_folder(&source("src"), &Name::new(), &mut imports);
    let used_by = |file: &Name| -> BTreeSet<Name> {
        let paths = imports[file].iter().filter(|(is_public, _)| !is_public);
        paths
            .map(|(_, path)| home(path, &imports))
            .filter(|it| it != file && !it.is_empty())
            .collect()
    };
    let mut edges: BTreeMap<_, _> = imports.keys().map(|it| (it.clone(), used_by(it))).collect();
    assert!(edges.values().flatten().count() > 500, "the imports were not understood");

    // A file that uses none of the remaining ones, or that none of them uses, is in no circle.
    loop {
        let before = edges.clone();
        edges.values_mut().for_each(|used| used.retain(|it| before.contains_key(it)));
        edges.retain(|file, used| !used.is_empty() && before.values().any(|it| it.contains(file)));
        if edges == before {
            break;
        }
    }
    let line = |(file, used): (&Name, &BTreeSet<Name>)| {
        let used: Vec<_> = used.iter().map(|it| it.join("::")).collect();
        format!("{} uses {}\n", file.join("::"), used.join(", "))
    };
    assert!(
        edges.is_empty(),
        "in or between circles:\n{}",
        String::from_iter(edges.iter().map(line))
    );
}
