//! The integration tests. They use only an installed prefix; `make test` stages one and runs them.

mod harness;

mod c_suite;
mod examples;
mod fabric;
mod failures;
mod fortran;
mod julia;
mod launch;
mod packaging;
mod scale;
mod self_check;
