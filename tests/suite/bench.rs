//! The benchmark still builds, runs and finds its payloads right. Its times mean nothing here.

use crate::harness::{Prefix, Run, source, tools};

#[test]
fn rows_run_on_gaspi_rs() {
    let Some(()) = tools::system_library("libfabric.so.1") else { return };
    let rows = "write-8,read-8,fetch-add,notify-4k,barrier,allreduce-255,threads,waitsome,list,\
        rs-accumulate-8,rs-alltoall-64k,rs-tagged-8,rs-alltoallv-8,rs-put-8,rs-face-8,\
        app-transpose,\
        user-write-1m,user-poll-8,user-busy-read-8,user-halo,crowded-barrier,job-2,tcp-notify-8,tcp-spin-8";
    let driver = Run::new(env!("CARGO")).args(["run", "--quiet", "--locked", "--manifest-path"]);
    let driver =
        driver.arg(source("bench/Cargo.toml")).args(["--example=gaspi_bench", "--", "--prefix"]);
    let driver = driver.arg(Prefix::current().0).args(["--rows", rows, "--peers", "none"]);
    let output = driver.args(["--rounds", "1", "--slice", "1"]).succeeds();

    let table = output.stdout.lines().filter(|line| line.starts_with("| "));
    let table = table.filter(|line| !line.starts_with("| Work |"));
    assert_eq!(table.count(), rows.split(',').count(), "{output}");
}
