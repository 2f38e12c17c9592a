//! The operations of a vector of `f32`, which each instruction set implements.

use half::f16;

use crate::address::Address;

/// The most lanes of any level.
pub(crate) const MAX_LANES: usize = 16;
/// The most columns in a panel, at any level.
pub(crate) const MAX_PANEL: usize = 64;
/// Floats in a cache line.
pub(crate) const LINE: usize = 16;

/// Arithmetic on each lane of one or more vectors of `f32`.
pub(crate) trait Lanewise: Copy + 'static {
    type Mask: Copy;

    fn splat(value: f32) -> Self;
    fn add(self, other: Self) -> Self;
    fn sub(self, other: Self) -> Self;
    fn mul(self, other: Self) -> Self;
    fn div(self, other: Self) -> Self;
    /// `self * factor + addend`.
    fn mul_add(self, factor: Self, addend: Self) -> Self;
    /// NaN if `other` is; either operand if only `self` is.
    fn min(self, other: Self) -> Self;
    /// NaN if `other` is; either operand if only `self` is.
    fn max(self, other: Self) -> Self;
    fn sqrt(self) -> Self;
    fn floor(self) -> Self;
    /// To the nearest whole number, and from halfway to the even one.
    fn round(self) -> Self;
    fn and(self, other: Self) -> Self;
    fn xor(self, other: Self) -> Self;
    /// Shifts each lane's bits left by the width of the mantissa.
    fn low_bits_to_exponent(self) -> Self;
    /// Shifts each lane's bits right by the width of the mantissa.
    fn exponent_to_low_bits(self) -> Self;
    fn lt(self, other: Self) -> Self::Mask;
    fn le(self, other: Self) -> Self::Mask;
    fn eq(self, other: Self) -> Self::Mask;
    fn select(mask: Self::Mask, yes: Self, no: Self) -> Self;

    #[inline(always)]
    fn zero() -> Self {
        Self::splat(0.0)
    }

    /// Takes the coefficient of the highest power first.
    #[inline(always)]
    fn polynomial(self, coefficients: &[f32]) -> Self {
        let mut sum = Self::splat(coefficients[0]);
        for &coefficient in Self::schedule(&coefficients[1..]) {
            sum = sum.mul_add(self, Self::splat(coefficient));
        }
        sum
    }

    /// Decides whether the compiler sees the steps of a polynomial, and so may reorder them.
    #[inline(always)]
    fn schedule(steps: &[f32]) -> &[f32] {
        steps
    }
}

/// A vector of `f32`. Pointers need no alignment, and must be valid for the lanes that are moved.
pub(crate) trait Simd: Lanewise {
    const LANES: usize;
    /// Vectors across a register tile: as many as leave room for six rows.
    const TILE_VECTORS: usize;
    /// The most columns in a panel of packed weights.
    const PANEL: usize = Self::LANES * Self::TILE_VECTORS;

    /// Calls `body` in a function of its own that is compiled for this level.
    fn enter<R>(body: impl FnOnce() -> R) -> R;

    /// The sum of the lanes.
    fn sum(self) -> f32;

    /// Hints that a line should be fetched into the second-level cache. Any address will do.
    #[inline(always)]
    fn prefetch(_address: *mut f32) {}

    #[inline(always)]
    unsafe fn load(from: *mut f32) -> Self {
        from.cast::<Self>().read_unaligned()
    }

    #[inline(always)]
    unsafe fn store(self, to: *mut f32) {
        to.cast::<Self>().write_unaligned(self);
    }

    #[inline(always)]
    unsafe fn broadcast(from: *mut f32) -> Self {
        Self::splat(from.read_unaligned())
    }

    /// Loads fewer than `LANES` floats, and zeros.
    #[inline(always)]
    unsafe fn load_partial(from: *mut f32, count: usize) -> Self {
        let mut lanes = [0.0; MAX_LANES];
        from.cast::<u8>().copy_to_nonoverlapping(lanes.as_mut_ptr().cast(), count * 4);
        Self::load(lanes.as_mut_ptr())
    }

    /// Stores fewer than `LANES` floats.
    #[inline(always)]
    unsafe fn store_partial(self, to: *mut f32, count: usize) {
        to.cast::<u8>().copy_from_nonoverlapping(self.lanes().as_ptr().cast(), count * 4);
    }

    /// Loads `count` floats, or `LANES` if that is fewer; other lanes are zero.
    #[inline(always)]
    unsafe fn load_up_to(from: *mut f32, count: usize) -> Self {
        if count >= Self::LANES { Self::load(from) } else { Self::load_partial(from, count) }
    }

    #[inline(always)]
    unsafe fn store_up_to(self, to: *mut f32, count: usize) {
        if count >= Self::LANES { self.store(to) } else { self.store_partial(to, count) }
    }

    #[inline(always)]
    unsafe fn load_f16(from: *mut f16) -> Self {
        let mut lanes = [0.0; MAX_LANES];
        for lane in 0..Self::LANES {
            lanes[lane] = widen_f16(from.add(lane).read_unaligned());
        }
        Self::load(lanes.as_mut_ptr())
    }

    #[inline(always)]
    unsafe fn store_f16(self, to: *mut f16) {
        for (lane, &value) in self.lanes()[..Self::LANES].iter().enumerate() {
            to.add(lane).write_unaligned(f16::from_f32(value));
        }
    }

    /// Whether [`mul_add`](Lanewise::mul_add) rounds only once.
    const IS_FUSED: bool = true;

    /// The lanes' bits as integers, followed by zeros. The methods below take and give lanes of such `i32`.
    #[inline(always)]
    fn ints(self) -> [i32; MAX_LANES] {
        self.lanes().map(|lane| lane.to_bits() as i32)
    }

    #[inline(always)]
    fn from_ints(lane: impl Fn(usize) -> i32) -> Self {
        let mut lanes = [0.0; MAX_LANES];
        for index in 0..Self::LANES {
            lanes[index] = f32::from_bits(lane(index) as u32);
        }
        // SAFETY: no vector has more than `MAX_LANES` lanes.
        unsafe { Self::load(lanes.as_mut_ptr()) }
    }

    #[inline(always)]
    fn splat_int(value: i32) -> Self {
        Self::splat(f32::from_bits(value as u32))
    }

    #[inline(always)]
    fn add_ints(self, other: Self) -> Self {
        let (a, b) = (self.ints(), other.ints());
        Self::from_ints(|lane| a[lane].wrapping_add(b[lane]))
    }

    #[inline(always)]
    fn mul_ints(self, other: Self) -> Self {
        let (a, b) = (self.ints(), other.ints());
        Self::from_ints(|lane| a[lane].wrapping_mul(b[lane]))
    }

    /// The larger of each pair of unsigned bytes.
    #[inline(always)]
    fn max_bytes(self, other: Self) -> Self {
        let (a, b) = (self.ints().map(i32::to_ne_bytes), other.ints().map(i32::to_ne_bytes));
        Self::from_ints(|lane| i32::from_ne_bytes([0, 1, 2, 3].map(|byte| a[lane][byte].max(b[lane][byte]))))
    }

    /// Fills with zeros.
    #[inline(always)]
    fn shift_right(self, bits: usize) -> Self {
        let ints = self.ints();
        Self::from_ints(|lane| (ints[lane] as u32 >> bits) as i32)
    }

    #[inline(always)]
    fn ints_to_floats(self) -> Self {
        let ints = self.ints();
        Self::from_ints(|lane| (ints[lane] as f32).to_bits() as i32)
    }

    /// Rounds floats that are smaller than 2^22, and from halfway to the even integer.
    #[inline(always)]
    fn floats_to_ints(self) -> Self {
        const NO_FRACTION: f32 = (3 << 22) as f32;
        self.add(Self::splat(NO_FRACTION)).add_ints(Self::splat_int(-(NO_FRACTION.to_bits() as i32)))
    }

    /// The maximum, or `floor` if this is NaN.
    #[inline(always)]
    fn at_least(self, floor: Self) -> Self {
        self.max(floor)
    }

    /// The lane at each of these integers, which are below `LANES`.
    #[inline(always)]
    fn permute(self, indices: Self) -> Self {
        let (ints, indices) = (self.ints(), indices.ints());
        Self::from_ints(|lane| ints[indices[lane] as usize % Self::LANES])
    }

    #[inline(always)]
    unsafe fn load_u8(from: *mut u8) -> Self {
        Self::from_ints(|lane| from.add(lane).read().into())
    }

    #[inline(always)]
    unsafe fn load_i8(from: *mut i8) -> Self {
        Self::from_ints(|lane| from.add(lane).read().into())
    }

    /// Stores the lowest byte of each integer.
    #[inline(always)]
    unsafe fn store_bytes(self, to: *mut u8) {
        let ints = self.ints();
        for lane in 0..Self::LANES {
            to.add(lane).write(ints[lane] as u8);
        }
    }

    #[inline(always)]
    unsafe fn store_bytes_up_to(self, to: *mut u8, count: usize) {
        if count >= Self::LANES {
            return self.store_bytes(to);
        }
        let mut bytes = [0; MAX_LANES];
        self.store_bytes(bytes.as_mut_ptr());
        to.copy_from_nonoverlapping(bytes.as_ptr(), count);
    }

    /// Transposes eight rows of eight 4-byte elements.
    #[inline(always)]
    unsafe fn transpose8(from: *mut f32, from_stride: isize, to: *mut f32, to_stride: isize) {
        for row in 0..8 {
            for column in 0..8 {
                let element = from.step(row, from_stride).at(column).cast::<u32>().read_unaligned();
                to.step(column, to_stride).at(row).cast::<u32>().write_unaligned(element);
            }
        }
    }

    /// The lanes, followed by zeros.
    #[inline(always)]
    fn lanes(self) -> [f32; MAX_LANES] {
        let mut lanes = [0.0; MAX_LANES];
        // SAFETY: no vector has more than `MAX_LANES` lanes.
        unsafe { self.store(lanes.as_mut_ptr()) };
        lanes
    }

    /// The largest lane, which may or may not be a NaN if there is one.
    #[inline(always)]
    fn largest(self) -> f32 {
        self.lanes()[..Self::LANES].iter().fold(f32::NEG_INFINITY, |a, &b| if a > b { a } else { b })
    }

    /// `first`, `first + 1`, and so on.
    #[inline(always)]
    fn counting_from(first: f32) -> Self {
        const INDICES: [f32; MAX_LANES] =
            [0., 1., 2., 3., 4., 5., 6., 7., 8., 9., 10., 11., 12., 13., 14., 15.];
        // SAFETY: no vector has more than `MAX_LANES` lanes.
        unsafe { Self::load(INDICES.as_ptr().cast_mut()) }.add(Self::splat(first))
    }

    /// Keeps the first `count` lanes, and takes the rest from `fill`.
    #[inline(always)]
    fn first_or(self, count: usize, fill: Self) -> Self {
        if count >= Self::LANES {
            return self;
        }
        Self::select(Self::counting_from(0.0).lt(Self::splat(count as f32)), self, fill)
    }
}

/// Has no branch, so that a processor without an instruction for it still does many at once.
#[inline(always)]
pub(crate) fn widen_f16(value: f16) -> f32 {
    let bits = u32::from(value.to_bits());
    let size = f32::from_bits((bits & 0x7fff) << 13) * f32::from_bits((127 + 112) << 23);
    let not_finite = if size >= 65536.0 { 0xff << 23 } else { 0 };
    f32::from_bits(size.to_bits() | not_finite | (bits & 0x8000) << 16)
}

/// Implements methods that are one intrinsic each.
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
macro_rules! intrinsics {
    ($(fn $name:ident($($parameters:tt)*) $(-> $result:ty)? = $body:expr;)*) => {$(
        #[inline(always)]
        #[allow(unused_unsafe)]
        fn $name($($parameters)*) $(-> $result)? {
            // SAFETY: this type is used only on processors that have its instructions.
            unsafe { $body }
        }
    )*};
}
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
pub(crate) use intrinsics;
