//! Little-endian fields, for every message that leaves the process.

/// A value with an encoding. Decoding checks everything, since the bytes come from outside.
pub trait Wire: Sized {
    fn put(&self, out: &mut Vec<u8>);

    /// Takes one value off the front of `input`.
    fn take(input: &mut &[u8]) -> Option<Self>;

    fn to_bytes(&self) -> Vec<u8> {
        let mut out = Vec::new();
        self.put(&mut out);
        out
    }

    /// Decodes one value that fills `input`.
    fn from_bytes(mut input: &[u8]) -> Option<Self> {
        Self::take(&mut input).filter(|_| input.is_empty())
    }
}

/// Panics unless a value that `bytes` start with encodes to exactly the bytes that it took.
#[cfg(any(test, fuzzing))]
pub fn encodes_back<T: Wire>(bytes: &[u8]) {
    let mut rest = bytes;
    if let Some(value) = T::take(&mut rest) {
        assert_eq!([&value.to_bytes(), rest].concat(), bytes);
    }
}

macro_rules! integers {
    ($($type:ty),+) => {$(
        impl Wire for $type {
            #[inline]
            fn put(&self, out: &mut Vec<u8>) {
                out.extend_from_slice(&self.to_le_bytes());
            }
            #[inline]
            fn take(input: &mut &[u8]) -> Option<Self> {
                let (bytes, rest) = input.split_first_chunk()?;
                *input = rest;
                Some(Self::from_le_bytes(*bytes))
            }
        }
    )+};
}
integers!(u8, u16, u32, u64, u128, i32);

impl Wire for bool {
    fn put(&self, out: &mut Vec<u8>) {
        u8::from(*self).put(out);
    }
    fn take(input: &mut &[u8]) -> Option<Self> {
        u8::take(input).filter(|byte| *byte <= 1).map(|byte| byte == 1)
    }
}

impl<T: Wire> Wire for Option<T> {
    fn put(&self, out: &mut Vec<u8>) {
        self.is_some().put(out);
        self.iter().for_each(|value| value.put(out));
    }
    fn take(input: &mut &[u8]) -> Option<Self> {
        if bool::take(input)? { T::take(input).map(Some) } else { Some(None) }
    }
}

impl<T: Wire> Wire for Vec<T> {
    fn put(&self, out: &mut Vec<u8>) {
        (self.len() as u32).put(out);
        self.iter().for_each(|value| value.put(out));
    }
    fn take(input: &mut &[u8]) -> Option<Self> {
        // Collecting grows with the input that is there, whatever the count claims.
        (0..u32::take(input)?).map(|_| T::take(input)).collect()
    }
}

impl Wire for String {
    fn put(&self, out: &mut Vec<u8>) {
        (self.len() as u32).put(out);
        out.extend_from_slice(self.as_bytes());
    }
    fn take(input: &mut &[u8]) -> Option<Self> {
        String::from_utf8(Vec::take(input)?).ok()
    }
}

/// Declares a struct whose encoding is its fields in order.
macro_rules! wire_struct {
    ($(#[$meta:meta])* $vis:vis struct $name:ident {
        $($(#[$field_meta:meta])* $field_vis:vis $field:ident: $type:ty),+ $(,)?
    }) => {
        $(#[$meta])*
        $vis struct $name { $($(#[$field_meta])* $field_vis $field: $type),+ }

        impl $crate::wire::Wire for $name {
            fn put(&self, out: &mut Vec<u8>) {
                $($crate::wire::Wire::put(&self.$field, out);)+
            }
            fn take(input: &mut &[u8]) -> Option<Self> {
                Some(Self { $($field: $crate::wire::Wire::take(input)?),+ })
            }
        }
    };
}

/// Declares an enum whose encoding is a tag byte and the variant's fields in order.
macro_rules! wire_enum {
    ($(#[$meta:meta])* $vis:vis enum $name:ident {
        $($(#[$variant_meta:meta])* $tag:literal => $variant:ident
            $({ $($field:ident: $type:ty),+ $(,)? })?),+ $(,)?
    }) => {
        $(#[$meta])*
        $vis enum $name { $($(#[$variant_meta])* $variant $({ $($field: $type),+ })?),+ }

        impl $crate::wire::Wire for $name {
            fn put(&self, out: &mut Vec<u8>) {
                match self {$(
                    Self::$variant $({ $($field),+ })? => {
                        out.push($tag);
                        $($($crate::wire::Wire::put($field, out);)+)?
                    }
                )+}
            }
            fn take(input: &mut &[u8]) -> Option<Self> {
                Some(match <u8 as $crate::wire::Wire>::take(input)? {
                    $($tag => Self::$variant $({ $($field: $crate::wire::Wire::take(input)?),+ })?,)+
                    _ => return None,
                })
            }
        }
    };
}

pub(crate) use {wire_enum, wire_struct};
