//! Runs compiled expressions a block at a time, so that dispatch is paid once for hundreds of elements.

use tensor::DType;

use super::compile::{Action, Code};
use super::nodes::{Binary, Expression, Function, Source, Unary};
use crate::address::Address;
use crate::element::Convert;
use crate::matrix::{Matrix, Site, copy_matrix, copy_padded};
use crate::nest::{OUTPUT, chunks};
use crate::simd::group::{GROUP, group};
use crate::simd::math::{MAX_ANGLE, Math};
use crate::simd::{Simd, StackBuffer, vectorised};

/// Floats in a register of the interpreter.
const BLOCK: usize = 384;

/// Where a register's vectors are: in its own memory, or in an operand that needed no gathering.
#[derive(Clone, Copy)]
struct Stream {
    start: *mut f32,
    /// Zero for a constant, and all ones otherwise.
    index_mask: usize,
}

impl Stream {
    #[inline(always)]
    fn new(start: *mut f32) -> Self {
        Self { start, index_mask: usize::MAX }
    }

    #[inline(always)]
    unsafe fn load<V: Simd>(self, at: usize) -> V {
        V::load(self.start.at(at & self.index_mask))
    }
}

impl Code {
    /// Computes a matrix of results. Each block's inputs are read before its results are written.
    ///
    /// # Safety
    /// The site's operands, and the accumulator if the code reads it, are valid for `size`.
    pub(crate) unsafe fn run<V: Simd>(&self, site: Site<'_>, accumulator: Matrix, size: [usize; 2]) {
        if !self.requantiser.as_ref().is_some_and(|direct| direct.try_run::<V>(site, accumulator, size)) {
            self.run_into::<V>(site, [accumulator, site.matrix(OUTPUT)], size);
        }
    }

    /// As [`run`](Self::run), but results of `f32` go to `output`, whatever the site's is.
    pub(crate) unsafe fn run_into<V: Simd>(
        &self,
        site: Site<'_>,
        [accumulator, output]: [Matrix; 2],
        size: [usize; 2],
    ) {
        let [rows, columns] = size;
        vectorised!(V, {
            let mut registers = StackBuffer::<{ BLOCK * Expression::MAX_LIVE }>::new();
            let width = columns.next_multiple_of(V::LANES).clamp(1, BLOCK);
            // Whole blocks of eight rows let a transposed operand be gathered by shuffles.
            let height = if BLOCK / width > 8 { BLOCK / width / 8 * 8 } else { BLOCK / width };
            let is_one_across = columns <= width;
            for (row, rows) in chunks(0..rows, height) {
                for (column, columns) in chunks(0..columns, width) {
                    let ends = [accumulator.from(row, column), output.from(row, column)];
                    self.run_block::<V>(
                        site.from(row, column),
                        ends,
                        [rows, columns],
                        registers.start(),
                        is_one_across && row > 0,
                    );
                }
            }
        });
    }

    #[inline(always)]
    unsafe fn run_block<V: Simd>(
        &self,
        site: Site<'_>,
        [accumulator, output]: [Matrix; 2],
        size: [usize; 2],
        memory: *mut f32,
        is_below_last: bool,
    ) {
        let [rows, columns] = size;
        let width = columns.next_multiple_of(V::LANES);
        let is_dense =
            |m: Matrix| width == columns && m.column == 1 && (rows == 1 || m.row == width as isize);
        let mut streams = [Stream::new(memory); Expression::MAX_LIVE];
        let mut result = streams[0];
        for (index, instruction) in self.instructions.iter().enumerate() {
            let own = Matrix::dense(memory.at(instruction.register * BLOCK), width);
            result = Stream::new(own.start);
            match instruction.action {
                Action::Constant(value) => {
                    V::splat(value).store(own.start);
                    result.index_mask = 0;
                }
                Action::Load(Source::Operand(slot, element)) if element != DType::F32 => {
                    element.load::<V>(site, slot, own, size);
                }
                Action::Load(source) => {
                    let from =
                        if let Source::Operand(slot, _) = source { site.matrix(slot) } else { accumulator };
                    if is_dense(from) {
                        result.start = from.start;
                    } else if from.column == 0 && (rows == 1 || from.row == 0) {
                        V::broadcast(from.start).store(own.start);
                        result.index_mask = 0;
                    } else if !(is_below_last && from.row == 0 && instruction.is_sole_writer) {
                        // Otherwise the register still holds these very rows.
                        copy_padded::<V>(from, own, size);
                    }
                }
                Action::Apply(function, [a, b, c]) => {
                    let direct =
                        index + 1 == self.instructions.len() && self.output == DType::F32 && is_dense(output);
                    let to = if direct { output.start } else { own.start };
                    apply::<V>(function, [streams[a], streams[b], streams[c]], to, rows * width);
                    if direct {
                        return;
                    }
                }
            }
            streams[instruction.register] = result;
        }
        let strides = if result.index_mask == 0 { [0, 0] } else { [width as isize, 1] };
        let result = Matrix::new(result.start, strides);
        if self.output == DType::F32 {
            copy_matrix::<V>(result, output, size);
        } else {
            self.output.store::<V>(result, site, size);
        }
    }
}

/// The rarer functions. They are kept apart so that the usual ones compile to tight code.
unsafe fn apply_rare<V: Simd>(function: Function, [a, b, _]: [Stream; 3], to: *mut f32, len: usize) {
    vectorised!(V, {
        for at in (0..len).step_by(V::LANES) {
            let x: V = a.load(at);
            let value = match function {
                Function::Cast(element) => element.nearest(x),
                // Through a logarithm, 2^15 would not be a whole number.
                Function::Binary(_) => {
                    let (mut powers, exponents) = (x.lanes(), b.load::<V>(at).lanes());
                    (0..V::LANES).for_each(|lane| {
                        powers[lane] = num_traits::Float::powf(powers[lane], exponents[lane])
                    });
                    V::load(powers.as_mut_ptr())
                }
                _ => {
                    let is_sine = function == Function::Unary(Unary::Sin);
                    if V::select(x.abs().le(V::splat(MAX_ANGLE)), V::zero(), V::splat(1.0)).sum() > 0.0 {
                        V::load(
                            x.lanes()
                                .map(if is_sine { num_traits::Float::sin } else { num_traits::Float::cos })
                                .as_mut_ptr(),
                        )
                    } else if is_sine {
                        x.sin()
                    } else {
                        x.cos()
                    }
                }
            };
            value.store(to.at(at));
        }
    });
}

#[inline(always)]
unsafe fn apply<V: Simd>(function: Function, operands: [Stream; 3], to: *mut f32, len: usize) {
    let (zero, one) = (V::zero(), V::splat(1.0));
    macro_rules! each {
        (|$($x:ident),+| $value:expr) => {{
            let [$($x,)+ ..] = operands;
            for vector in 0..len / V::LANES {
                $(let $x: V = $x.load(vector * V::LANES);)+
                $value.store(to.at(vector * V::LANES));
            }
        }};
    }
    macro_rules! each_group {
        ($function:ident) => {{
            let (from, grouped) = (operands[0], len - len % (GROUP * V::LANES));
            for at in (0..grouped).step_by(GROUP * V::LANES) {
                group!(|i| from.load::<V>(at + i * V::LANES)).$function().store(to.at(at), V::LANES);
            }
            for at in (grouped..len).step_by(V::LANES) {
                from.load::<V>(at).$function().store(to.at(at));
            }
        }};
    }
    match function {
        Function::Unary(Unary::Neg) => each!(|x| x.neg()),
        Function::Unary(Unary::Abs) => each!(|x| x.abs()),
        Function::Unary(Unary::Sqrt) => each!(|x| x.sqrt()),
        Function::Unary(Unary::Reciprocal) => each!(|x| one.div(x)),
        Function::Unary(Unary::Exp) => each_group!(exp),
        Function::Unary(Unary::Log) => each_group!(log),
        Function::Unary(Unary::Tanh) => each_group!(tanh),
        Function::Unary(Unary::Sigmoid) => each_group!(sigmoid),
        Function::Unary(Unary::Erf) => each_group!(erf),
        Function::Unary(Unary::Gelu) => each_group!(gelu),
        Function::Unary(Unary::GeluTanh) => each_group!(gelu_tanh),
        Function::Cast(DType::U8) => each!(|x| DType::U8.nearest(x)),
        Function::Cast(DType::I8) => each!(|x| DType::I8.nearest(x)),
        Function::Unary(Unary::Silu) => each_group!(silu),
        Function::Unary(Unary::Sin | Unary::Cos) | Function::Binary(Binary::Pow) | Function::Cast(_) => {
            apply_rare::<V>(function, operands, to, len);
        }
        Function::Unary(Unary::Round) => each!(|x| x.round()),
        Function::Unary(Unary::Floor) => each!(|x| x.floor()),
        Function::Unary(Unary::Ceil) => each!(|x| x.neg().floor().neg()),
        Function::Unary(Unary::IsNan) => each!(|x| V::select(x.eq(x), zero, one)),
        Function::Unary(Unary::Not) => each!(|x| V::select(x.eq(zero), one, zero)),
        Function::Binary(Binary::Add) => each!(|a, b| a.add(b)),
        Function::Binary(Binary::Sub) => each!(|a, b| a.sub(b)),
        Function::Binary(Binary::Mul) => each!(|a, b| a.mul(b)),
        Function::Binary(Binary::Div) => each!(|a, b| a.div(b)),
        Function::Binary(Binary::Min) => each!(|a, b| a.minimum(b)),
        Function::Binary(Binary::Max) => each!(|a, b| a.maximum(b)),
        Function::Binary(Binary::Equal) => each!(|a, b| V::select(a.eq(b), one, zero)),
        Function::Binary(Binary::Less) => each!(|a, b| V::select(a.lt(b), one, zero)),
        Function::Binary(Binary::LessOrEqual) => each!(|a, b| V::select(a.le(b), one, zero)),
        Function::Binary(Binary::And) => {
            each!(|a, b| V::select(a.eq(zero), zero, V::select(b.eq(zero), zero, one)))
        }
        Function::Binary(Binary::Or) => {
            each!(|a, b| V::select(a.eq(zero), V::select(b.eq(zero), zero, one), one))
        }
        Function::Clamp(low, high) => each!(|x| x.clamp(V::splat(low.get()), V::splat(high.get()))),
        Function::Quantise(element) => {
            let (low, high) = element.bounds().map_or((zero, zero), |(low, high)| {
                (V::splat(low as i32 as f32), V::splat(high as i32 as f32))
            });
            each!(|x, scale, offset| x.div(scale).round().add(offset).at_least(low).min(high).add(zero))
        }
        Function::Select => each!(|condition, yes, no| V::select(condition.eq(zero), no, yes)),
    }
}
