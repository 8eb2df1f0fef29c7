//! The integration tests. They use only an installed prefix; `make test` stages one and runs them.

mod harness;

mod aarch64;
mod abi;
mod bench;
mod c_suite;
mod cluster;
mod debugging;
mod examples;
mod fabric;
mod failures;
mod fortran;
mod imports;
mod instructions;
mod julia;
mod launch;
mod manual;
mod mistakes;
mod network_instructions;
mod observing;
mod packaging;
mod printing;
mod providers;
mod rdma;
mod rust;
mod scale;
mod self_check;
mod verbs;
