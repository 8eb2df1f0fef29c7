//! Return codes and other enumerations.

#![allow(dead_code, reason = "some enumerators are only for programs")]

use crate::ErrorKind;

/// The result of a call. gaspi_error_str puts it in words.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub enum gaspi_return_t {
    GASPI_ERROR = -1,
    GASPI_SUCCESS = 0,
    GASPI_TIMEOUT = 1,
    GASPI_ERR_EMFILE = 2,
    GASPI_ERR_ENV = 3,
    GASPI_ERR_SN_PORT = 4,
    GASPI_ERR_CONFIG = 5,
    GASPI_ERR_NOINIT = 6,
    GASPI_ERR_INITED = 7,
    GASPI_ERR_NULLPTR = 8,
    GASPI_ERR_INV_SEGSIZE = 9,
    GASPI_ERR_INV_SEG = 10,
    GASPI_ERR_INV_GROUP = 11,
    GASPI_ERR_INV_RANK = 12,
    GASPI_ERR_INV_QUEUE = 13,
    GASPI_ERR_INV_LOC_OFF = 14,
    GASPI_ERR_INV_REM_OFF = 15,
    GASPI_ERR_INV_COMMSIZE = 16,
    GASPI_ERR_INV_NOTIF_VAL = 17,
    GASPI_ERR_INV_NOTIF_ID = 18,
    GASPI_ERR_INV_NUM = 19,
    GASPI_ERR_INV_SIZE = 20,
    GASPI_ERR_MANY_SEG = 21,
    GASPI_ERR_MANY_GRP = 22,
    GASPI_QUEUE_FULL = 23,
    GASPI_ERR_UNALIGN_OFF = 24,
    GASPI_ERR_ACTIVE_COLL = 25,
    GASPI_ERR_DEVICE = 26,
    GASPI_ERR_SN = 27,
    GASPI_ERR_MEMALLOC = 28,
}

impl From<ErrorKind> for gaspi_return_t {
    fn from(kind: ErrorKind) -> Self {
        match kind {
            ErrorKind::General => Self::GASPI_ERROR,
            ErrorKind::Timeout => Self::GASPI_TIMEOUT,
            ErrorKind::TooManyFiles => Self::GASPI_ERR_EMFILE,
            ErrorKind::Environment => Self::GASPI_ERR_ENV,
            ErrorKind::ControlPort => Self::GASPI_ERR_SN_PORT,
            ErrorKind::Config => Self::GASPI_ERR_CONFIG,
            ErrorKind::NotInitialized => Self::GASPI_ERR_NOINIT,
            ErrorKind::AlreadyInitialized => Self::GASPI_ERR_INITED,
            ErrorKind::NullPointer => Self::GASPI_ERR_NULLPTR,
            ErrorKind::SegmentSize => Self::GASPI_ERR_INV_SEGSIZE,
            ErrorKind::Segment => Self::GASPI_ERR_INV_SEG,
            ErrorKind::Group => Self::GASPI_ERR_INV_GROUP,
            ErrorKind::Rank => Self::GASPI_ERR_INV_RANK,
            ErrorKind::Queue => Self::GASPI_ERR_INV_QUEUE,
            ErrorKind::LocalOffset => Self::GASPI_ERR_INV_LOC_OFF,
            ErrorKind::RemoteOffset => Self::GASPI_ERR_INV_REM_OFF,
            ErrorKind::TransferSize => Self::GASPI_ERR_INV_COMMSIZE,
            ErrorKind::NotificationValue => Self::GASPI_ERR_INV_NOTIF_VAL,
            ErrorKind::NotificationId => Self::GASPI_ERR_INV_NOTIF_ID,
            ErrorKind::Count => Self::GASPI_ERR_INV_NUM,
            ErrorKind::Size => Self::GASPI_ERR_INV_SIZE,
            ErrorKind::TooManySegments => Self::GASPI_ERR_MANY_SEG,
            ErrorKind::TooManyGroups => Self::GASPI_ERR_MANY_GRP,
            ErrorKind::QueueFull => Self::GASPI_QUEUE_FULL,
            ErrorKind::Unaligned => Self::GASPI_ERR_UNALIGN_OFF,
            ErrorKind::ActiveCollective => Self::GASPI_ERR_ACTIVE_COLL,
            ErrorKind::Device => Self::GASPI_ERR_DEVICE,
            ErrorKind::Control => Self::GASPI_ERR_SN,
            ErrorKind::Memory => Self::GASPI_ERR_MEMALLOC,
        }
    }
}

/// The operation of a reduction.
#[derive(Clone, Copy)]
#[repr(C)]
pub enum gaspi_operation_t {
    GASPI_OP_MIN = 0,
    GASPI_OP_MAX = 1,
    GASPI_OP_SUM = 2,
}

/// The type of the elements of a reduction.
#[derive(Clone, Copy)]
#[repr(C)]
pub enum gaspi_datatype_t {
    GASPI_TYPE_INT = 0,
    GASPI_TYPE_UINT = 1,
    GASPI_TYPE_FLOAT = 2,
    GASPI_TYPE_DOUBLE = 3,
    GASPI_TYPE_LONG = 4,
    GASPI_TYPE_ULONG = 5,
}

/// A kind of network. It is kept and reported, but transports are chosen at run time.
#[derive(Clone, Copy)]
#[repr(C)]
pub enum gaspi_network_t {
    GASPI_IB = 0,
    GASPI_ROCE = 1,
    GASPI_ETHERNET = 2,
    GASPI_GEMINI = 3,
    GASPI_ARIES = 4,
    #[cfg(not(feature = "abi-1-5"))]
    GASPI_OFI = 5,
}

/// Whether a new segment has to be filled with zeros.
#[derive(Clone, Copy)]
#[repr(C)]
pub enum gaspi_alloc_t {
    GASPI_MEM_UNINITIALIZED = 0,
    GASPI_MEM_INITIALIZED = 1,
    // Only C lets two enumerators share a value.
    #[cfg(cbindgen)]
    GASPI_ALLOC_DEFAULT = 0,
}

/// Whether a rank is known to have died.
#[derive(Clone, Copy)]
#[repr(C)]
pub enum gaspi_state_t {
    GASPI_STATE_HEALTHY = 0,
    GASPI_STATE_CORRUPT = 1,
}

/// When connections are to be made. Under each of these, ranks connect on first use.
#[derive(Clone, Copy)]
#[repr(C)]
pub enum gaspi_topology_t {
    GASPI_TOPOLOGY_NONE = 0,
    GASPI_TOPOLOGY_STATIC = 1,
    GASPI_TOPOLOGY_DYNAMIC = 2,
}

/// What the argument of a statistics counter means.
#[derive(Clone, Copy)]
#[repr(C)]
pub enum gaspi_statistic_argument_t {
    GASPI_STATISTIC_ARGUMENT_NONE = 0,
    GASPI_STATISTIC_ARGUMENT_RANK = 1,
}
