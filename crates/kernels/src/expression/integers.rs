//! Runs compiled expressions on 64-bit integers, for index arithmetic that `f32` could not hold.

use tensor::DType;

use super::compile::{Action, Code};
use super::nodes::{Binary, Expression, Function, Source, Unary};
use crate::element::with_integer;
use crate::matrix::{Matrix, Site, convert_matrix};
use crate::nest::{OUTPUT, chunks};

/// Integers in a register.
const BLOCK: usize = 128;

impl Code {
    /// Whether it needs nothing but what [`run_on_integers`](Self::run_on_integers) has.
    pub(crate) fn suits_integers(&self) -> bool {
        let is_whole = |element: DType| !element.is_float() && element != DType::U64 && element.bits() >= 8;
        is_whole(self.output)
            && self.instructions.iter().all(|instruction| match instruction.action {
                Action::Load(Source::Operand(_, element)) | Action::Apply(Function::Cast(element), _) => {
                    is_whole(element)
                }
                Action::Constant(value) => value % 1.0 == 0.0,
                Action::Apply(Function::Unary(unary), _) => {
                    matches!(unary, Unary::Neg | Unary::Abs | Unary::Not)
                }
                Action::Apply(Function::Binary(binary), _) => binary != Binary::Pow,
                Action::Apply(Function::Quantise(_), _) => false,
                Action::Apply(..) => true,
                Action::Load(Source::Accumulator) => false,
            })
    }

    /// # Safety
    /// The site's operands are valid for `size`.
    pub(crate) unsafe fn run_on_integers(&self, site: Site<'_>, [rows, columns]: [usize; 2]) {
        let mut registers = [[0i64; BLOCK]; Expression::MAX_LIVE];
        for (row, rows) in chunks(0..rows, BLOCK / columns.clamp(1, BLOCK)) {
            for (column, columns) in chunks(0..columns, BLOCK) {
                let (site, size) = (site.from(row, column), [rows, columns]);
                let mut result = [0; BLOCK];
                for instruction in &self.instructions {
                    let own = Matrix::dense(result.as_mut_ptr(), columns);
                    match instruction.action {
                        Action::Constant(value) => result.fill(value as i64),
                        Action::Load(Source::Accumulator) => {}
                        Action::Load(Source::Operand(slot, element)) => with_integer!(
                            element,
                            T => convert_matrix(site.matrix::<T>(slot), own, size, |x| x as _),
                            convert_matrix(site.matrix::<u8>(slot), own, size, |byte| i64::from(byte != 0))
                        ),
                        Action::Apply(function, of) => {
                            apply(
                                function,
                                of.map(|register| &registers[register]),
                                &mut result[..rows * columns],
                            );
                        }
                    }
                    registers[instruction.register] = result;
                }
                let result = Matrix::dense(result.as_mut_ptr(), columns);
                with_integer!(
                    self.output,
                    T => convert_matrix(result, site.matrix::<T>(OUTPUT), size, |x| x as _),
                    convert_matrix(result, site.matrix(OUTPUT), size, |x| u8::from(x != 0))
                );
            }
        }
    }
}

fn apply(function: Function, operands: [&[i64; BLOCK]; 3], to: &mut [i64]) {
    macro_rules! each {
        (|$($x:ident),+| $value:expr) => {{
            let [$($x,)+ ..] = operands;
            for (index, result) in to.iter_mut().enumerate().take(BLOCK) {
                $(let $x = $x[index];)+
                *result = $value as _;
            }
        }};
    }
    match function {
        Function::Unary(Unary::Neg) => each!(|x| x.wrapping_neg()),
        Function::Unary(Unary::Abs) => each!(|x| x.wrapping_abs()),
        Function::Unary(_) => each!(|x| x == 0),
        Function::Binary(Binary::Add) => each!(|a, b| a.wrapping_add(b)),
        Function::Binary(Binary::Sub) => each!(|a, b| a.wrapping_sub(b)),
        Function::Binary(Binary::Mul) => each!(|a, b| a.wrapping_mul(b)),
        Function::Binary(Binary::Div | Binary::Pow) => {
            each!(|a, b| if b == 0 { 0 } else { a.wrapping_div(b) })
        }
        Function::Binary(Binary::Min) => each!(|a, b| a.min(b)),
        Function::Binary(Binary::Max) => each!(|a, b| a.max(b)),
        Function::Binary(Binary::Equal) => each!(|a, b| a == b),
        Function::Binary(Binary::Less) => each!(|a, b| a < b),
        Function::Binary(Binary::LessOrEqual) => each!(|a, b| a <= b),
        Function::Binary(Binary::And) => each!(|a, b| a != 0 && b != 0),
        Function::Binary(Binary::Or) => each!(|a, b| a != 0 || b != 0),
        Function::Clamp(low, high) => each!(|x| x.max(low.get() as i64).min(high.get() as i64)),
        Function::Select => each!(|condition, yes, no| if condition != 0 { yes } else { no }),
        Function::Cast(element) | Function::Quantise(element) => {
            with_integer!(element, T => each!(|x| x as T), each!(|x| x != 0))
        }
    }
}
