//! The functions of `GASPI_Rs.h`: what gaspi-rs adds to GASPI.

mod accumulate;
mod collectives;
mod errors;
mod tagged;
