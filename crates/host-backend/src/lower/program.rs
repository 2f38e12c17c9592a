//! Elementwise parts as a kernel's program.

use ir_core::DType;
use kernels::{Binary, Program, Unary};
use ops::{Function, OpKind};

use super::operands::{Operands, Strided};
use super::parts::{Part, Value};

/// The program of `parts`, and the inputs that it takes from `operands`. If `accumulator` is given, that
/// value is the program's input 0 and the others follow it.
pub(super) fn translate(
    operands: &mut Operands<'_, '_>,
    parts: &[Part<'_>],
    accumulator: Option<Value>,
) -> Option<(Program, Vec<Strided>)> {
    let mut translator = Translator {
        operands,
        program: Program::new(),
        inputs: Vec::new(),
        known: Vec::new(),
        first_input: 0,
    };
    if let Some(accumulator) = accumulator {
        translator.known.push((accumulator, translator.program.input(0)));
        translator.first_input = 1;
    }
    for part in parts {
        let value = translator.part(part)?;
        translator.known.push((Value::Part(part.index), value));
    }
    Some((translator.program, translator.inputs))
}

struct Translator<'t, 'a, 'g> {
    operands: &'t mut Operands<'a, 'g>,
    program: Program,
    inputs: Vec<Strided>,
    known: Vec<(Value, kernels::Value)>,
    first_input: usize,
}

fn is_held(dtype: DType) -> bool {
    matches!(dtype, DType::F32 | DType::Bool)
}

impl Translator<'_, '_, '_> {
    fn value(&mut self, value: Value) -> Option<kernels::Value> {
        if let Some(&(_, known)) = self.known.iter().find(|(own, _)| *own == value) {
            return Some(known);
        }
        let made = match self.operands.parts.number(value) {
            Some(number) => self.program.constant(number),
            None => {
                self.inputs.push(self.operands.take(value).filter(|input| is_held(input.dtype))?);
                self.program.input(self.first_input + self.inputs.len() - 1)
            }
        };
        self.known.push((value, made));
        Some(made)
    }

    fn part(&mut self, part: &Part<'_>) -> Option<kernels::Value> {
        let &OpKind::Function(function) = part.kind else { return None };
        let x = self.value(part.reads[0]).filter(|_| is_held(part.ty.dtype))?;
        if let Some((low, high)) = self.operands.parts.clamp(part) {
            return Some(self.program.clamp(x, low, high));
        }
        let rest = part.reads[1..].iter().map(|&read| self.value(read)).collect::<Option<Vec<_>>>()?;
        let program = &mut self.program;
        Some(match (function, &rest[..]) {
            (Function::Select, &[yes, no]) => program.select(x, yes, no),
            (Function::Clip, &[low, high]) => {
                let raised = program.binary(Binary::Max, x, low);
                program.binary(Binary::Min, raised, high)
            }
            (Function::Xor, &[y]) => {
                let (not_x, not_y) = (program.unary(Unary::Not, x), program.unary(Unary::Not, y));
                let same = program.binary(Binary::Equal, not_x, not_y);
                program.unary(Unary::Not, same)
            }
            (Function::Cast(_), []) if part.ty.dtype == DType::Bool || self.is_bool(part.reads[0]) => {
                let not = self.program.unary(Unary::Not, x);
                self.program.unary(Unary::Not, not)
            }
            (_, &[y]) => self.program.binary(binary(function)?, x, y),
            _ => self.program.unary(unary(function)?, x),
        })
    }

    fn is_bool(&self, value: Value) -> bool {
        let ty = match value {
            Value::Part(part) => Some(self.operands.parts.all()[part].ty),
            Value::Input(_) => self.operands.ty(value),
        };
        ty.is_some_and(|ty| ty.dtype == DType::Bool)
    }
}

macro_rules! same_names {
    ($function:expr => $kind:ident: $($name:ident)*) => {
        match $function {
            $(Function::$name => Some($kind::$name),)*
            _ => None,
        }
    };
}

fn unary(function: Function) -> Option<Unary> {
    same_names!(function => Unary: Neg Abs Sqrt Reciprocal Exp Log Tanh Sigmoid Erf Gelu GeluTanh Floor Ceil IsNan Not)
}

fn binary(function: Function) -> Option<Binary> {
    same_names!(function => Binary: Add Sub Mul Div Min Max Equal Less LessOrEqual And Or)
}
