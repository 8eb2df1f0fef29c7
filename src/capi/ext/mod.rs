//! The functions of `GASPI_Ext.h`: GPI-2's additions to the standard.

pub(super) mod numa;
pub(super) mod print;
mod process;
mod segments;
mod statistics;
