//! Floats to bytes in one pass, which is how nearly every layer of a quantised model ends.

use tensor::DType;

use super::nodes::{Binary, Function, Node, Source, Value};
use crate::matrix::{Matrix, Site};
use crate::nest::OUTPUT;
use crate::simd::math::Math;
use crate::simd::{Simd, for_vectors, vectorised};

/// Quantises with one scale and one zero point.
#[derive(Clone, Copy)]
pub(crate) struct Quantiser<V> {
    negated_scale: V,
    reciprocal: V,
    /// The values that give the lowest and the highest byte.
    bounds: [V; 2],
    zero: V,
    is_quick: bool,
}

impl<V: Simd> Quantiser<V> {
    #[inline(always)]
    pub(crate) fn new(scale: f32, zero: i32, element: DType) -> Self {
        let lowest = if element == DType::I8 { -128 } else { 0 };
        // With such a scale no step of the quick division overflows or underflows.
        let is_quick = V::IS_FUSED && (1e-18..1e18).contains(&scale);
        let bound = |byte: i32| (byte - zero) as f32 * if is_quick { scale } else { 1.0 };
        Self {
            negated_scale: V::splat(-scale),
            reciprocal: V::splat(scale.recip()),
            bounds: [V::splat(bound(lowest)), V::splat(bound(lowest + 255))],
            zero: V::splat_int(zero),
            is_quick,
        }
    }

    /// The bytes, as integers.
    #[inline(always)]
    pub(crate) fn apply(&self, x: V) -> V {
        let [low, high] = self.bounds;
        let steps = if self.is_quick {
            // The remainder of the first estimate is exact, and correcting by it gives the rounded quotient.
            let x = x.at_least(low).min(high);
            let estimate = x.mul(self.reciprocal);
            estimate.mul_add(self.negated_scale, x).mul_add(self.reciprocal, estimate)
        } else {
            x.div(self.negated_scale.neg()).at_least(low).min(high)
        };
        steps.floats_to_ints().add_ints(self.zero)
    }
}

#[derive(Clone, Copy, Debug)]
enum Operand {
    Constant(f32),
    Slot(usize, DType),
}

/// The expression `quantise(clamp(x * factor + shift), scale, zero)`, or with the shift before the factor. Only the last
/// step must be there.
#[derive(Clone, Debug)]
pub(crate) struct Requantiser {
    x: Source,
    /// What is added first, what that is multiplied by, and what is added last.
    steps: [Option<Operand>; 3],
    clamp: Option<[f32; 2]>,
    scale: Operand,
    zero: Operand,
    output: DType,
}

impl Requantiser {
    pub(super) fn new(nodes: &[Node], sources: &[Source], output: DType) -> Option<Self> {
        let operand = |Value(at): Value| match nodes[at] {
            Node::Constant(value) => Some(Operand::Constant(value.get())),
            Node::Input(input) => match sources[input] {
                Source::Operand(slot, element) => Some(Operand::Slot(slot, element)),
                Source::Accumulator => None,
            },
            Node::Apply(..) => None,
        };
        let floats = |value| {
            operand(value).filter(|own| matches!(own, Operand::Constant(_) | Operand::Slot(_, DType::F32)))
        };
        let &Node::Apply(Function::Quantise(to), [mut x, scale, zero]) = nodes.last()? else { return None };
        let zero = operand(zero).filter(|zero| match *zero {
            Operand::Constant(zero) => zero % 1.0 == 0.0 && zero.abs() < 256.0,
            Operand::Slot(_, element) => element == output,
        });
        let (mut steps, mut clamp) = ([None; 3], None);
        if let Node::Apply(Function::Clamp(low, high), [inner, ..]) = nodes[x.0] {
            (x, clamp) = (inner, Some([low.get(), high.get()]));
        }
        for (step, function) in steps.iter_mut().zip([Binary::Add, Binary::Mul, Binary::Add]).rev() {
            if let Node::Apply(Function::Binary(own), [inner, other, _]) = nodes[x.0]
                && own == function
            {
                (x, *step) = (inner, Some(floats(other)?));
            }
        }
        let Node::Input(input) = nodes[x.0] else { return None };
        let fits = to == output
            && output.is_byte()
            && matches!(sources[input], Source::Accumulator | Source::Operand(_, DType::F32));
        Some(Self { x: sources[input], steps, clamp, scale: floats(scale)?, zero: zero?, output })
            .filter(|_| fits)
    }

    /// Computes a matrix of results, unless its rows are not contiguous or its operands vary from row to row.
    ///
    /// # Safety
    /// As for [`Code::run`](super::compile::Code::run).
    pub(super) unsafe fn try_run<V: Simd>(
        &self,
        site: Site<'_>,
        accumulator: Matrix,
        [rows, columns]: [usize; 2],
    ) -> bool {
        let from = if let Source::Operand(slot, _) = self.x { site.matrix(slot) } else { accumulator };
        let (to, varies) = (site.matrix::<u8>(OUTPUT), |stride: isize, len: usize| stride != 0 && len > 1);
        let number = |operand: Operand| match operand {
            Operand::Constant(value) => Some(value),
            Operand::Slot(slot, element) => {
                let at = site.matrix::<u8>(slot);
                (!varies(at.row, rows) && !varies(at.column, columns)).then(|| match element {
                    DType::U8 => at.start.read().into(),
                    DType::I8 => (at.start.read() as i8).into(),
                    _ => at.start.cast::<f32>().read_unaligned(),
                })
            }
        };
        let row_of = |step: &Option<Operand>, neutral: &f32| match step {
            Some(Operand::Slot(slot, _)) => site.matrix(*slot),
            Some(Operand::Constant(value)) => Matrix::new((&raw const *value).cast_mut(), [0, 0]),
            None => Matrix::new((&raw const *neutral).cast_mut(), [0, 0]),
        };
        let [first, factor, last] =
            [row_of(&self.steps[0], &0.0), row_of(&self.steps[1], &1.0), row_of(&self.steps[2], &0.0)];
        let is_plain = |step: &Matrix| !varies(step.row, rows) && matches!(step.column, 0 | 1);
        let fits = rows * columns > 0
            && (from.column, to.column) == (1, 1)
            && [first, factor, last].iter().all(is_plain);
        let Some((scale, zero)) = fits.then(|| number(self.scale).zip(number(self.zero))).flatten() else {
            return false;
        };
        let (adds_first, clamp) = (self.steps[0].is_some(), self.clamp);
        vectorised!(V, {
            let quantiser = Quantiser::<V>::new(scale, zero as i32, self.output);
            for_vectors!(V, columns, |at, count| {
                let (first, factor, last) = (
                    first.vector::<V>(at, count),
                    factor.vector::<V>(at, count),
                    last.vector::<V>(at, count),
                );
                for row in 0..rows {
                    let mut x = V::load_up_to(from.in_row(row, at), count);
                    if adds_first {
                        x = x.add(first);
                    }
                    x = x.mul(factor).add(last);
                    if let Some([low, high]) = clamp {
                        x = x.clamp(V::splat(low), V::splat(high));
                    }
                    quantiser.apply(x).store_bytes_up_to(to.in_row(row, at), count);
                }
            });
        });
        true
    }
}
