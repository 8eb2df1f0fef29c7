//! The functions of `GASPI_Rs.h`: what gaspi-rs adds to GASPI.

mod abort;
mod accumulate;
mod collectives;
mod errors;
mod more_collectives;
mod tagged;
mod transfers;
