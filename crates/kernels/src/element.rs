//! The types that operands are stored in. All arithmetic on them is done in `f32`.

use half::{bf16, f16};
use tensor::DType;

use crate::address::Address;
use crate::matrix::{Matrix, Site, convert_matrix, copy_matrix, copy_padded, zero_padding};
use crate::nest::OUTPUT;
use crate::simd::math::Math;
use crate::simd::{MAX_LANES, Simd, for_vectors, vectorised, widen_f16};

/// Evaluates `$body` with `$T` as the Rust type of an integer element, or `$otherwise` for any other.
macro_rules! with_integer {
    ($element:expr, $T:ident => $body:expr, $otherwise:expr) => {
        $crate::element::with_types!($element, $T => $body, $otherwise;
            U8: u8, I8: i8, U4: u8, I4: i8, U2: u8, I2: i8, U16: u16, I16: i16, U32: u32, I32: i32, U64: u64, I64: i64)
    };
}

/// Evaluates `$body` with `$T` as the Rust type of a narrow weight, or `$otherwise` for any other element.
macro_rules! with_narrow {
    ($element:expr, $T:ident => $body:expr, $otherwise:expr) => {
        $crate::element::with_types!($element, $T => $body, $otherwise; F16: half::f16, BF16: half::bf16, U8: u8, I8: i8)
    };
}

macro_rules! with_types {
    ($element:expr, $T:ident => $body:expr, $otherwise:expr; $($variant:ident: $ty:ty),*) => {
        match $element {
            $(tensor::DType::$variant => {
                type $T = $ty;
                $body
            })*
            _ => $otherwise,
        }
    };
}
pub(crate) use {with_integer, with_narrow, with_types};

/// Conversions between an operand's element type and `f32`.
pub(crate) trait Convert: Copy {
    /// Whether weights of this type are stored as they are, and widened as they are read.
    fn is_narrow(self) -> bool;

    /// Converts an operand into rows of `to`, and pads each with zeros to a whole number of vectors.
    ///
    /// # Safety
    /// The operand has this type, and both are valid for `size`, padding included.
    unsafe fn load<V: Simd>(self, site: Site<'_>, slot: usize, to: Matrix, size: [usize; 2]);

    /// Converts values, which for an integer type have been through [`nearest`](Self::nearest), into the output.
    ///
    /// # Safety
    /// The output has this type, and both are valid for `size`.
    unsafe fn store<V: Simd>(self, from: Matrix, site: Site<'_>, size: [usize; 2]);

    /// The value after a cast to this type. Integers drop the fraction, and those of up to 16 bits wrap.
    fn nearest<V: Simd>(self, x: V) -> V;
}

impl Convert for DType {
    fn is_narrow(self) -> bool {
        matches!(self, Self::F16 | Self::BF16 | Self::U8 | Self::I8)
    }

    unsafe fn load<V: Simd>(self, site: Site<'_>, slot: usize, to: Matrix, size: [usize; 2]) {
        if self == Self::F32 {
            return copy_padded::<V>(site.matrix(slot), to, size);
        }
        zero_padding::<V>(to, size);
        vectorised!(V, {
            match self {
                Self::Bool => convert_matrix(site.matrix::<u8>(slot), to, size, |byte| f32::from(byte != 0)),
                Self::BF16 => convert_matrix(site.matrix(slot), to, size, bf16::widen),
                Self::F64 => convert_matrix(site.matrix::<f64>(slot), to, size, |wide| wide as f32),
                Self::F16 if site.matrix::<f16>(slot).column == 1 => {
                    widen_rows::<V, f16>(site.matrix(slot), to, size)
                }
                Self::F16 => convert_matrix(site.matrix(slot), to, size, f16::widen),
                Self::U8 if site.matrix::<u8>(slot).column == 1 => {
                    widen_rows::<V, u8>(site.matrix(slot), to, size)
                }
                Self::I8 if site.matrix::<i8>(slot).column == 1 => {
                    widen_rows::<V, i8>(site.matrix(slot), to, size)
                }
                _ => {
                    with_integer!(self, T => convert_matrix(site.matrix::<T>(slot), to, size, |x| x as f32), ())
                }
            }
        });
    }

    unsafe fn store<V: Simd>(self, from: Matrix, site: Site<'_>, size: [usize; 2]) {
        if self == Self::F32 {
            return copy_matrix::<V>(from, site.matrix(OUTPUT), size);
        }
        vectorised!(V, {
            let small = |value: f32| value.to_int_unchecked::<i32>();
            match self {
                Self::Bool => convert_matrix(from, site.matrix(OUTPUT), size, |value| u8::from(value != 0.0)),
                Self::BF16 => convert_matrix(from, site.matrix(OUTPUT), size, bf16::from_f32),
                Self::F64 => convert_matrix(from, site.matrix(OUTPUT), size, f64::from),
                Self::F16 if (from.column, site.matrix::<f16>(OUTPUT).column) == (1, 1) => {
                    let mut halves = [f16::ZERO; MAX_LANES];
                    for row in 0..size[0] {
                        let to = site.matrix::<f16>(OUTPUT).in_row(row, 0);
                        for_vectors!(V, size[1], |at, count| {
                            V::load_up_to(from.in_row(row, at), count).store_f16(halves.as_mut_ptr());
                            to.at(at)
                                .cast::<u8>()
                                .copy_from_nonoverlapping(halves.as_ptr().cast(), 2 * count);
                        });
                    }
                }
                Self::F16 => convert_matrix(from, site.matrix(OUTPUT), size, f16::from_f32),
                _ if self.size() == 1 => convert_matrix(from, site.matrix(OUTPUT), size, |x| small(x) as u8),
                Self::U16 | Self::I16 => convert_matrix(from, site.matrix(OUTPUT), size, |x| small(x) as u16),
                Self::U32 | Self::I32 => convert_matrix(from, site.matrix(OUTPUT), size, |x| whole(x) as u32),
                _ => convert_matrix(from, site.matrix(OUTPUT), size, whole),
            }
        });
    }

    #[inline(always)]
    fn nearest<V: Simd>(self, x: V) -> V {
        let (count, end) = match self {
            Self::F32 | Self::F64 => return x,
            Self::Bool => return V::select(x.eq(V::zero()), V::zero(), V::splat(1.0)),
            // SAFETY: no vector has more than `MAX_LANES` lanes.
            Self::F16 => unsafe {
                let mut halves = [f16::ZERO; MAX_LANES];
                x.store_f16(halves.as_mut_ptr());
                return V::load_f16(halves.as_mut_ptr());
            },
            // SAFETY: as above.
            Self::BF16 => return unsafe { bf16::load(x.lanes().map(bf16::from_f32).as_mut_ptr()) },
            Self::U8 => (256.0, 256.0),
            Self::I8 => (256.0, 128.0),
            Self::U4 => (16.0, 16.0),
            Self::I4 => (16.0, 8.0),
            Self::U2 => (4.0, 4.0),
            Self::I2 => (4.0, 2.0),
            Self::U16 => (65536.0, 65536.0),
            Self::I16 => (65536.0, 32768.0),
            _ => (0.0, 0.0),
        };
        let mut whole = x.abs().floor().xor(x.xor(x.abs()));
        if count > 0.0 {
            // As in a wide integer, what is too large has all its low bits set.
            whole = V::select(V::splat(i128::MAX as f32).le(whole), V::splat(-1.0), whole);
            whole = whole.mul(V::splat(1.0 / count)).floor().mul_add(V::splat(-count), whole);
            whole = V::select(whole.lt(V::splat(end)), whole, whole.sub(V::splat(count)));
        }
        V::select(whole.eq(whole), whole.add(V::zero()), V::zero())
    }
}

/// Widens contiguous rows into rows of whole vectors.
///
/// # Safety
/// Both are valid for `size`, padding included.
#[inline(always)]
pub(crate) unsafe fn widen_rows<V: Simd, T: WeightElement>(from: Matrix<T>, to: Matrix, size: [usize; 2]) {
    for row in 0..size[0] {
        for_vectors!(V, size[1], |at, count| {
            T::load_up_to::<V>(from.in_row(row, at), count).store(to.in_row(row, at));
        });
    }
}

/// The low 64 bits of a whole number.
#[inline(always)]
fn whole(value: f32) -> i64 {
    if value.abs() < i64::MAX as f32 { value as i64 } else { value as i128 as i64 }
}

/// A type that weights are read in.
pub(crate) trait WeightElement: Copy + Default {
    /// Whether it has a zero point.
    const IS_INTEGER: bool = false;

    fn widen(self) -> f32;

    /// # Safety
    /// There is an element for each lane.
    #[inline(always)]
    unsafe fn load<V: Simd>(from: *mut Self) -> V {
        let mut lanes = [0.0; MAX_LANES];
        for lane in 0..V::LANES {
            lanes[lane] = from.add(lane).read_unaligned().widen();
        }
        V::load(lanes.as_mut_ptr())
    }

    /// # Safety
    /// There are `count` elements, or one for each lane. Other lanes are zero.
    #[inline(always)]
    unsafe fn load_up_to<V: Simd>(from: *mut Self, count: usize) -> V {
        if count >= V::LANES {
            return Self::load(from);
        }
        let mut lanes = [Self::default(); MAX_LANES];
        from.cast::<u8>().copy_to_nonoverlapping(lanes.as_mut_ptr().cast(), count * size_of::<Self>());
        Self::load(lanes.as_mut_ptr())
    }
}

impl WeightElement for f32 {
    #[inline(always)]
    fn widen(self) -> f32 {
        self
    }

    #[inline(always)]
    unsafe fn load_up_to<V: Simd>(from: *mut Self, count: usize) -> V {
        V::load_up_to(from, count)
    }
}

impl WeightElement for f16 {
    #[inline(always)]
    fn widen(self) -> f32 {
        widen_f16(self)
    }

    #[inline(always)]
    unsafe fn load<V: Simd>(from: *mut Self) -> V {
        V::load_f16(from)
    }
}

impl WeightElement for bf16 {
    #[inline(always)]
    fn widen(self) -> f32 {
        f32::from_bits(u32::from(self.to_bits()) << 16)
    }
}

macro_rules! stored_bytes {
    ($($ty:ty: $load:ident),*) => {$(
        impl WeightElement for $ty {
            const IS_INTEGER: bool = true;

            #[inline(always)]
            fn widen(self) -> f32 {
                self.into()
            }

            #[inline(always)]
            unsafe fn load<V: Simd>(from: *mut Self) -> V {
                V::$load(from).ints_to_floats()
            }
        }
    )*};
}
stored_bytes!(u8: load_u8, i8: load_i8);
