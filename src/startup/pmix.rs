//! Start-up under a PMIx launcher.

use super::source::Source;
use crate::Result;

pub fn find() -> Result<Option<Box<dyn Source>>> {
    Ok(None)
}
