//! What a running rank shows to its user: what it waits for, and the text of `gaspi_printf`.

pub mod logger;
pub mod wait_table;
