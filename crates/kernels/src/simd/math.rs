//! Elementary functions on vectors. The polynomials are minimax fits, highest power first.

use core::f32::consts::{FRAC_1_PI, FRAC_PI_2, LOG2_E};

use super::vector::Lanewise;

/// Adding this rounds a float to an integer, and leaves that integer's biased exponent in the low bits.
const ROUND_TO_EXPONENT: f32 = (3 << 22) as f32 + 127.0;
/// ln 2 in two parts. The first is so short that its product with an exponent is exact.
const LN_2: [f32; 2] = [355.0 / 512.0, -2.121_944_4e-4];

/// π in four parts. The first three are so short that their products with a count of half turns are exact.
const PI: [f32; 4] = {
    let (mut parts, mut rest, mut index) = ([0.0; 4], core::f64::consts::PI, 0);
    while index < 4 {
        parts[index] = f32::from_bits((rest as f32).to_bits() & if index < 3 { !0x1fff } else { !0 });
        rest -= parts[index] as f64;
        index += 1;
    }
    parts
};

/// The largest angle that [`Math::sin`] and [`Math::cos`] take.
pub(crate) const MAX_ANGLE: f32 = 12_000.0;

/// Functions that are built from the instructions of [`Lanewise`].
pub(crate) trait Math: Lanewise {
    #[inline(always)]
    fn neg(self) -> Self {
        self.xor(Self::splat(-0.0))
    }

    #[inline(always)]
    fn abs(self) -> Self {
        self.and(Self::splat(f32::from_bits(u32::MAX >> 1)))
    }

    /// Keeps NaN. If `low` exceeds `high` the result is `high`.
    #[inline(always)]
    fn clamp(self, low: Self, high: Self) -> Self {
        high.min(low.max(self))
    }

    /// The maximum, NaN if either is.
    #[inline(always)]
    fn maximum(self, other: Self) -> Self {
        Self::select(self.eq(self), self.max(other), self)
    }

    /// The minimum, NaN if either is.
    #[inline(always)]
    fn minimum(self, other: Self) -> Self {
        Self::select(self.eq(self), self.min(other), self)
    }

    #[inline(always)]
    fn exp(self) -> Self {
        let (x, round) = (self.clamp(Self::splat(-104.0), Self::splat(89.0)), Self::splat(ROUND_TO_EXPONENT));
        let n = x.mul_add(Self::splat(LOG2_E), round).sub(round);
        let r = n.mul_add(Self::splat(-LN_2[1]), n.mul_add(Self::splat(-LN_2[0]), x));
        let near_one =
            r.polynomial(&[0.001_395_048_8, 0.008_368_888, 0.041_666_206, 0.166_665_18, 0.5, 1.0, 1.0]);
        // 2^n is applied in two halves, so that subnormal and infinite results come out right.
        let half = n.mul_add(Self::splat(0.5), round);
        let other_half = n.sub(half.sub(round)).add(round);
        near_one.mul(half.low_bits_to_exponent()).mul(other_half.low_bits_to_exponent())
    }

    /// 2^x for x in -127..=127, except that -127 gives zero.
    #[inline(always)]
    fn exp2_in_range(self) -> Self {
        let rounded = self.add(Self::splat(ROUND_TO_EXPONENT));
        let r = self.sub(rounded.sub(Self::splat(ROUND_TO_EXPONENT)));
        #[allow(clippy::approx_constant)]
        let near_one =
            r.polynomial(&[0.001_326_472_6, 0.009_671_513, 0.055_507_336, 0.240_222_42, 0.693_147, 1.0]);
        near_one.mul(rounded.low_bits_to_exponent())
    }

    /// A quicker e^x for x ≤ 0, as softmax needs: the error is a few ulp of 1, and tiny results are zero.
    #[inline(always)]
    fn exp_of_negative(self) -> Self {
        Self::splat(-127.0).max(self.mul(Self::splat(LOG2_E))).exp2_in_range()
    }

    #[inline(always)]
    fn log(self) -> Self {
        const TWO_23: f32 = (1 << 23) as f32;
        let (zero, one) = (Self::zero(), Self::splat(1.0));
        let subnormal = self.lt(Self::splat(f32::MIN_POSITIVE));
        let x = Self::select(subnormal, self.mul(Self::splat(TWO_23)), self);
        let bias = Self::select(subnormal, Self::splat(TWO_23 + 150.0), Self::splat(TWO_23 + 127.0));
        let exponent = x.exponent_to_low_bits().xor(Self::splat(TWO_23)).sub(bias);
        let mantissa = x.and(Self::splat(f32::from_bits((1 << 23) - 1))).xor(one);
        let small = mantissa.lt(Self::splat(core::f32::consts::SQRT_2));
        let f = Self::select(small, mantissa, mantissa.mul(Self::splat(0.5))).sub(one);
        let exponent = Self::select(small, exponent, exponent.add(one));
        let curve = f.polynomial(&[
            -0.078_253_62,
            0.130_070_48,
            -0.132_090_84,
            0.141_631_57,
            -0.166_110_84,
            0.200_030_28,
            -0.250_015_26,
            0.333_333_08,
            -0.499_999_88,
        ]);
        let low = curve.mul(f).mul_add(f, exponent.mul(Self::splat(LN_2[1]))).add(f);
        let log = exponent.mul_add(Self::splat(LN_2[0]), low);
        let log = Self::select(self.lt(Self::splat(f32::INFINITY)), log, self);
        let log = Self::select(self.eq(zero), Self::splat(f32::NEG_INFINITY), log);
        Self::select(self.lt(zero), Self::splat(f32::NAN), log)
    }

    #[inline(always)]
    fn sigmoid(self) -> Self {
        let (one, small) = (Self::splat(1.0), self.abs().neg().exp());
        Self::select(self.lt(Self::zero()), small, one).div(one.add(small))
    }

    #[inline(always)]
    fn tanh(self) -> Self {
        let (one, size, square) = (Self::splat(1.0), self.abs(), self.mul(self));
        let curve = square.polynomial(&[
            -0.005_717_043_8,
            0.020_650_586,
            -0.053_743_497,
            0.133_314_91,
            -0.333_332_84,
        ]);
        let near = curve.mul(square).mul_add(size, size);
        let decay = size.mul(Self::splat(-2.0)).exp_of_negative();
        let far = one.sub(decay).div(one.add(decay));
        Self::select(size.lt(Self::splat(0.625)), near, far).xor(self.xor(size))
    }

    #[inline(always)]
    fn erf(self) -> Self {
        let (one, size) = (Self::splat(1.0), self.abs());
        #[allow(clippy::approx_constant)]
        let near = self.mul(self).polynomial(&[
            7.889_122e-5,
            -0.000_802_084_2,
            0.005_189_535,
            -0.026_854_444,
            0.112_836,
            -0.376_126_26,
            1.128_379_1,
        ]);
        let log2_of_rest = Self::splat(4.0).min(size).polynomial(&[
            0.000_192_113_09,
            -0.003_465_100_2,
            0.028_246_15,
            -0.141_765_12,
            -0.928_845_3,
            -1.621_044_4,
            -0.001_735_092_8,
        ]);
        Self::select(size.lt(one), near.mul(size), one.sub(log2_of_rest.exp2_in_range())).xor(self.xor(size))
    }

    /// x Φ(x), as max(x, 0) - |x| Φ(-|x|), which needs one polynomial and no division.
    #[inline(always)]
    fn gelu(self) -> Self {
        let (size, limit) = (self.abs(), Self::splat(6.0));
        // Past the limit the tail is below 1e-8, and is dropped.
        let size = Self::select(size.lt(limit), size, Self::zero());
        let log2_of_tail = size.polynomial(&[
            1.566_158_4e-7,
            -3.928_093_5e-6,
            3.885_343_5e-5,
            -0.000_163_581_5,
            -0.000_210_731_5,
            0.007_166_833_6,
            -0.052_564_8,
            -0.459_188_43,
            -1.151_107,
            -1.0,
        ]);
        // The product keeps the NaN that the formula makes of minus infinity.
        let ramp = Self::select(self.lt(Self::zero()), self.mul(Self::zero()), self);
        ramp.sub(size.mul(log2_of_tail.exp2_in_range()))
    }

    /// x (1 + tanh u) / 2, as x / (1 + e^(-2u)).
    #[inline(always)]
    fn gelu_tanh(self) -> Self {
        const LINEAR: f32 = -2.0 * 0.797_884_6 * LOG2_E;
        let power = self.mul(self).mul_add(Self::splat(LINEAR * 0.044_715), Self::splat(LINEAR)).mul(self);
        self.over_one_plus_exp2(power)
    }

    /// x / (1 + e^-x)
    #[inline(always)]
    fn silu(self) -> Self {
        self.over_one_plus_exp2(self.mul(Self::splat(-LOG2_E)))
    }

    #[inline(always)]
    fn over_one_plus_exp2(self, power: Self) -> Self {
        // 2^128 comes out as infinity, which makes the far negative side exactly zero.
        let growth = power.clamp(Self::splat(-127.0), Self::splat(128.0)).exp2_in_range();
        self.div(growth.add(Self::splat(1.0)))
    }

    /// Minus zero for an odd whole number, and zero for any other number.
    #[inline(always)]
    fn sign_if_odd(self) -> Self {
        let rest = self.mul(Self::splat(0.5)).floor().mul_add(Self::splat(-2.0), self);
        Self::select(rest.eq(Self::splat(1.0)), Self::splat(-0.0), Self::zero())
    }

    /// sin(x - turns π), by Taylor's series, for a difference within a quarter turn.
    #[inline(always)]
    fn sin_after(self, half_turns: Self) -> Self {
        let mut r = self;
        for part in PI {
            r = half_turns.mul_add(Self::splat(-part), r);
        }
        let square = r.mul(r);
        let inverses = [6_227_020_800.0, -39_916_800.0, 362_880.0, -5040.0, 120.0, -6.0].map(f32::recip);
        let sine = square.polynomial(&inverses).mul(square).mul_add(r, r);
        // The series misses the peak by a last bit, where the angles that are near enough must give exactly one.
        let (size, one) = (r.abs(), Self::splat(1.0));
        let is_peak = size.sub(Self::splat(FRAC_PI_2)).abs().lt(Self::splat(1.0 / 4096.0));
        Self::select(is_peak, one.xor(r.xor(size)), sine)
    }

    #[inline(always)]
    fn sin(self) -> Self {
        let half_turns = self.mul(Self::splat(FRAC_1_PI)).round();
        self.sin_after(half_turns).xor(half_turns.sign_if_odd())
    }

    #[inline(always)]
    fn cos(self) -> Self {
        let half_turns = self.mul(Self::splat(FRAC_1_PI)).floor();
        self.sin_after(half_turns.add(Self::splat(0.5))).neg().xor(half_turns.sign_if_odd())
    }
}

impl<V: Lanewise> Math for V {}
