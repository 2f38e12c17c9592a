//! Arithmetic on quantised integers with no floats.

use alloc::string::String;
use alloc::vec::Vec;
use alloc::{format, vec};

use serde::{Deserialize, Serialize};
use tensor::{DType, Layout, Scalar, Shape, TensorType};

use crate::definition::{Evaluate, Layouts, Plan};
use crate::error::require;
use crate::operands::{Input, Operands};
use crate::shapes::{broadcast, broadcast_layout, check_distinct, exactly, has_axis, split_at_axis};
use crate::{Definition, Error, math};

/// The real number `value * 2^(shift - 31)`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Multiplier {
    /// Its 31 bits.
    pub value: i32,
    /// From -31 to 30.
    pub shift: i32,
}

/// How a product with a [`Multiplier`] is rounded. The model's format decides.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Rounding {
    /// To the nearest, and a half goes up. It differs from ONNX's arithmetic only at a half.
    Once,
    /// As TensorFlow Lite rounds: a half goes up after the 31 bits, and away from zero after the shift.
    Twice,
}

impl Multiplier {
    /// The nearest to a real number.
    pub fn of(real: f64) -> Self {
        let (fraction, exponent) = libm::frexp(real.clamp(f64::MIN, f64::MAX));
        let value = libm::round(fraction * (1u64 << 31) as f64) as i64;
        let (value, shift) =
            if value.abs() == 1 << 31 { (value / 2, exponent + 1) } else { (value, exponent) };
        match shift {
            ..-31 => Self { value: 0, shift: 0 },
            31.. => Self { value: i32::MAX * value.signum() as i32, shift: 30 },
            _ => Self { value: value as i32, shift },
        }
    }

    /// Its product with an integer.
    pub fn times(self, x: i32, rounding: Rounding) -> i64 {
        let shift = self.shift.clamp(-31, 30);
        let x = (i64::from(x) << shift.max(0)).clamp(i32::MIN.into(), i32::MAX.into());
        let (product, right) = (x * i64::from(self.value), (-shift).max(0));
        match rounding {
            Rounding::Once => (product + (1 << (30 + right))) >> (31 + right),
            Rounding::Twice => rounded_quotient((product + (1 << 30)) >> 31, 1 << right),
        }
    }
}

/// A half goes away from zero.
fn rounded_quotient(dividend: i64, divisor: i64) -> i64 {
    dividend.signum() * ((dividend.abs() + divisor / 2) / divisor)
}

/// How a count of steps becomes an element: the zero point is added, and the sum is clamped.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Saturation {
    /// The type of the elements.
    pub dtype: DType,
    /// The zero point.
    pub zero: i32,
    /// The least element.
    pub low: i32,
    /// The greatest.
    pub high: i32,
}

impl Saturation {
    /// To the whole range of an integer type, as far as an `i32` holds it.
    pub fn new(dtype: DType, zero: i32) -> Self {
        let (low, high) = dtype.bounds().unwrap_or_default();
        Self { dtype, zero, low: low.max(i32::MIN.into()) as i32, high: high.min(i32::MAX.into()) as i32 }
    }

    /// The element for so many steps.
    pub fn of(self, steps: i64) -> i64 {
        steps.saturating_add(self.zero.into()).max(self.low.into()).min(self.high.into())
    }
}

/// An op on integers of up to 32 bits. The elementwise ones broadcast, sums wrap, and products are rounded twice unless it says.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum FixedPoint {
    /// `(x * 2^left_shift + offset)` times a [`Multiplier`], from the inputs `x`, `offset`, `value` and `shift`.
    Requantise {
        /// It makes room for an offset that is a fraction of a step.
        left_shift: u32,
        /// How the product is rounded.
        rounding: Rounding,
        /// The result.
        to: Saturation,
    },
    /// The sum or the difference of two inputs, which are first brought to one scale.
    Add {
        /// The inputs' zero points.
        zeros: [i32; 2],
        /// The bits of precision that they gain first.
        left_shift: u32,
        /// For each input, and then for the result.
        multipliers: [Multiplier; 3],
        /// Whether the second is taken away.
        subtracts: bool,
        /// The result.
        to: Saturation,
    },
    /// The product of two inputs.
    Mul {
        /// Their zero points.
        zeros: [i32; 2],
        /// For the result.
        multiplier: Multiplier,
        /// The result.
        to: Saturation,
    },
    /// `x / scale`, from those two inputs of `f32`. A half goes away from zero, and NaN gives the zero point.
    Quantise(Saturation),
    /// The logistic function or the hyperbolic tangent of an `i16`, as an `i16` with 15 bits of fraction. The second input is the
    /// [table](Self::logistic_table) that it interpolates.
    Logistic {
        /// Which of the two it is.
        is_tanh: bool,
        /// The input has this many bits of fraction, from 0 to 15.
        fraction_bits: u32,
    },
    /// The `i32` sums along these axes, which are kept, of the first input times the second, which broadcasts to it.
    Sum(Vec<usize>),
    /// A softmax of bytes. The second input is the [table](Self::softmax_table) of their exponentials.
    Softmax {
        /// The axis.
        axis: usize,
        /// The steps of the result that make one, times 256.
        steps: i32,
        /// The result.
        to: Saturation,
    },
    /// Interpolates along this axis and the next. For each, a further `i32` input has a row for each index of the result: two
    /// indices, and the weight of the second in 1024ths.
    Bilinear(usize),
}

impl FixedPoint {
    /// The logistic function at 256 points that are 1/24 apart, with 16 bits of fraction.
    pub fn logistic_table() -> Vec<u16> {
        (0..256).map(|at| libm::round(65536.0 / (1.0 + math::exp(f64::from(-at) / 24.0))) as u16).collect()
    }

    /// The exponential of each distance below the largest byte, with 31 bits of fraction.
    pub fn softmax_table(scale: f64) -> Vec<i32> {
        (0..256)
            .map(|at| libm::round(math::exp(-scale * f64::from(at)) * (1u64 << 31) as f64) as i32)
            .collect()
    }

    /// How many of its first inputs broadcast to its result, element for element.
    pub fn elementwise_inputs(&self) -> usize {
        match self {
            Self::Requantise { .. } => 4,
            Self::Add { .. } | Self::Mul { .. } | Self::Quantise(_) => 2,
            Self::Logistic { .. } => 1,
            Self::Sum(_) | Self::Softmax { .. } | Self::Bilinear(_) => 0,
        }
    }

    fn at(&self, arguments: [Scalar; 4], table: Input<'_>) -> i64 {
        let [a, b, value, shift] = arguments.map(|own| own.to_int() as i32);
        match *self {
            Self::Requantise { left_shift, rounding, to } => {
                to.of(Multiplier { value, shift }.times((a << left_shift).wrapping_add(b), rounding))
            }
            Self::Add { zeros, left_shift, multipliers: [first, second, last], subtracts, to } => {
                let [a, b] = [
                    first.times(a.wrapping_sub(zeros[0]) << left_shift, Rounding::Twice),
                    second.times(b.wrapping_sub(zeros[1]) << left_shift, Rounding::Twice),
                ];
                to.of(last.times(if subtracts { a - b } else { a + b } as i32, Rounding::Twice))
            }
            Self::Mul { zeros, multiplier, to } => to.of(multiplier
                .times(a.wrapping_sub(zeros[0]).wrapping_mul(b.wrapping_sub(zeros[1])), Rounding::Twice)),
            Self::Quantise(to) => {
                to.of(libm::roundf(arguments[0].to_f64() as f32 / arguments[1].to_f64() as f32) as i64)
            }
            Self::Logistic { is_tanh, fraction_bits } => {
                // In 12288ths, of which 512 lie between two points. The tangent is the logistic function at twice the input.
                let x = ((i64::from(a) * 3) << 12).wrapping_add(1 << fraction_bits >> 1) >> fraction_bits;
                let bits = if is_tanh { 8 } else { 9 };
                let (point, between) = ((x.abs() >> bits) as usize, x.abs() % (1 << bits));
                let entry = |at: usize| table.scalar(at).to_int() as i64;
                let size = match point {
                    255.. => (if is_tanh { 0xffff } else { 0xfffe }) << bits,
                    _ => (entry(point) << bits) + between * (entry(point + 1) - entry(point)),
                };
                match (is_tanh, x >= 0) {
                    (false, true) => (size + 512) >> 10,
                    (false, false) => ((1 << 25) - size + 511) >> 10,
                    (true, true) => (size - (1 << 23) + 128) >> 8,
                    (true, false) => ((1 << 23) - size + 127) >> 8,
                }
            }
            Self::Sum(_) | Self::Softmax { .. } | Self::Bilinear(_) => 0,
        }
    }
}

impl Definition for FixedPoint {
    fn name(&self) -> &'static str {
        match self {
            Self::Requantise { .. } => "Requantise",
            Self::Add { .. } => "FixedAdd",
            Self::Mul { .. } => "FixedMul",
            Self::Quantise(_) => "FixedQuantise",
            Self::Logistic { .. } => "FixedLogistic",
            Self::Sum(_) => "FixedSum",
            Self::Softmax { .. } => "FixedSoftmax",
            Self::Bilinear(_) => "FixedBilinear",
        }
    }

    fn attributes(&self) -> String {
        format!("{self:?}")
    }

    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>, Error> {
        let count = match self {
            Self::Requantise { .. } => 4,
            Self::Bilinear(_) => 3,
            _ => 2,
        };
        require!(inputs.len() == count, "it takes {count} inputs, but has {}", inputs.len());
        let is_integer = |dtype: DType| dtype.is_integer() && dtype.size() <= 4 && dtype.bits() >= 8;
        let is_taken = |ty: &&TensorType| {
            if let Self::Quantise(_) = self { ty.dtype == DType::F32 } else { is_integer(ty.dtype) }
        };
        require!(inputs.iter().all(is_taken), "it cannot take {inputs:?}");
        let mut shapes = inputs[..self.elementwise_inputs()].iter();
        let mut shape = shapes.try_fold(Shape::default(), |shape, ty| broadcast(&shape, &ty.shape))?;
        let is_table = |dtype| *inputs[1] == TensorType::new(dtype, [256]);
        let dtype = match *self {
            Self::Requantise { left_shift, to, .. } | Self::Add { left_shift, to, .. } => {
                require!(left_shift < 31, "it cannot shift by {left_shift} bits");
                to.dtype
            }
            Self::Mul { to, .. } | Self::Quantise(to) => to.dtype,
            Self::Logistic { fraction_bits, .. } => {
                require!(
                    inputs[0].dtype == DType::I16 && is_table(DType::U16) && fraction_bits < 16,
                    "it cannot take {inputs:?} with {fraction_bits} bits of fraction"
                );
                DType::I16
            }
            Self::Sum(ref axes) => {
                shape = inputs[0].shape.clone();
                check_distinct(axes, shape.len())?;
                broadcast_layout(&inputs[1].shape, &shape)?;
                axes.iter().for_each(|&axis| shape[axis] = 1);
                DType::I32
            }
            Self::Softmax { axis, to, .. } => {
                has_axis(inputs[0], axis)?;
                require!(inputs[0].dtype.is_byte() && is_table(DType::I32), "it cannot take {inputs:?}");
                shape = inputs[0].shape.clone();
                to.dtype
            }
            Self::Bilinear(axis) => {
                let [x, rows, columns] = exactly(inputs)?;
                has_axis(x, axis.saturating_add(1))?;
                shape = x.shape.clone();
                for (axis, taps) in [(axis, rows), (axis + 1, columns)] {
                    require!(
                        matches!((taps.dtype, &taps.shape[..]), (DType::I32, [_, 3])) && shape[axis] > 0,
                        "{taps} are no taps for {x}"
                    );
                    shape[axis] = taps.shape[0];
                }
                x.dtype
            }
        };
        require!(is_integer(dtype), "it cannot give {dtype}");
        Ok(vec![TensorType::new(dtype, shape)])
    }
}

impl Evaluate for FixedPoint {
    fn plan(&self, inputs: &[TensorType], output: &TensorType) -> Result<Plan, Error> {
        let layouts = match self {
            Self::Sum(_) => [&inputs[1], output]
                .iter()
                .map(|ty| broadcast_layout(&ty.shape, &inputs[0].shape))
                .collect::<Result<Layouts, _>>(),
            _ => inputs[..self.elementwise_inputs()]
                .iter()
                .map(|ty| broadcast_layout(&ty.shape, &output.shape))
                .collect(),
        };
        Ok(Plan::with_layouts(layouts?).unaligned())
    }

    fn run(&self, io: Operands<'_>) -> Result<(), Error> {
        let ([x, second], count) = (io.inputs.first(), io.output.element_count());
        let (dtype, output) = (io.output.dtype, io.output.bytes);
        let int = |input: Input<'_>, at: usize| input.scalar(at).to_int() as i64;
        let set =
            |output: &mut [u8], at: usize, value: i64| Scalar::Int(value.into()).write(dtype, output, at);
        match *self {
            Self::Sum(_) => {
                output.fill(0);
                for (at, (factor, to)) in io.layouts[0].positions().zip(io.layouts[1].positions()).enumerate()
                {
                    let so_far = Scalar::read(dtype, output, to).to_int() as i64;
                    set(output, to, so_far.wrapping_add(int(x, at).wrapping_mul(int(second, factor))));
                }
            }
            Self::Softmax { axis, steps, to } => {
                let (outer, len, inner) = split_at_axis(x.shape, axis);
                for line in 0..outer * inner {
                    let places = || (0..len).map(|index| (line / inner * len + index) * inner + line % inner);
                    let largest = places().map(|at| int(x, at)).max().unwrap_or(0);
                    let power = |at| int(second, (largest - int(x, at)) as usize);
                    let total = (places().map(|at| (power(at) + 2048) >> 12).sum::<i64>() << 20).max(1);
                    places().for_each(|at| {
                        set(output, at, to.of(rounded_quotient(power(at) * i64::from(steps), total)))
                    });
                }
            }
            Self::Bilinear(axis) => {
                let (inner, shape) = (split_at_axis(x.shape, axis + 1).2, io.output.shape);
                let taps = |input: usize, index: usize| {
                    let [first, second, weight] =
                        [0, 1, 2].map(|field| int(io.inputs.get(input), 3 * index + field));
                    let within = |index: i64| (index.max(0) as usize).min(x.shape[axis + input - 1] - 1);
                    [(within(first), 1024 - weight.clamp(0, 1024)), (within(second), weight.clamp(0, 1024))]
                };
                for at in 0..count {
                    let (column, row) = (at / inner % shape[axis + 1], at / inner / shape[axis + 1]);
                    let mut sum = 0;
                    for (y, down) in taps(1, row % shape[axis]) {
                        for (z, across) in taps(2, column) {
                            let pixel = (row / shape[axis] * x.shape[axis] + y) * x.shape[axis + 1] + z;
                            sum += int(x, pixel * inner + at % inner) * down * across;
                        }
                    }
                    set(output, at, rounded_quotient(sum, 1 << 20));
                }
            }
            _ => {
                let mut cursors = [0, 1, 2, 3].map(|input| io.layouts.get(input).map(Layout::positions));
                for at in 0..count {
                    let arguments = core::array::from_fn(|input| {
                        cursors[input]
                            .as_mut()
                            .and_then(Iterator::next)
                            .map_or(Scalar::Int(0), |at| io.inputs.get(input).scalar(at))
                    });
                    set(output, at, self.at(arguments, second));
                }
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_multiplier_rounds_once_or_twice() {
        let times = |real, x, rounding| Multiplier::of(real).times(x, rounding);
        assert_eq!([3, -3].map(|x| times(0.5, x, Rounding::Twice)), [2, -1]);
        // 3/8 becomes a half first.
        assert_eq!([3, 4, -4, -3].map(|x| times(0.125, x, Rounding::Twice)), [1, 1, -1, 0]);
        assert_eq!([3, 4, -4, -5].map(|x| times(0.125, x, Rounding::Once)), [0, 1, 0, -1]);
        for rounding in [Rounding::Once, Rounding::Twice] {
            assert_eq!((times(-3.0, 7, rounding), times(1e-20, i32::MAX, rounding)), (-21, 0));
        }
    }
}
