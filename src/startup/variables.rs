//! Start-up from GPI-2's environment variables alone.

use super::source::Source;
use crate::Result;

pub fn find(_sn_port: u32) -> Result<Option<Box<dyn Source>>> {
    Ok(None)
}
