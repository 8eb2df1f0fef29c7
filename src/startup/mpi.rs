//! Start-up through an MPI that the program has initialised.

use super::source::PolledSource;
use crate::Result;

pub fn find() -> Result<Option<Box<dyn PolledSource>>> {
    Ok(None)
}
