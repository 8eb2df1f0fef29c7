//! The types of the exports' parameters. Each has the representation of the C type that the
//! headers show in its place. Only a C caller can make an [`Out`] or an [`Array`], so an `Out` is
//! safe to use. An export that relies on the length of an array or on a raw pointer is `unsafe`.

use std::ffi::{c_int, c_uint, c_ulong};
use std::marker::PhantomData;

use crate::error::ensure;
use crate::{Result, Timeout};

/// An integer `T` of up to 32 bits, passed by value. Rust would assume that a `u8` or `u16`
/// arrives zero-extended, but Fortran's ids are signed and other bits may be left over above them.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Small<T>(c_uint, PhantomData<T>);

macro_rules! small {
    ($($type:ty),+) => {$(
        impl Small<$type> {
            #[inline(always)]
            pub fn get(self) -> $type {
                self.0 as $type
            }
        }
    )+};
}
small!(u8, u16);

impl<T> Small<T> {
    /// The value as 32 bits, for a type whose width depends on the ABI.
    #[inline(always)]
    pub fn wide(self) -> u32 {
        self.0 & (u32::MAX >> (u32::BITS - 8 * size_of::<T>() as u32))
    }
}

/// A C enum `T`, which may hold any 32-bit value.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Code<T>(c_int, PhantomData<T>);

impl<T> Code<T> {
    pub fn new(value: c_int) -> Self {
        Self(value, PhantomData)
    }

    pub fn get(self) -> c_int {
        self.0
    }
}

/// A `T *` that takes a result: null, or writable until the call returns.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Out<T>(*mut T);

impl<T> Out<T> {
    #[inline(always)]
    pub fn is_null(&self) -> bool {
        self.0.is_null()
    }

    /// Refuses a null pointer, for calls that must do so before they have an effect.
    #[inline]
    pub fn check(&self, name: &str) -> Result<()> {
        not_null(self.0, name)
    }

    #[inline]
    pub fn store(&self, name: &str, value: T) -> Result<()> {
        self.check(name)?;
        self.store_unless_null(value);
        Ok(())
    }

    #[inline(always)]
    pub fn store_unless_null(&self, value: T) {
        if !self.is_null() {
            // SAFETY: the C caller passed a pointer that is writable unless it is null.
            unsafe { self.0.write_unaligned(value) }
        }
    }
}

/// A `T *` that is null or has as many elements as the function's documentation says.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Array<T>(*mut T);

impl<T: Copy> Array<T> {
    #[inline(always)]
    pub fn is_null(&self) -> bool {
        self.0.is_null()
    }

    #[inline]
    pub fn check(self, name: &str) -> Result<()> {
        not_null(self.0, name)
    }

    /// # Safety
    /// The array is not null and has more than `index` elements.
    #[inline(always)]
    pub unsafe fn get(self, index: usize) -> T {
        // SAFETY: the caller keeps the index inside the array.
        unsafe { self.0.add(index).read_unaligned() }
    }

    /// # Safety
    /// As for [`Array::get`].
    pub unsafe fn set(self, index: usize, value: T) {
        // SAFETY: the caller keeps the index inside the array.
        unsafe { self.0.add(index).write_unaligned(value) }
    }

    /// Stores `values` from the first element on.
    ///
    /// # Safety
    /// The array, unless null, has room for all of them.
    pub unsafe fn store(self, name: &str, values: impl IntoIterator<Item = T>) -> Result<()> {
        self.check(name)?;
        for (index, value) in values.into_iter().enumerate() {
            // SAFETY: the array is not null, and the caller vouches for its length.
            unsafe { self.0.add(index).write_unaligned(value) }
        }
        Ok(())
    }
}

/// The result of a function that is `void` in C and an integer function in Fortran.
#[repr(transparent)]
pub struct Void(c_int);

impl Void {
    pub const ZERO: Self = Self(0);
}

#[inline]
pub fn not_null<T>(pointer: *const T, name: &str) -> Result<()> {
    ensure!(!pointer.is_null(), NullPointer, "{name} is NULL");
    Ok(())
}

#[inline]
pub fn timeout(milliseconds: c_ulong) -> Timeout {
    // Fortran's timeouts have 32 bits, and so has its GASPI_BLOCK.
    const FORTRAN_BLOCK: c_ulong = u32::MAX as c_ulong;
    match milliseconds {
        c_ulong::MAX | FORTRAN_BLOCK => Timeout::BLOCK,
        _ => Timeout::from_millis(milliseconds),
    }
}
