//! Random values that prove membership of a job.

use rustix::rand::{GetRandomFlags, getrandom};

use crate::{Error, ErrorKind, Result};

pub fn random() -> Result<u128> {
    let mut bytes = [0; 16];
    // The kernel does not cut a request this small short.
    rustix::io::retry_on_intr(|| getrandom(&mut bytes, GetRandomFlags::empty()))
        .map_err(|error| Error::os(ErrorKind::General, "getting random bytes", error))?;
    Ok(u128::from_le_bytes(bytes))
}
