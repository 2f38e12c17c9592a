//! From sums to quantised elements.

use super::number::{Type, store};

/// How a product with a [`Multiplier`] is rounded.
pub trait Rounding: Copy + core::fmt::Debug {
    /// Whether it is rounded after the 31 bits, as well as after the shift.
    const IS_TWICE: bool;
}

/// To the nearest, and a half goes up.
#[derive(Clone, Copy, Debug)]
pub struct Once;

/// As TensorFlow Lite rounds.
#[derive(Clone, Copy, Debug)]
pub struct Twice;

impl Rounding for Once {
    const IS_TWICE: bool = false;
}

impl Rounding for Twice {
    const IS_TWICE: bool = true;
}

/// The real number `value * 2^(shift - 31)`.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct Multiplier {
    /// Its 31 bits.
    pub value: i32,
    /// From -31 to 30.
    pub shift: i32,
}

impl Multiplier {
    /// Its product with an integer.
    #[inline(always)]
    pub fn times<R: Rounding>(self, x: i32) -> i32 {
        let high_half = |x: i32, half: i64| ((i64::from(x) * i64::from(self.value) + half) >> 31) as i32;
        if self.shift >= 0 {
            return high_half(saturating_shift(x, self.shift), 1 << 30);
        }
        let product = high_half(x, i64::from(R::IS_TWICE) << 30);
        // Taking one from a negative number sends its half away from zero.
        let product = if R::IS_TWICE { product.wrapping_add(product >> 31) } else { product };
        product.wrapping_shr(!self.shift as u32).wrapping_add(1) >> 1
    }
}

#[inline(always)]
fn saturating_shift(x: i32, bits: i32) -> i32 {
    let shifted = x.wrapping_shl(bits as u32);
    if shifted.wrapping_shr(bits as u32) == x { shifted } else { i32::MAX ^ (x >> 31) }
}

/// How a count of steps becomes an element: it is clamped, and the zero point is added.
#[derive(Clone, Copy, Debug)]
pub struct Saturation {
    /// The element's type.
    pub ty: Type,
    /// The fewest steps.
    pub low: i32,
    /// The most.
    pub high: i32,
    /// The zero point.
    pub zero: i32,
}

impl Saturation {
    #[inline(always)]
    fn of(&self, steps: i32) -> i32 {
        steps.max(self.low).min(self.high).wrapping_add(self.zero)
    }

    /// Writes the element for so many steps.
    #[inline]
    pub unsafe fn store(&self, to: *mut u8, steps: i32) {
        store(to, self.ty, self.of(steps));
    }
}

/// What follows the sums of a convolution or of a matrix product.
#[derive(Clone, Copy, Debug)]
pub struct Epilogue<R> {
    /// Where the weights have an `i32` for each channel, which its sum starts from.
    pub biases: usize,
    /// Where they have the multipliers.
    pub multipliers: usize,
    /// One if each channel has its own, and zero if they share one.
    pub multiplier_step: usize,
    /// How they round.
    pub rounding: R,
    /// The result. One of `i32` is the sum itself.
    pub to: Saturation,
}

impl<R: Rounding> Epilogue<R> {
    /// A channel's bias.
    #[inline(always)]
    pub unsafe fn bias(&self, weights: *const u8, channel: usize) -> i32 {
        *weights.add(self.biases).cast::<i32>().add(channel)
    }

    /// A channel's multiplier.
    #[inline(always)]
    pub unsafe fn multiplier(&self, weights: *const u8, channel: usize) -> Multiplier {
        *weights.add(self.multipliers).cast::<Multiplier>().add(channel * self.multiplier_step)
    }

    /// Writes the element of this number. Bytes have code of their own, since they are nearly all that there is.
    #[inline(always)]
    pub unsafe fn store<const IS_BYTE: bool>(
        &self,
        output: *mut u8,
        element: usize,
        multiplier: Multiplier,
        sum: i32,
    ) {
        match self.to.ty {
            _ if IS_BYTE => *output.add(element) = self.to.of(multiplier.times::<R>(sum)) as u8,
            Type::I32 => *output.cast::<i32>().add(element) = sum,
            _ => *output.cast::<u16>().add(element) = self.to.of(multiplier.times::<R>(sum)) as u16,
        }
    }
}
