//! What expressions mean, and random epilogues.

use tensor::DType;

use super::{Array, Case};
use crate::{Binary, Expression, Unary};

pub(super) const UNARY: [Unary; 19] = {
    use Unary::*;
    [
        Neg, Abs, Sqrt, Reciprocal, Exp, Log, Tanh, Sigmoid, Erf, Gelu, GeluTanh, Silu, Sin, Cos, Round,
        Floor, Ceil, IsNan, Not,
    ]
};

pub(super) const BINARY: [Binary; 11] = {
    use Binary::*;
    [Add, Sub, Mul, Div, Min, Max, Equal, Less, LessOrEqual, And, Or]
};

pub(super) fn unary(function: Unary, x: f64) -> f64 {
    match function {
        Unary::Neg => -x,
        Unary::Abs => x.abs(),
        Unary::Sqrt => x.sqrt(),
        Unary::Reciprocal => x.recip(),
        Unary::Exp => x.exp(),
        Unary::Log => x.ln(),
        Unary::Tanh => x.tanh(),
        Unary::Sigmoid => 1.0 / (1.0 + (-x).exp()),
        Unary::Erf => libm::erf(x),
        Unary::Gelu => x * libm::erfc(-x / 2f64.sqrt()) / 2.0,
        Unary::GeluTanh => {
            x * (1.0 + ((2.0 / std::f64::consts::PI).sqrt() * (x + 0.044715 * x.powi(3))).tanh()) / 2.0
        }
        Unary::Silu => x / (1.0 + (-x).exp()),
        Unary::Sin => x.sin(),
        Unary::Cos => x.cos(),
        Unary::Round => x.round_ties_even(),
        Unary::Floor => x.floor(),
        Unary::Ceil => x.ceil(),
        Unary::IsNan => f64::from(x.is_nan()),
        Unary::Not => f64::from(x == 0.0),
    }
}

pub(super) fn binary(function: Binary, a: f64, b: f64) -> f64 {
    match function {
        Binary::Add => a + b,
        Binary::Sub => a - b,
        Binary::Mul => a * b,
        Binary::Div => a / b,
        Binary::Pow => a.powf(b),
        Binary::Min | Binary::Max if a.is_nan() || b.is_nan() => f64::NAN,
        Binary::Min => a.min(b),
        Binary::Max => a.max(b),
        Binary::Equal => f64::from(a == b),
        Binary::Less => f64::from(a < b),
        Binary::LessOrEqual => f64::from(a <= b),
        Binary::And => f64::from(a != 0.0 && b != 0.0),
        Binary::Or => f64::from(a != 0.0 || b != 0.0),
    }
}

#[derive(Clone, Copy)]
enum Step {
    Scale,
    AddOperand,
    MulOperand,
    AddOutput,
    Clamp,
    Gelu,
    Swish,
    Leaky,
    HardSwish,
    Mask,
}

/// A random chain of steps on a value, with the operands that it reads.
pub(super) struct Chain {
    steps: Vec<Step>,
    /// By step. `AddOutput` has none: it reads what the output held before the run.
    operands: Vec<Option<Array>>,
    pub(super) output: Array,
}

impl Chain {
    /// Operands mostly have axis `unit` contiguous, and so does the output.
    pub(super) fn new(case: &mut Case<'_>, dims: &[usize], unit: Option<usize>, in_place: bool) -> Self {
        use Step::*;
        let activation = case.pick(&[Clamp, Leaky, HardSwish]);
        let usual =
            [Scale, MulOperand, AddOperand, if in_place { AddOutput } else { AddOperand }, activation];
        let mut steps: Vec<_> = usual.into_iter().filter(|_| case.rng.bool()).collect();
        for _ in 0..case.pick(&[0, 0, 0, 1, 2]) {
            let step = case.pick(&[usual[3], Scale, MulOperand, Clamp, Gelu, Swish, Mask]);
            steps.insert(case.rng.usize(..=steps.len()), step);
        }
        let mut operand = |step: &Step| {
            let own = case.narrowed(dims);
            let unit =
                unit.and_then(|unit| (unit + own.len()).checked_sub(dims.len())).filter(|_| !case.one_in(4));
            let view = case.view(&own, unit).with_element(if matches!(step, Mask) {
                DType::Bool
            } else {
                DType::F32
            });
            matches!(step, AddOperand | MulOperand | Mask).then(|| case.random(view))
        };
        let operands = steps.iter().map(&mut operand).collect();
        let unit = unit.filter(|_| !case.one_in(5));
        Self { steps, operands, output: case.array(dims, unit) }
    }

    pub(super) fn inputs(&self) -> impl Iterator<Item = &Array> {
        let steps = self.steps.iter().zip(&self.operands);
        steps.filter_map(
            |(step, operand)| {
                if matches!(step, Step::AddOutput) { Some(&self.output) } else { operand.as_ref() }
            },
        )
    }

    pub(super) fn expression(&self) -> Expression {
        let (mut expression, mut inputs) = (Expression::new(), 1..);
        let mut x = expression.input(0);
        for step in &self.steps {
            let other = match step {
                Step::Scale | Step::Leaky | Step::HardSwish => expression.constant(0.375),
                Step::Swish => expression.unary(Unary::Sigmoid, x),
                Step::Clamp | Step::Gelu => x,
                _ => expression.input(inputs.next().unwrap()),
            };
            x = match step {
                Step::Scale | Step::MulOperand | Step::Swish => expression.binary(Binary::Mul, x, other),
                Step::AddOperand | Step::AddOutput => expression.binary(Binary::Add, other, x),
                Step::Clamp => expression.clamp(x, -0.5, 2.0),
                Step::Leaky => {
                    let (zero, scaled) = (expression.constant(0.0), expression.binary(Binary::Mul, x, other));
                    let is_negative = expression.binary(Binary::Less, x, zero);
                    expression.select(is_negative, scaled, x)
                }
                Step::HardSwish => {
                    let (half, scaled) = (expression.constant(0.5), expression.binary(Binary::Mul, x, other));
                    let line = expression.binary(Binary::Add, scaled, half);
                    let gate = expression.clamp(line, 0.0, 1.0);
                    expression.binary(Binary::Mul, gate, x)
                }
                Step::Gelu => expression.unary(Unary::Gelu, x),
                Step::Mask => {
                    let fill = expression.constant(-3.0);
                    expression.select(other, x, fill)
                }
            };
        }
        expression
    }

    pub(super) fn apply(&self, value: f64, index: &[usize]) -> f64 {
        self.steps.iter().zip(&self.operands).fold(value, |x, (step, operand)| {
            let other = operand.as_ref().unwrap_or(&self.output).get(index);
            match step {
                Step::Scale => x * 0.375,
                Step::AddOperand | Step::AddOutput => x + other,
                Step::MulOperand => x * other,
                Step::Clamp => x.clamp(-0.5, 2.0),
                Step::Leaky => x.max(x * 0.375),
                Step::HardSwish => x * (x * 0.375 + 0.5).clamp(0.0, 1.0),
                Step::Gelu => unary(Unary::Gelu, x),
                Step::Swish => x * unary(Unary::Sigmoid, x),
                Step::Mask if other == 0.0 => -3.0,
                Step::Mask => x,
            }
        })
    }
}
