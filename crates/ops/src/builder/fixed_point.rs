//! Building fixed-point ops, and writing them out as arithmetic on `i64`.

use ir_core::{DType, Data, Shape, TensorId, TensorType};
use reference::Function::{Abs, Add, Div, Equal, Floor, LessOrEqual, Max, Mod, Mul, Neg, Sign, Sub};
use reference::shapes::joined;
use reference::{FixedPoint, Gather, Multiplier, ReduceKind, Rounding, Saturation};

use crate::op::Built;
use crate::{Builder, evaluate_op};

impl Builder<'_> {
    /// A [`FixedPoint::Requantise`] by these multipliers, which have a shape that broadcasts to `x`. One will do for all.
    pub fn requantise(
        &mut self,
        [x, offset]: [TensorId; 2],
        left_shift: u32,
        (multipliers, shape): (&[Multiplier], &[usize]),
        rounding: Rounding,
        to: Saturation,
    ) -> Built {
        let shape = if multipliers.windows(2).all(|pair| pair[0] == pair[1]) && !multipliers.is_empty() {
            &[]
        } else {
            shape
        };
        let values = self.table(DType::I32, shape, |at| i64::from(multipliers[at].value))?;
        let shifts = self.table(DType::I32, shape, |at| i64::from(multipliers[at].shift))?;
        self.apply(FixedPoint::Requantise { left_shift, rounding, to }, &[x, offset, values, shifts])
    }

    /// A [`FixedPoint::Add`] of two tensors with these scales, each as a multiple of the result's, and these zero points.
    pub fn fixed_add(
        &mut self,
        inputs: [TensorId; 2],
        scales: [f64; 2],
        zeros: [i32; 2],
        subtracts: bool,
        to: Saturation,
    ) -> Built {
        let is_wide = self.ty(inputs[0])?.dtype.size().max(self.ty(inputs[1])?.dtype.size()) > 1;
        let (left_shift, common) =
            (if is_wide { 15 } else { 20 }, 2.0 * scales[0].abs().max(scales[1].abs()));
        let multipliers =
            [scales[0] / common, scales[1] / common, common / f64::from(1 << left_shift)].map(Multiplier::of);
        self.apply(FixedPoint::Add { zeros, left_shift, multipliers, subtracts, to }, &inputs)
    }

    /// A [`FixedPoint::Softmax`] of bytes, given their scale and the result's.
    pub fn fixed_softmax(&mut self, x: TensorId, axis: usize, scales: [f64; 2], to: Saturation) -> Built {
        let table = self.constant(Data::vector(FixedPoint::softmax_table(scales[0])));
        self.apply(FixedPoint::Softmax { axis, steps: (256.0 / scales[1]).round() as i32, to }, &[x, table])
    }

    /// The same values, as long as no sum overflows 32 bits.
    pub(super) fn in_wide_integers(&mut self, op: &FixedPoint, inputs: &[TensorId]) -> Built {
        if let FixedPoint::Quantise(to) = *op {
            // Adding a half in `f32` would round the float just below a half up.
            let quotient = self.apply(Div, inputs)?;
            let bounded = self.clamp(quotient, -1e9, 1e9)?;
            let size = self.apply(Abs, &[bounded])?;
            let whole = self.apply(Floor, &[size])?;
            let rest = [self.scalar_like(0.5, size)?, self.apply(Sub, &[size, whole])?];
            let carry = self.apply(LessOrEqual, &rest).and_then(|carry| self.convert(carry, DType::F32))?;
            let factors = [self.apply(Add, &[whole, carry])?, self.apply(Sign, &[bounded])?];
            let (is_number, steps) = (self.apply(Equal, &[quotient, quotient])?, self.apply(Mul, &factors)?);
            let steps =
                self.only_where(is_number, steps, 0.0).and_then(|steps| self.convert(steps, DType::I64))?;
            return self.saturated(steps, to);
        }
        let wide =
            inputs.iter().map(|&input| self.convert(input, DType::I64)).collect::<Result<Vec<_>, _>>()?;
        match *op {
            FixedPoint::Requantise { left_shift, rounding, to } => {
                let sum = self
                    .with_integer(Mul, wide[0], 1 << left_shift)
                    .and_then(|x| self.apply(Add, &[x, wide[1]]))?;
                self.times(sum, [wide[2], wide[3]], rounding).and_then(|steps| self.saturated(steps, to))
            }
            FixedPoint::Add { zeros, left_shift, multipliers, subtracts, to } => {
                let mut side = |at: usize| {
                    let steps = self.with_integer(Sub, wide[at], zeros[at].into())?;
                    self.with_integer(Mul, steps, 1 << left_shift)
                        .and_then(|x| self.times_constant(x, multipliers[at]))
                };
                let sides = [side(0)?, side(1)?];
                let sum = self.apply(if subtracts { Sub } else { Add }, &sides)?;
                self.times_constant(sum, multipliers[2]).and_then(|steps| self.saturated(steps, to))
            }
            FixedPoint::Mul { zeros, multiplier, to } => {
                let sides = [
                    self.with_integer(Sub, wide[0], zeros[0].into())?,
                    self.with_integer(Sub, wide[1], zeros[1].into())?,
                ];
                let product = self.apply(Mul, &sides)?;
                self.times_constant(product, multiplier).and_then(|steps| self.saturated(steps, to))
            }
            FixedPoint::Logistic { .. } => {
                // A negative index counts from the end, which is where a negative number has its entry.
                let all = Data::from_scalars(
                    TensorType::new(DType::I16, [1 << 16]),
                    (0..).map(ir_core::Scalar::Int),
                )?;
                let table = evaluate_op(op, &[all, Data::vector(FixedPoint::logistic_table())])?.remove(0);
                let table = self.constant(table);
                self.apply(Gather { axis: 0 }, &[table, wide[0]])
            }
            FixedPoint::Sum(ref axes) => {
                let sums = self
                    .apply(Mul, &wide)
                    .and_then(|terms| self.reduce(ReduceKind::Sum, terms, axes.clone()))?;
                self.convert(sums, DType::I32)
            }
            FixedPoint::Softmax { axis, steps, to } => {
                let distances = self
                    .reduce(ReduceKind::Max, wide[0], [axis])
                    .and_then(|largest| self.apply(Sub, &[largest, wide[0]]))?;
                let powers = self.apply(Gather { axis: 0 }, &[wide[1], distances])?;
                let terms = self
                    .with_integer(Add, powers, 2048)
                    .and_then(|powers| self.with_integer(Div, powers, 1 << 12))?;
                let total = self
                    .reduce(ReduceKind::Sum, terms, [axis])
                    .and_then(|total| self.with_integer(Mul, total, 1 << 20))?;
                let shares = self.with_integer(Mul, powers, steps.into())?;
                self.rounded_quotient(shares, total).and_then(|steps| self.saturated(steps, to))
            }
            FixedPoint::Bilinear(axis) => {
                let sums = self
                    .interpolated(wide[0], axis, wide[1])
                    .and_then(|rows| self.interpolated(rows, axis + 1, wide[2]))?;
                let (unit, dtype) = (self.constant(Data::scalar(1i64 << 20)), self.ty(inputs[0])?.dtype);
                self.rounded_quotient(sums, unit).and_then(|result| self.convert(result, dtype))
            }
            FixedPoint::Quantise(_) => unreachable!("it takes floats"),
        }
    }

    fn with_integer(&mut self, function: reference::Function, x: TensorId, number: i64) -> Built {
        let number = self.constant(Data::scalar(number));
        self.apply(function, &[x, number])
    }

    fn saturated(&mut self, steps: TensorId, to: Saturation) -> Built {
        let shifted = self.with_integer(Add, steps, to.zero.into())?;
        self.clamp(shifted, to.low.into(), to.high.into()).and_then(|bounded| self.convert(bounded, to.dtype))
    }

    fn rounded_quotient(&mut self, dividend: TensorId, divisor: TensorId) -> Built {
        let terms = [self.apply(Abs, &[dividend])?, self.with_integer(Div, divisor, 2)?];
        let factors = [
            self.apply(Add, &terms).and_then(|sum| self.apply(Div, &[sum, divisor]))?,
            self.apply(Sign, &[dividend])?,
        ];
        self.apply(Mul, &factors)
    }

    fn times_constant(&mut self, x: TensorId, multiplier: Multiplier) -> Built {
        let [value, shift] =
            [multiplier.value, multiplier.shift].map(|own| self.constant(Data::scalar(i64::from(own))));
        self.times(x, [value, shift], Rounding::Twice)
    }

    fn times(&mut self, x: TensorId, [value, shift]: [TensorId; 2], rounding: Rounding) -> Built {
        let (powers, opposite) = (self.table(DType::I64, [32], |at| 1i64 << at)?, self.apply(Neg, &[shift])?);
        let mut power = |shift| {
            self.with_integer(Max, shift, 0).and_then(|bits| self.apply(Gather { axis: 0 }, &[powers, bits]))
        };
        let (left, right) = (power(shift)?, power(opposite)?);
        let x = self.apply(Mul, &[x, left]).and_then(|x| self.clamp(x, i32::MIN.into(), i32::MAX.into()))?;
        let (product, unit) = (self.apply(Mul, &[x, value])?, self.constant(Data::scalar(1i64 << 31)));
        match rounding {
            Rounding::Once => {
                self.apply(Mul, &[unit, right]).and_then(|divisor| self.quotient_half_up(product, divisor))
            }
            Rounding::Twice => {
                self.quotient_half_up(product, unit).and_then(|high| self.rounded_quotient(high, right))
            }
        }
    }

    fn quotient_half_up(&mut self, dividend: TensorId, divisor: TensorId) -> Built {
        let sum = self.with_integer(Div, divisor, 2).and_then(|half| self.apply(Add, &[dividend, half]))?;
        let multiple = self.apply(Mod, &[sum, divisor]).and_then(|rest| self.apply(Sub, &[sum, rest]))?;
        self.apply(Div, &[multiple, divisor])
    }

    fn interpolated(&mut self, x: TensorId, axis: usize, taps: TensorId) -> Built {
        let (len, after) = (self.shape_of(taps)?[0], self.shape_of(x)?.len() - axis - 1);
        let mut field = |at: usize, shape: Shape| {
            self.slice(taps, 1, at..at + 1).and_then(|column| self.reshape(column, shape))
        };
        let (indices, weight) =
            ([field(0, [len].into())?, field(1, [len].into())?], field(2, joined(&[len], &vec![1; after]))?);
        let [first, second] =
            [self.apply(Gather { axis }, &[x, indices[0]])?, self.apply(Gather { axis }, &[x, indices[1]])?];
        let rise = self.apply(Sub, &[second, first]).and_then(|rise| self.apply(Mul, &[rise, weight]))?;
        self.with_integer(Mul, first, 1024).and_then(|start| self.apply(Add, &[start, rise]))
    }
}
