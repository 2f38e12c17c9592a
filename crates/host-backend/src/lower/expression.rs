//! Elementwise parts as a kernel's expression.

use ir_core::DType;
use kernels::{Binary, Expression, Unary};
use ops::{Function, OpKind};

use super::lowered::Operand;
use super::operands::Operands;
use super::parts::{Part, Value};

/// Every whole number up to this is an `f32`, and no larger one rounds to any of them.
const MAX_WHOLE: f32 = ((1 << f32::MANTISSA_DIGITS) - 1) as f32;

/// What an expression computes in.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Domain {
    /// `f32`. Parts of other types are taken where that gives just what their own type would.
    Floats,
    Integers,
}

/// The expression of `parts`, and the inputs that it takes from `operands`. If `accumulator` is given, that
/// value is the expression's input 0 and the others follow it.
pub(super) fn translate(
    operands: &Operands<'_, '_>,
    parts: &[Part<'_>],
    accumulator: Option<Value>,
    domain: Domain,
) -> Option<(Expression, Vec<Operand>)> {
    let first_input = usize::from(accumulator.is_some());
    let mut translator = Translator {
        operands,
        expression: Expression::new(),
        inputs: Vec::new(),
        known: Vec::new(),
        first_input,
    };
    translator.known.extend(accumulator.map(|accumulator| (accumulator, translator.expression.input(0))));
    for part in parts {
        let &OpKind::Function(function) = part.kind else { return None };
        let needs_cast = match domain {
            Domain::Floats => translator.needs_cast_from_floats(part, function)?,
            Domain::Integers => translator.needs_cast_from_integers(part, function)?,
        };
        let mut value = translator.part(part, function)?;
        if needs_cast {
            value = translator.expression.cast(value, part.ty.dtype);
        }
        translator.known.push((Value::Part(part.index), value));
    }
    Some((translator.expression, translator.inputs))
}

struct Translator<'t, 'a, 'g> {
    operands: &'t Operands<'a, 'g>,
    expression: Expression,
    inputs: Vec<Operand>,
    known: Vec<(Value, kernels::Value)>,
    first_input: usize,
}

/// Whether the result is one of the operands.
fn only_chooses(function: Function) -> bool {
    matches!(function, Function::Select | Function::Min | Function::Max | Function::Clip | Function::Relu)
}

impl Translator<'_, '_, '_> {
    fn dtype(&self, value: Value) -> DType {
        self.operands.parts.ty(value).dtype
    }

    /// Whether `f32` holds a value exactly. It holds that of every part that was taken.
    fn is_exact(&self, value: Value) -> bool {
        let dtype = self.dtype(value);
        matches!(value, Value::Part(_))
            || dtype == DType::F32
            || dtype.size() <= 2
            || self.operands.parts.number(value).is_some()
    }

    /// Whether a part that is computed in `f32` must then be cast to its type. `None` if it would come out wrong.
    fn needs_cast_from_floats(&self, part: &Part<'_>, function: Function) -> Option<bool> {
        use DType::{Bool, F32, F64, I32, I64};
        let (from, to) = (self.dtype(part.reads[0]), part.ty.dtype);
        let is_exact = part.reads.iter().all(|&read| self.is_exact(read));
        let is_modest =
            |&read: &Value| self.operands.parts.number(read).is_some_and(|n| n.abs() <= MAX_WHOLE);
        match (function, to) {
            (Function::Cast(_), F32) => Some(false),
            (Function::Quantise(_), _) => Some(false),
            (Function::Cast(_), _) if from == Bool => Some(false),
            (Function::Cast(_), Bool) => (is_exact || from.is_integer()).then_some(true),
            (Function::Cast(_), F64) => is_exact.then_some(false),
            (Function::Cast(_), _) if to.is_float() => (is_exact || from.is_integer()).then_some(true),
            (Function::Cast(_), _) => {
                (is_exact && (to.size() <= 2 || matches!(to, I32 | I64))).then_some(true)
            }
            (_, Bool) => {
                (is_exact || (from.is_integer() && part.reads.iter().any(is_modest))).then_some(false)
            }
            _ if !is_exact => None,
            _ if to == F32 || only_chooses(function) => Some(false),
            (Function::Add | Function::Sub | Function::Neg | Function::Abs, _) if to.size() <= 2 => {
                Some(true)
            }
            _ => (to.is_float() && to != F64).then_some(true),
        }
    }

    fn needs_cast_from_integers(&self, part: &Part<'_>, function: Function) -> Option<bool> {
        let is_whole = |dtype: DType| !dtype.is_float() && dtype != DType::U64 && dtype.bits() >= 8;
        let are_whole = is_whole(part.ty.dtype) && part.reads.iter().all(|&read| is_whole(self.dtype(read)));
        // A kernel cannot refuse a divisor of zero.
        let may_fail = matches!(function, Function::Div | Function::Rem | Function::Mod)
            && self.operands.parts.number(part.reads[1]).is_none_or(|divisor| divisor == 0.0);
        let is_cast = matches!(function, Function::Cast(_));
        let is_in_range = part.ty.dtype == DType::I64
            || only_chooses(function)
            || (part.ty.dtype == DType::Bool && !is_cast);
        (are_whole && !may_fail).then_some(!is_in_range)
    }

    fn value(&mut self, value: Value) -> Option<kernels::Value> {
        if let Some(&(_, known)) = self.known.iter().find(|(own, _)| *own == value) {
            return Some(known);
        }
        let made = match self.operands.parts.number(value) {
            Some(number) => self.expression.constant(number),
            None => {
                self.inputs.push(self.operands.input(value)?);
                self.expression.input(self.first_input + self.inputs.len() - 1)
            }
        };
        self.known.push((value, made));
        Some(made)
    }

    /// `x`, if the part is `x * sigmoid(x)`.
    fn self_gated(&self, part: &Part<'_>) -> Option<Value> {
        part.reads.iter().copied().find(|&x| match part.applies(Function::Mul, x) {
            Some(Value::Part(gate)) => {
                let gate = &self.operands.parts.all()[gate];
                *gate.kind == OpKind::Function(Function::Sigmoid) && gate.reads[0] == x
            }
            _ => false,
        })
    }

    fn part(&mut self, part: &Part<'_>, function: Function) -> Option<kernels::Value> {
        let x = self.value(part.reads[0])?;
        if let Some((low, high)) = self.operands.parts.clamp(part) {
            return Some(self.expression.clamp(x, low, high));
        }
        if let Some(x) = self.self_gated(part) {
            return self.value(x).map(|x| self.expression.unary(Unary::Silu, x));
        }
        let rest = part.reads[1..].iter().map(|&read| self.value(read)).collect::<Option<Vec<_>>>()?;
        let exponent = part.reads.get(1).and_then(|&read| self.operands.parts.number(read));
        let expression = &mut self.expression;
        Some(match (function, &rest[..]) {
            (Function::Cast(_), _) => x,
            (Function::Select, &[yes, no]) => expression.select(x, yes, no),
            (Function::Quantise(dtype), &[scale, zero]) => expression.quantise(x, scale, zero, dtype),
            (Function::Dequantise, &[scale, zero]) => {
                let steps = expression.binary(Binary::Sub, x, zero);
                expression.binary(Binary::Mul, steps, scale)
            }
            (Function::Clip, &[low, high]) => {
                let raised = expression.binary(Binary::Max, x, low);
                expression.binary(Binary::Min, raised, high)
            }
            (Function::Xor, &[y]) => {
                let same = expression.binary(Binary::Equal, x, y);
                expression.unary(Unary::Not, same)
            }
            (Function::Rem | Function::Mod, &[y]) if part.ty.dtype.is_integer() => {
                remainder(expression, x, y, function == Function::Mod)
            }
            (Function::Pow, _) if exponent == Some(0.5) && part.ty.dtype.is_float() => {
                half_power(expression, x)
            }
            (Function::Pow, _) if exponent == Some(-0.5) && part.ty.dtype.is_float() => {
                let root = half_power(expression, x);
                expression.unary(Unary::Reciprocal, root)
            }
            (_, &[y]) => expression.binary(binary(function)?, x, y),
            _ => match unary(function) {
                Some(unary) => expression.unary(unary, x),
                None => composed(expression, function, x).filter(|_| part.ty.dtype.is_float())?,
            },
        })
    }
}

/// The remainder of integers, with the sign of the divisor or else with that of `x`.
fn remainder(
    expression: &mut Expression,
    x: kernels::Value,
    by: kernels::Value,
    like_divisor: bool,
) -> kernels::Value {
    let quotient = expression.binary(Binary::Div, x, by);
    let taken = expression.binary(Binary::Mul, quotient, by);
    let rest = expression.binary(Binary::Sub, x, taken);
    if !like_divisor {
        return rest;
    }
    // The divisor is added only if the signs differ, when the sum cannot overflow.
    let zero = expression.constant(0.0);
    let [low, high] = [Binary::Min, Binary::Max].map(|extreme| expression.binary(extreme, rest, by));
    let (below, above) =
        (expression.binary(Binary::Less, low, zero), expression.binary(Binary::Less, zero, high));
    let (differ, raised) =
        (expression.binary(Binary::And, below, above), expression.binary(Binary::Add, rest, by));
    expression.select(differ, raised, rest)
}

/// `x` to the power 0.5, which unlike the square root is positive at minus zero and minus infinity.
fn half_power(expression: &mut Expression, x: kernels::Value) -> kernels::Value {
    let (lowest, root) = (expression.constant(f32::NEG_INFINITY), expression.unary(Unary::Sqrt, x));
    let is_lowest = expression.binary(Binary::Equal, x, lowest);
    let signed = expression.select(is_lowest, x, root);
    expression.unary(Unary::Abs, signed)
}

/// The functions of one float that are made of a kernel's own.
fn composed(expression: &mut Expression, function: Function, x: kernels::Value) -> Option<kernels::Value> {
    let [zero, half, one] = [0.0, 0.5, 1.0].map(|number| expression.constant(number));
    Some(match function {
        Function::Sign => {
            let (above, below) =
                (expression.binary(Binary::Less, zero, x), expression.binary(Binary::Less, x, zero));
            let (sign, is_nan) =
                (expression.binary(Binary::Sub, above, below), expression.unary(Unary::IsNan, x));
            expression.select(is_nan, x, sign)
        }
        Function::Tan => {
            let (sin, cos) = (expression.unary(Unary::Sin, x), expression.unary(Unary::Cos, x));
            expression.binary(Binary::Div, sin, cos)
        }
        // tanh(x / 2) (e^x + 1), in which nothing cancels.
        Function::Expm1 => {
            let (halved, power) = (expression.binary(Binary::Mul, x, half), expression.unary(Unary::Exp, x));
            let (tanh, sum) =
                (expression.unary(Unary::Tanh, halved), expression.binary(Binary::Add, power, one));
            expression.binary(Binary::Mul, tanh, sum)
        }
        // The logarithm of the rounded sum, and what the rounding lost, to first order.
        Function::Log1p => {
            let sum = expression.binary(Binary::Add, x, one);
            let kept = expression.binary(Binary::Sub, sum, one);
            let lost = expression.binary(Binary::Sub, x, kept);
            let (share, log) = (expression.binary(Binary::Div, lost, sum), expression.unary(Unary::Log, sum));
            let (is_extreme, mended) =
                (expression.unary(Unary::IsNan, share), expression.binary(Binary::Add, log, share));
            expression.select(is_extreme, log, mended)
        }
        _ => return None,
    })
}

fn unary(function: Function) -> Option<Unary> {
    same_names!(function, Function => Unary:
        Neg Abs Sqrt Reciprocal Exp Log Sin Cos Tanh Sigmoid Erf Gelu GeluTanh Round Floor Ceil IsNan Not)
}

fn binary(function: Function) -> Option<Binary> {
    same_names!(function, Function => Binary: Add Sub Mul Div Pow Min Max Equal Less LessOrEqual And Or)
}
