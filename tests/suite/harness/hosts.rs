//! Several hosts on this machine.
//!
//! Each host is a network, host-name and mount namespace, with a veth link to a bridge in one more
//! namespace. None has a name: each lasts as long as a `cat` that reads a pipe from the test, so
//! nothing outlives the test however it ends, and the machine's own network is never touched.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use super::run::MARK;
use super::{Run, Running, Scratch, tools};

const PATH: &str = "/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin";

/// Hosts `node0`, `node1`, ..., which resolve each other's names and share the file system.
#[derive(Debug)]
pub struct Hosts {
    hosts: Vec<Running>,
    switch: Running,
    rsh: PathBuf,
    files: Scratch,
}

impl Hosts {
    /// Skips the test where namespaces cannot be made.
    pub fn new(count: usize) -> Option<Self> {
        tools::program("ip")?;
        let user: &[_] = if is_root() { &[] } else { &["--user", "--map-root-user"] };
        let unshare = || Run::new("unshare").args(user).args(["--net", "--uts", "--mount"]);
        if !unshare().arg("true").output().status.success() {
            return tools::skip("network namespaces", "sudo make test");
        }

        let files = Scratch::new();
        let lines =
            (0..count).map(|host| format!("{} {}\n", Self::address(host), Self::name(host)));
        let names =
            files.write("hosts", format!("127.0.0.1 localhost\n{}", String::from_iter(lines)));
        let bridge = "ip link add name switch type bridge; ip link set dev switch up";
        let switch = hold(unshare(), bridge, &names);
        let hosts: Vec<_> = (0..count).map(|host| add_host(&switch, host, &names)).collect();
        let rsh = files.script("rsh", &remote_shell(&hosts));
        Some(Self { hosts, switch, rsh, files })
    }

    pub fn name(host: usize) -> String {
        format!("node{host}")
    }

    pub fn address(host: usize) -> String {
        format!("10.77.0.{}", host + 1)
    }

    /// A remote shell for `--rsh`. Like ssh it passes on neither environment nor working directory.
    pub fn rsh(&self) -> &Path {
        &self.rsh
    }

    /// The host of a rank, when `ranks` are spread over the hosts in blocks.
    pub fn host_of(&self, rank: usize, ranks: usize) -> usize {
        rank * self.hosts.len().min(ranks) / ranks
    }

    /// A machine file that places ranks by [`Hosts::host_of`].
    pub fn machine_file(&self, ranks: usize) -> PathBuf {
        let lines = (0..ranks).map(|rank| Self::name(self.host_of(rank, ranks)) + "\n");
        self.files.write(super::paths::unique(), String::from_iter(lines))
    }

    /// A command on a host.
    pub fn run(&self, host: usize, program: impl AsRef<OsStr>) -> Run {
        // Open MPI names its folder after the host and the user, which other tests and users share.
        inside(&self.hosts[host]).env("OMPI_MCA_orte_tmpdir_base", self.files.path()).arg(program)
    }

    /// Drops all of a host's packets at the switch. No host sees its own link go down.
    pub fn cut(&self, host: usize) {
        self.set_port(host, "nomaster");
    }

    pub fn mend(&self, host: usize) {
        self.set_port(host, "master switch");
    }

    fn set_port(&self, host: usize, setting: &str) {
        shell(inside(&self.switch), &format!("ip link set dev port{host} {setting}")).succeeds();
    }
}

fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

/// The options of `nsenter` for the host that `holder` keeps, from another host.
fn entry(holder: &Running) -> String {
    format!("--target {} --net --uts --mount", holder.pid())
}

fn inside(holder: &Running) -> Run {
    // All hosts share one user namespace, which may be entered only from outside.
    let user = if is_root() { "" } else { " --user --preserve-credentials" };
    // `nsenter --wd` would keep the folder of the old mount namespace, where `getcwd` fails.
    let script = format!(r#"exec nsenter {}{user} env --chdir="$(pwd -P)" "$@""#, entry(holder));
    Run::new("sh").args(["-c", &script, "sh"])
}

fn shell(start: Run, script: &str) -> Run {
    start.args(["sh", "-ec", script, "sh"]).env("PATH", PATH)
}

/// Runs `set_up` in the new namespaces that `unshare` makes, and keeps them.
fn hold(unshare: Run, set_up: &str, names: &Path) -> Running {
    let script = format!("{set_up}; echo ready; exec cat");
    let mut holder = shell(unshare, &script).arg(names).spawn();
    holder.wait_for_lines("ready", 1);
    holder
}

fn add_host(switch: &Running, host: usize, names: &Path) -> Running {
    let (name, address, outside) = (Hosts::name(host), Hosts::address(host), switch.pid());
    let set_up = format!(
        r#"hostname {name}; mount --bind "$1" /etc/hosts
        ip link add name eth0 type veth peer name port{host} netns {outside}
        nsenter --target {outside} --net ip link set dev port{host} master switch up
        ip address add {address}/24 dev eth0; ip link set dev eth0 up; ip link set dev lo up"#
    );
    hold(inside(switch).args(["unshare", "--net", "--uts", "--mount"]), &set_up, names)
}

fn remote_shell(hosts: &[Running]) -> String {
    let case = |(host, holder)| {
        format!("{}|{}) entry='{}';;\n", Hosts::name(host), Hosts::address(host), entry(holder))
    };
    let cases: String = hosts.iter().enumerate().map(case).collect();
    format!(
        r#"#!/bin/sh
case $1 in
{cases}*) echo "rsh: no route to host $1" >&2; exit 255;;
esac
shift
exec env -i PATH={PATH} HOME="$HOME" {MARK}="${MARK}" nsenter $entry sh -c "$*"
"#
    )
}
