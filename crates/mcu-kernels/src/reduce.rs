//! Kernels that make one element from many.

use super::functions::{Add, Function, Mul, Sub};
use super::nest::Nest;
use super::number::{Domain, Integers, Type};
use super::task::{BadValue, Kernel, Task};

/// Combines elements by a function. The operands are the output and the input.
#[derive(Clone, Debug)]
pub struct Fold<D, F> {
    /// What it computes in.
    pub domain: D,
    /// What combines two.
    pub function: F,
    /// The loops over the output.
    pub outer: Nest<2>,
    /// The loops over what one element is made from.
    pub inner: Nest<1>,
    /// The type of both operands.
    pub ty: Type,
    /// Whether it goes on from what the output holds.
    pub accumulates: bool,
}

impl<D: Domain, F: Function<D>> Kernel for Fold<D, F> {
    #[inline(never)]
    unsafe fn run(&self, task: &Task) -> Result<(), BadValue> {
        self.outer.for_each(task.operands(), |[to, first]| {
            let mut total = self.accumulates.then(|| D::load(to, self.ty));
            self.inner.for_each([first], |[from]| {
                let x = D::load(from, self.ty);
                total = total.map_or(Some(x), |total| F::apply(total, x, x));
            });
            D::store(to, self.ty, total.unwrap_or_default());
        });
        Ok(())
    }
}

/// Sums `(a - a_zero) * (b - b_zero)`. The operands are the output, `a`, `b`, `a_zero` and `b_zero`.
#[derive(Clone, Debug)]
pub struct SumOfProducts<D> {
    /// What it computes in.
    pub domain: D,
    /// The loops over the output.
    pub outer: Nest<5>,
    /// The loops over the terms of one sum.
    pub inner: Nest<2>,
    /// The types of the output, of `a` and of `b`.
    pub types: [Type; 3],
    /// Whether it adds to what the output holds.
    pub accumulates: bool,
}

impl<D: Domain> Kernel for SumOfProducts<D>
where
    Add: Function<D>,
    Sub: Function<D>,
    Mul: Function<D>,
{
    #[inline(never)]
    unsafe fn run(&self, task: &Task) -> Result<(), BadValue> {
        #[inline(always)]
        fn of<D: Domain, F: Function<D>>(a: D::Value, b: D::Value) -> D::Value {
            F::apply(a, b, b).unwrap_or(a)
        }
        let [result, left, right] = self.types;
        self.outer.for_each(task.operands(), |[to, a, b, a_zero, b_zero]| {
            let zeros = [D::load(a_zero, left), D::load(b_zero, right)];
            let mut total = if self.accumulates { D::load(to, result) } else { D::Value::default() };
            self.inner.for_each([a, b], |[a, b]| {
                let product = of::<D, Mul>(
                    of::<D, Sub>(D::load(a, left), zeros[0]),
                    of::<D, Sub>(D::load(b, right), zeros[1]),
                );
                total = of::<D, Add>(total, product);
            });
            D::store(to, result, total);
        });
        Ok(())
    }
}

/// The index of the first of the largest or of the smallest elements. NaN is above all numbers. The operands are the output and the input.
#[derive(Clone, Debug)]
pub struct Extreme<D> {
    /// What it compares in.
    pub domain: D,
    /// The loops over the output.
    pub outer: Nest<2>,
    /// The length of the axis.
    pub len: usize,
    /// Its stride.
    pub stride: isize,
    /// The types of the operands.
    pub types: [Type; 2],
    /// Whether it wants the largest.
    pub is_largest: bool,
}

impl<D: Domain> Kernel for Extreme<D> {
    #[inline(never)]
    unsafe fn run(&self, task: &Task) -> Result<(), BadValue> {
        let is_nan = |x: D::Value| x.partial_cmp(&x).is_none();
        let is_above = |a: D::Value, b: D::Value| a > b || (is_nan(a) && !is_nan(b));
        self.outer.for_each(task.operands(), |[to, first]| {
            let (mut found, mut best) = (0, D::load(first, self.types[1]));
            for index in 1..self.len {
                let x = D::load(first.offset(index as isize * self.stride), self.types[1]);
                if if self.is_largest { is_above(x, best) } else { is_above(best, x) } {
                    (found, best) = (index, x);
                }
            }
            Integers::store(to, self.types[0], found as i64);
        });
        Ok(())
    }
}
