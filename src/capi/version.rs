//! The release of GPI-2 whose interface this is.

pub const GASPI_MAJOR_VERSION: u8 = 1;
#[cfg(not(feature = "abi-1-5"))]
pub const GASPI_MINOR_VERSION: u8 = 6;
#[cfg(not(feature = "abi-1-5"))]
pub const GASPI_REVISION: u8 = 0;
#[cfg(feature = "abi-1-5")]
pub const GASPI_MINOR_VERSION: u8 = 5;
#[cfg(feature = "abi-1-5")]
pub const GASPI_REVISION: u8 = 1;

/// The value of the macro `GASPI_VERSION`.
pub const NUMBER: f32 =
    GASPI_MAJOR_VERSION as f32 + GASPI_MINOR_VERSION as f32 / 10.0 + GASPI_REVISION as f32 / 100.0;
