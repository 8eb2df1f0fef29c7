//! The integration tests. They use only an installed prefix; `make test` stages one and runs them.

mod harness;

mod fortran;
mod packaging;
mod self_check;
