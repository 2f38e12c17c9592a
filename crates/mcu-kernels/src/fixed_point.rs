//! Arithmetic on quantised elements, with the meanings of `popfit-reference`'s `FixedPoint`.

use super::nest::Nest;
use super::number::{Type, load};
use super::requantise::{Multiplier, Rounding, Saturation, Twice};
use super::task::{BadValue, Kernel, Task};

/// The operands are the output, the input, the offsets, and the multipliers' values and shifts.
#[derive(Clone, Debug)]
pub struct Requantise<R> {
    /// The loops.
    pub nest: Nest<5>,
    /// The inputs' types.
    pub types: [Type; 4],
    /// What the input is shifted by first.
    pub left_shift: u32,
    /// How the product is rounded.
    pub rounding: R,
    /// The result.
    pub to: Saturation,
}

impl<R: Rounding> Kernel for Requantise<R> {
    #[inline(never)]
    unsafe fn run(&self, task: &Task) -> Result<(), BadValue> {
        self.nest.for_each(task.operands(), |[to, x, offset, value, shift]| {
            let sum = load(x, self.types[0])
                .wrapping_shl(self.left_shift)
                .wrapping_add(load(offset, self.types[1]));
            let multiplier =
                Multiplier { value: load(value, self.types[2]), shift: load(shift, self.types[3]) };
            self.to.store(to, multiplier.times::<R>(sum));
        });
        Ok(())
    }
}

/// The operands are the output and the two inputs.
#[derive(Clone, Debug)]
pub struct FixedAdd {
    /// The loops.
    pub nest: Nest<3>,
    /// The inputs' types.
    pub types: [Type; 2],
    /// Their zero points.
    pub zeros: [i32; 2],
    /// What they are shifted by first.
    pub left_shift: u32,
    /// For each input, and then for the result.
    pub multipliers: [Multiplier; 3],
    /// Minus one to take the second away, and otherwise one.
    pub sign: i32,
    /// The result.
    pub to: Saturation,
}

impl Kernel for FixedAdd {
    #[inline(never)]
    unsafe fn run(&self, task: &Task) -> Result<(), BadValue> {
        let [first, second, last] = self.multipliers;
        self.nest.for_each(task.operands(), |[to, a, b]| {
            let a = first.times::<Twice>(
                load(a, self.types[0]).wrapping_sub(self.zeros[0]).wrapping_shl(self.left_shift),
            );
            let b = second.times::<Twice>(
                load(b, self.types[1]).wrapping_sub(self.zeros[1]).wrapping_shl(self.left_shift),
            );
            self.to.store(to, last.times::<Twice>(a.wrapping_add(b.wrapping_mul(self.sign))));
        });
        Ok(())
    }
}

/// The operands are the output and the two inputs.
#[derive(Clone, Debug)]
pub struct FixedMul {
    /// The loops.
    pub nest: Nest<3>,
    /// The inputs' types.
    pub types: [Type; 2],
    /// Their zero points.
    pub zeros: [i32; 2],
    /// For the result.
    pub multiplier: Multiplier,
    /// The result.
    pub to: Saturation,
}

impl Kernel for FixedMul {
    #[inline(never)]
    unsafe fn run(&self, task: &Task) -> Result<(), BadValue> {
        self.nest.for_each(task.operands(), |[to, a, b]| {
            let [a, b] = [
                load(a, self.types[0]).wrapping_sub(self.zeros[0]),
                load(b, self.types[1]).wrapping_sub(self.zeros[1]),
            ];
            self.to.store(to, self.multiplier.times::<Twice>(a.wrapping_mul(b)));
        });
        Ok(())
    }
}

/// The operands are the output, the floats and their scale.
#[derive(Clone, Debug)]
pub struct FixedQuantise {
    /// The loops.
    pub nest: Nest<3>,
    /// The result.
    pub to: Saturation,
}

impl Kernel for FixedQuantise {
    #[inline(never)]
    unsafe fn run(&self, task: &Task) -> Result<(), BadValue> {
        self.nest.for_each(task.operands(), |[to, x, scale]| {
            let quotient = *x.cast::<f32>() / *scale.cast::<f32>();
            let (whole, rest) = (quotient as i32, quotient - (quotient as i32) as f32);
            self.to.store(to, whole.saturating_add(i32::from(rest >= 0.5) - i32::from(rest <= -0.5)));
        });
        Ok(())
    }
}

/// The operands are the output, the input and the table.
#[derive(Clone, Debug)]
pub struct FixedLogistic {
    /// The loops.
    pub nest: Nest<2>,
    /// Whether it is the hyperbolic tangent.
    pub is_tanh: bool,
    /// The input's bits of fraction.
    pub fraction_bits: u32,
}

impl Kernel for FixedLogistic {
    #[inline(never)]
    unsafe fn run(&self, task: &Task) -> Result<(), BadValue> {
        let table = task.operand(2).cast::<u16>();
        // The bits between two points, the value beyond the last, and what the result is counted from.
        let (bits, beyond, middle) =
            if self.is_tanh { (8, 0xffff << 8, 1 << 23) } else { (9, 0xfffe << 9, 0) };
        let (dropped, half) = if self.is_tanh { (8, 128) } else { (10, 512) };
        self.nest.for_each(task.operands(), |[to, x]| {
            let x = (i32::from(*x.cast::<i16>()) * 12288 + (1i32.wrapping_shl(self.fraction_bits) >> 1))
                .wrapping_shr(self.fraction_bits);
            let (point, between) = ((x.abs() >> bits) as usize, x.abs() & ((1 << bits) - 1));
            let entry = |at: usize| i32::from(*table.add(at));
            let size = if point < 255 {
                (entry(point) << bits) + between * (entry(point + 1) - entry(point))
            } else {
                beyond
            };
            let signed = if x >= 0 { size } else { (1 << (16 + bits)) - size - 1 };
            *to.cast() = ((signed - middle + half) >> dropped) as i16;
        });
        Ok(())
    }
}

/// The operands are the output, the input and the table of exponentials.
#[derive(Clone, Debug)]
pub struct FixedSoftmax {
    /// The loops over the lines.
    pub outer: Nest<2>,
    /// The length of a line.
    pub len: usize,
    /// Its strides.
    pub strides: [isize; 2],
    /// The input's type.
    pub ty: Type,
    /// The steps of the result that make one, times 256.
    pub steps: i32,
    /// The result.
    pub to: Saturation,
}

impl Kernel for FixedSoftmax {
    #[inline(never)]
    unsafe fn run(&self, task: &Task) -> Result<(), BadValue> {
        let table = task.operand(2).cast::<u32>();
        self.outer.for_each(task.operands(), |[to, from]| {
            let x = |index: usize| load(from.offset(index as isize * self.strides[1]), self.ty);
            let largest = (0..self.len).fold(i32::MIN, |largest, index| largest.max(x(index)));
            let power = |index| u64::from(*table.add((largest - x(index)) as usize));
            let total = (0..self.len).fold(0, |total, index| total + ((power(index) + 2048) >> 12)) << 20;
            for index in 0..self.len {
                let share =
                    (power(index) * u64::from(self.steps as u32) + total / 2).checked_div(total).unwrap_or(0);
                self.to.store(to.offset(index as isize * self.strides[0]), share as i32);
            }
        });
        Ok(())
    }
}
