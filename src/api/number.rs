//! The elements and operations that the library computes with.

use bytemuck::Pod;

use crate::memory::reduce_op::Combine;
use crate::runtime;

/// How two elements combine.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Operation {
    /// The smaller.
    Min,
    /// The larger.
    Max,
    /// The sum, which wraps for integers.
    Sum,
}

impl Operation {
    #[inline]
    pub(super) fn on<T: Number>(self) -> Combine {
        let operation = match self {
            Self::Min => runtime::Operation::Min,
            Self::Max => runtime::Operation::Max,
            Self::Sum => runtime::Operation::Sum,
        };
        Combine { operation, datatype: T::DATATYPE, scale: None }
    }
}

/// An element of accumulates and built-in reductions: a 32-bit or 64-bit integer or float.
pub trait Number: Pod + Sealed {}

/// Users cannot name it, so `DATATYPE` always has the size of the type.
pub trait Sealed {
    const DATATYPE: runtime::Datatype;

    /// The value's bits, in the low bytes.
    fn bits(self) -> u64;
}

macro_rules! numbers {
    ($($number:ty: $datatype:ident as $unsigned:ty,)+) => {$(
        impl Number for $number {}

        impl Sealed for $number {
            const DATATYPE: runtime::Datatype = runtime::Datatype::$datatype;

            #[inline]
            fn bits(self) -> u64 {
                bytemuck::cast::<Self, $unsigned>(self).into()
            }
        }
    )+};
}

numbers! {
    i32: I32 as u32,
    u32: U32 as u32,
    f32: F32 as u32,
    i64: I64 as u64,
    u64: U64 as u64,
    f64: F64 as u64,
}
