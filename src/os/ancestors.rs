//! The processes above this one, as `/proc` shows them.

use std::fs;

/// A parent, a grandparent, and so on.
#[derive(Clone, Copy)]
pub struct Ancestor(u32);

/// Nearest first.
pub fn all() -> impl Iterator<Item = Ancestor> {
    let parent = |process: &Ancestor| {
        let status = process.read("status");
        let id = status.lines().find_map(|line| line.strip_prefix("PPid:")?.trim().parse().ok());
        id.map(Ancestor)
    };
    std::iter::successors(Some(Ancestor(std::os::unix::process::parent_id())), parent)
}

impl Ancestor {
    /// One of its files in `/proc`. It is empty if the process has gone, or if the file is private
    /// and the process is another user's.
    pub fn read(self, file: &str) -> String {
        let bytes = fs::read(format!("/proc/{}/{file}", self.0)).unwrap_or_default();
        String::from_utf8_lossy(&bytes).into_owned()
    }
}
