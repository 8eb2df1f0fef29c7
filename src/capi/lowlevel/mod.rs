//! The functions of `GASPI_Lowlevel.h`: completion of single requests.

mod requests;
