//! Hosts with networks that lead nowhere, and hosts that cannot reach each other.

use std::time::{Duration, Instant};

use super::{assert_places, hosts, pure_program};
use crate::harness::hosts::Hosts;
use crate::harness::{Prefix, Run, Scratch};

fn shell(hosts: &Hosts, host: usize, script: &str) {
    hosts
        .run(host, "sh")
        .args(["-ec", &format!("PATH=$PATH:/usr/sbin:/sbin; {script}")])
        .succeeds();
}

/// One rank on each host. The launcher's own host is `localhost`, which says nothing about networks.
fn job(hosts: &Hosts, count: usize, files: &Scratch) -> Run {
    let others = (1..count).map(|host| Hosts::address(host) + "\n");
    let machines = files.write("machines", format!("localhost\n{}", String::from_iter(others)));
    let launcher = hosts.run(0, Prefix::current().bin("gaspi_run"));
    launcher.arg("--rsh").arg(hosts.rsh()).arg("-m").arg(machines).arg(pure_program())
}

#[test]
fn a_private_network_that_comes_first_is_passed_over() {
    for private in [["172.17.0.1", "172.17.0.1"], ["172.17.0.1", "172.17.0.2"]] {
        let (Some(hosts), files) = (hosts(2), Scratch::new()) else { return };
        for (host, address) in private.into_iter().enumerate() {
            let names = files.write(format!("names{host}"), "127.0.0.1 localhost\n");
            // The loopback device is always listed before the cluster's card.
            let set_up = format!(
                "ip address add {address}/16 dev lo label lo:1 noprefixroute
                ip link add bridge0 type bridge; ip link set bridge0 up
                ip route add 172.17.0.0/16 dev bridge0 src {address}
                mount --bind {} /etc/hosts",
                names.display()
            );
            shell(&hosts, host, &set_up);
        }
        let job = job(&hosts, 2, &files).arg("idle").env("GASPI_RS_LINK_TIMEOUT", "2");
        assert_places(job.output(), &[0, 1]);
    }
}

#[test]
fn a_host_out_of_reach_fails_init_and_is_named() {
    let (Some(hosts), files) = (hosts(3), Scratch::new()) else { return };
    // The launcher on the first host still reaches both.
    shell(&hosts, 2, &format!("ip route add blackhole {}", Hosts::address(1)));
    let job = job(&hosts, 3, &files).env("GASPI_RS_LINK_TIMEOUT", "2");
    let start = Instant::now();
    let output = job.fails();
    output.assert_stderr("host node1 cannot reach host node2 at 10.77.0.3");
    assert!(!output.stdout.contains("rank ") && !output.stderr.contains("dead"), "{output}");
    assert!(start.elapsed() < crate::failures::allowance(Duration::from_secs(4)));
}

#[test]
fn a_first_peer_out_of_reach_fails_init_and_is_named() {
    let (Some(hosts), files) = (hosts(6), Scratch::new()) else { return };
    // Each host reaches the next, but the failure detector also connects rank 1 to rank 5.
    shell(&hosts, 5, &format!("ip route add blackhole {}", Hosts::address(1)));
    let job = job(&hosts, 6, &files).env("GASPI_RS_LINK_TIMEOUT", "2");
    job.fails().assert_stderr("gaspi_proc_init: cannot reach rank 5 on host node5 at 10.77.0.6:");
}
