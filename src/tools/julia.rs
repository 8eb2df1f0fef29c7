//! Makes `using GPI2` call this install's library, whichever package of that name Julia finds.
//!
//! GPI2.jl reads its library's path from a preference, and Julia takes preferences from the projects
//! on its load path. The full path cannot be stored in the prefix, which may be moved and read-only,
//! so it goes into a project in the user's cache. `packaging/env.sh` writes the same one.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::{env, fs, io, process};

use super::messages::Variable;
use super::variable;

const LOAD_PATH: &str = "JULIA_LOAD_PATH";
/// Below a prefix: the other preferences, and our own package.
const SHARE: &str = "share/gaspi-rs/julia";
/// Below the user's cache. The prefix's own path follows it.
const CACHE: &str = "gaspi-rs/julia-preferences";
const LIBRARY: &str = "gpi2-1.5/lib64/libgaspi_rs-1.5.so.0";
const GPI2_JL_UUID: &str = "25b41d81-8c24-4365-b92c-8a77f3140560";

/// The variables for the ranks.
pub fn variables(prefix: &Path) -> Vec<Variable> {
    let share = prefix.join(SHARE);
    if !share.is_dir() {
        return Vec::new();
    }
    // Our preferences come first to beat the user's, and our package last to give way to theirs.
    // An empty entry stands for Julia's default path.
    let users_path = variable(LOAD_PATH).unwrap_or_default();
    let mut entries: Vec<OsString> = cache_folder(prefix).map(Into::into).into_iter().collect();
    entries.push(share.join("redirect").into());
    entries.extend([users_path.clone(), share.join("packages").into()]);
    let mut variables =
        vec![Variable { name: LOAD_PATH.into(), value: entries.join(OsStr::new(":")) }];

    // Unless told otherwise Julia activates the first project on the path, which would be ours.
    if variable("JULIA_PROJECT").is_none_or(|project| names_no_project(&project)) {
        let project = first_project(&users_path);
        variables.extend(project.map(|value| Variable { name: "JULIA_PROJECT".into(), value }));
    }
    variables
}

/// Writes the project that [`variables`] has put first in `environment`. Each host does so, since
/// hosts need not share the cache. If it fails, Julia finds the library by `LD_LIBRARY_PATH`.
pub fn write_preferences(prefix: &Path, environment: &[Variable]) -> io::Result<()> {
    let load_path = environment.iter().rfind(|variable| variable.name == LOAD_PATH);
    let first = load_path.and_then(|path| env::split_paths(&path.value).next());
    let Some(folder) = first.filter(|folder| folder.ends_with(below_cache(prefix))) else {
        return Ok(());
    };
    // Julia writes these if the folder becomes its active project, and they would override ours.
    for stray in ["LocalPreferences.toml", "Manifest.toml"] {
        let _ = fs::remove_file(folder.join(stray));
    }
    let library = prefix.join(LIBRARY);
    let library = library.to_str().ok_or(io::ErrorKind::InvalidFilename)?;
    let library = library.replace('\\', r"\\").replace('"', "\\\"");
    let text = format!(
        "[extras]\nGPI2 = \"{GPI2_JL_UUID}\"\n[preferences.GPI2]\nlibGPI2 = \"{library}\"\n"
    );
    let file = folder.join("Project.toml");
    if fs::read_to_string(&file).is_ok_and(|old| old == text) {
        return Ok(());
    }
    // Other jobs and hosts may be reading or writing the file, so it is replaced in one step.
    let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
    let draft = folder.join(format!("draft-{host}-{}", process::id()));
    fs::create_dir_all(&folder)?;
    fs::write(&draft, text)?;
    fs::rename(draft, file)
}

fn cache_folder(prefix: &Path) -> Option<PathBuf> {
    let chosen = variable("XDG_CACHE_HOME").map(PathBuf::from);
    let cache = chosen.or_else(|| Some(env::home_dir()?.join(".cache")))?;
    Some(cache.join(below_cache(prefix)))
}

fn below_cache(prefix: &Path) -> PathBuf {
    Path::new(CACHE).join(prefix.strip_prefix("/").unwrap_or(prefix))
}

/// The project that Julia would activate on this load path.
fn first_project(load_path: &OsStr) -> Option<OsString> {
    env::split_paths(load_path).find_map(|entry| match &*entry.to_string_lossy() {
        "" => Some("@v#.#".into()),
        "@" | "@stdlib" => None,
        name if name.contains(SHARE) || name.contains(CACHE) => None,
        name if names_no_project(name.as_ref()) => None,
        name => (name.starts_with('@') || name.ends_with("Project.toml") || has_project(&entry))
            .then(|| entry.clone().into()),
    })
}

/// Whether this is `@.`, the nearest project above the working directory, and there is none.
fn names_no_project(name: &OsStr) -> bool {
    name == "@." && env::current_dir().is_ok_and(|folder| !folder.ancestors().any(has_project))
}

fn has_project(folder: &Path) -> bool {
    ["Project.toml", "JuliaProject.toml"].iter().any(|name| folder.join(name).is_file())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_project_of_the_users_path_stays_active() {
        let first = |path: &str| first_project(path.as_ref());
        assert_eq!(first("").unwrap(), "@v#.#");
        assert_eq!(first("/no/project/here:@:@work:").unwrap(), "@work");
        assert_eq!(first("@stdlib:/mine/Project.toml").unwrap(), "/mine/Project.toml");
        assert_eq!(first("@:/opt/share/gaspi-rs/julia/redirect/Project.toml"), None);
    }
}
