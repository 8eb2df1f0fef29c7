//! The arithmetic of reductions.

use crate::Result;
use crate::error::error;
use crate::transport::update::Accumulation;

/// How a reduction combines two elements. Integer sums wrap, and a minimum or maximum with a NaN is NaN.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Operation {
    Min = 0,
    Max = 1,
    Sum = 2,
}

impl Operation {
    pub fn name(self) -> &'static str {
        ["MIN", "MAX", "SUM"][self as usize]
    }

    /// From GASPI's number for it.
    #[inline]
    pub fn from_code(code: u32) -> Result<Self> {
        let all = [Self::Min, Self::Max, Self::Sum];
        all.get(code as usize).copied().ok_or_else(|| error!(General, "unknown operation {code}"))
    }
}

/// The type of a reduction's elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Datatype {
    I32 = 0,
    U32 = 1,
    F32 = 2,
    F64 = 3,
    I64 = 4,
    U64 = 5,
}

impl Datatype {
    pub fn name(self) -> &'static str {
        ["INT", "UINT", "FLOAT", "DOUBLE", "LONG", "ULONG"][self as usize]
    }

    /// From GASPI's number for it.
    #[inline]
    pub fn from_code(code: u32) -> Result<Self> {
        let all = [Self::I32, Self::U32, Self::F32, Self::F64, Self::I64, Self::U64];
        all.get(code as usize).copied().ok_or_else(|| error!(General, "unknown datatype {code}"))
    }

    /// The bits of the number 1.
    pub fn one(self) -> u64 {
        match self {
            Self::F32 => 1f32.to_bits().into(),
            Self::F64 => 1f64.to_bits(),
            _ => 1,
        }
    }

    /// Bytes per element.
    #[inline]
    pub fn size(self) -> usize {
        match self {
            Self::I32 | Self::U32 | Self::F32 => 4,
            Self::F64 | Self::I64 | Self::U64 => 8,
        }
    }
}

/// One pass over whole elements at any alignment: `out = operation(left, scale × right)`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Combine {
    pub operation: Operation,
    pub datatype: Datatype,
    /// The factor's bits, in the low bytes.
    pub scale: Option<u64>,
}

impl Combine {
    /// `None` if the codes are unknown.
    #[inline]
    pub fn decode(how: Accumulation) -> Option<Self> {
        let operation = Operation::from_code(how.operation.into()).ok()?;
        let datatype = Datatype::from_code(how.datatype.into()).ok()?;
        Some(Self {
            operation,
            datatype,
            scale: Some(how.scale).filter(|scale| *scale != datatype.one()),
        })
    }

    #[inline]
    pub fn encode(self) -> Accumulation {
        let scale = self.scale.unwrap_or(self.datatype.one());
        Accumulation { operation: self.operation as u8, datatype: self.datatype as u8, scale }
    }

    /// Combines `right` into `sum`, which is as long.
    #[inline]
    pub fn fold(self, sum: &mut [u8], right: &[u8]) {
        assert_eq!(sum.len(), right.len());
        let out = sum.as_mut_ptr();
        // SAFETY: all three are live slices of that length, and `left` is `out`.
        unsafe { self.run(out, out, right.as_ptr(), right.len()) }
    }

    /// # Safety
    /// All three must be mapped for `length` bytes. They may overlap.
    #[inline]
    pub unsafe fn run(self, out: *mut u8, left: *const u8, right: *const u8, length: usize) {
        #[cfg(target_arch = "x86_64")]
        if length >= 64 && is_x86_feature_detected!("avx2") {
            #[target_feature(enable = "avx2")]
            unsafe fn wide(how: Combine, arrays: Arrays) {
                // SAFETY: as for `run`.
                unsafe { how.by_type(arrays) }
            }
            // SAFETY: the processor has AVX2, and the caller vouches for the arrays.
            return unsafe { wide(self, Arrays { out, left, right, length }) };
        }
        #[inline(never)]
        unsafe fn plain(how: Combine, arrays: Arrays) {
            // SAFETY: as for `run`.
            unsafe { how.by_type(arrays) }
        }
        // SAFETY: the caller vouches for the arrays.
        unsafe { plain(self, Arrays { out, left, right, length }) }
    }

    #[inline(always)]
    unsafe fn by_type(self, arrays: Arrays) {
        // SAFETY: as for `run`.
        unsafe {
            match self.datatype {
                Datatype::I32 => self.by_scale::<i32>(arrays),
                Datatype::U32 => self.by_scale::<u32>(arrays),
                Datatype::F32 => self.by_scale::<f32>(arrays),
                Datatype::F64 => self.by_scale::<f64>(arrays),
                Datatype::I64 => self.by_scale::<i64>(arrays),
                Datatype::U64 => self.by_scale::<u64>(arrays),
            }
        }
    }

    #[inline(always)]
    unsafe fn by_scale<T: Number>(self, arrays: Arrays) {
        // SAFETY: as for `run`.
        unsafe {
            match self.scale.map(T::from_low_bits) {
                None => self.by_operation(arrays, |right: T| right),
                Some(scale) => self.by_operation(arrays, |right: T| right.times(scale)),
            }
        }
    }

    #[inline(always)]
    unsafe fn by_operation<T: Number>(self, arrays: Arrays, scaled: impl Fn(T) -> T) {
        // No comparison with a NaN holds, so one on the left stays.
        let least = |a: T, b: T| if b < a || b.is_nan() { b } else { a };
        let most = |a: T, b: T| if b > a || b.is_nan() { b } else { a };
        // SAFETY: as for `run`.
        unsafe {
            match self.operation {
                Operation::Min => arrays.each(|a, b| least(a, scaled(b))),
                Operation::Max => arrays.each(|a, b| most(a, scaled(b))),
                Operation::Sum => arrays.each(|a: T, b| a.plus(scaled(b))),
            }
        }
    }
}

#[derive(Clone, Copy)]
struct Arrays {
    out: *mut u8,
    left: *const u8,
    right: *const u8,
    length: usize,
}

impl Arrays {
    #[inline(always)]
    unsafe fn each<T: Number>(self, combine: impl Fn(T, T) -> T) {
        // Whole batches are loaded before they are stored, so they vectorise even in place.
        const BATCH: usize = 8;
        let (out, left, right) =
            (self.out.cast::<T>(), self.left.cast::<T>(), self.right.cast::<T>());
        let count = self.length / size_of::<T>();
        let batched = count - count % BATCH;
        // SAFETY: every index is below `count`, for which the caller of `run` vouches.
        unsafe {
            for at in (0..batched).step_by(BATCH) {
                let mut a = left.add(at).cast::<[T; BATCH]>().read_unaligned();
                let b = right.add(at).cast::<[T; BATCH]>().read_unaligned();
                for index in 0..BATCH {
                    a[index] = combine(a[index], b[index]);
                }
                out.add(at).cast::<[T; BATCH]>().write_unaligned(a);
            }
            for at in batched..count {
                let (a, b) = (left.add(at).read_unaligned(), right.add(at).read_unaligned());
                out.add(at).write_unaligned(combine(a, b));
            }
        }
    }
}

trait Number: Copy + PartialOrd {
    fn from_low_bits(bits: u64) -> Self;
    fn plus(self, other: Self) -> Self;
    fn times(self, other: Self) -> Self;

    #[inline(always)]
    fn is_nan(self) -> bool {
        self.partial_cmp(&self).is_none()
    }
}

macro_rules! numbers {
    ($($type:ty: $from:expr, $plus:path, $times:path;)+) => {$(
        impl Number for $type {
            #[inline(always)]
            fn from_low_bits(bits: u64) -> Self {
                $from(bits)
            }
            #[inline(always)]
            fn plus(self, other: Self) -> Self {
                $plus(self, other)
            }
            #[inline(always)]
            fn times(self, other: Self) -> Self {
                $times(self, other)
            }
        }
    )+};
}

numbers! {
    i32: |bits| bits as i32, i32::wrapping_add, i32::wrapping_mul;
    u32: |bits| bits as u32, u32::wrapping_add, u32::wrapping_mul;
    i64: |bits| bits as i64, i64::wrapping_add, i64::wrapping_mul;
    u64: |bits| bits, u64::wrapping_add, u64::wrapping_mul;
    f32: |bits| f32::from_bits(bits as u32), std::ops::Add::add, std::ops::Mul::mul;
    f64: f64::from_bits, std::ops::Add::add, std::ops::Mul::mul;
}
