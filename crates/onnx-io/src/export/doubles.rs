//! The functions that ONNX Runtime lacks in `f64`, in terms of those that it has.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_PI, FRAC_2_SQRT_PI, LN_2};

use ir_core::DType::{F32, F64};
use ir_core::Data;
use ops::Function;

use super::writer::{Name, Value, Writer};

/// Beyond this, adding one to a square changes nothing.
const LARGE: f64 = 1e9;
/// Beyond this, the error function is one.
const ERF_LIMIT: f64 = 6.0;
/// The spacing and the number of the terms of its series, which is then exact to rounding up to that limit.
const ERF_STEP: f64 = 0.25;
const ERF_TERMS: usize = 26;

impl Writer {
    /// `None` for a function that needs no such help.
    pub(super) fn double_function(
        &mut self,
        function: Function,
        Value { name: x, ty }: &Value,
    ) -> Option<Name> {
        Some(match function {
            Function::Tan => {
                let [sine, cosine] = ["Sin", "Cos"].map(|op| self.node(op, &[x]));
                self.node("Div", &[&sine, &cosine])
            }
            Function::Atan => {
                let [low, high, one] = [-1e300, 1e300, 1.0].map(|number| self.number(F64, number));
                let finite = self.node("Clip", &[x, &low, &high]);
                self.angle(&finite, &one)
            }
            Function::Asin => {
                let [below, above] = self.roots_around_one(x);
                let cosine = self.node("Mul", &[&below, &above]);
                self.angle(x, &cosine)
            }
            Function::Acos => {
                let [below, above] = self.roots_around_one(x);
                let half = self.angle(&below, &above);
                self.node("Add", &[&half, &half])
            }
            Function::Cosh => self.cosh(x),
            Function::Sinh => {
                let (tangent, cosine) = (self.node("Tanh", &[x]), self.cosh(x));
                self.node("Mul", &[&tangent, &cosine])
            }
            Function::Asinh => {
                let (size, square) = (self.node("Abs", &[x]), self.node("Mul", &[x, x]));
                let raised = self.with_number("Add", &square, F64, 1.0);
                let root = self.node("Sqrt", &[&raised]);
                let divisor = self.with_number("Add", &root, F64, 1.0);
                let rest = self.node("Div", &[&square, &divisor]);
                let (area, sign) = (self.hyperbolic_area(&size, [&size, &rest]), self.node("Sign", &[x]));
                self.node("Mul", &[&area, &sign])
            }
            Function::Acosh => {
                let [below, above] = ["Sub", "Add"].map(|op| self.with_number(op, x, F64, 1.0));
                let roots = [&below, &above].map(|side| self.node("Sqrt", &[side]));
                let rest = self.node("Mul", &roots.each_ref());
                self.hyperbolic_area(x, [&below, &rest])
            }
            Function::Atanh => {
                let negated = self.node("Neg", &[x]);
                let logs = [x, &negated].map(|side| self.log_of_one_plus(side, F64));
                let twice = self.node("Sub", &logs.each_ref());
                self.with_number("Mul", &twice, F64, 0.5)
            }
            Function::Erf => self.erf(x, &ty.shape),
            Function::Gelu => {
                let scaled = self.with_number("Mul", x, F64, FRAC_1_SQRT_2);
                let curve = self.erf(&scaled, &ty.shape);
                self.gated(x, &curve)
            }
            Function::GeluTanh => {
                let cube = self.with_number("Pow", x, F64, 3.0);
                let term = self.with_number("Mul", &cube, F64, 0.044715);
                let sum = self.node("Add", &[x, &term]);
                let scaled = self.with_number("Mul", &sum, F64, FRAC_2_SQRT_PI * FRAC_1_SQRT_2);
                let curve = self.node("Tanh", &[&scaled]);
                self.gated(x, &curve)
            }
            _ => return None,
        })
    }

    /// `sqrt(1 - x)` and `sqrt(1 + x)`
    fn roots_around_one(&mut self, x: &Name) -> [Name; 2] {
        let one = self.number(F64, 1.0);
        ["Sub", "Add"].map(|op| {
            let side = self.node(op, &[&one, x]);
            self.node("Sqrt", &[&side])
        })
    }

    /// The angle whose tangent is `rise / run`: an estimate in `f32`, plus the tangent of what that leaves.
    fn angle(&mut self, rise: &Name, run: &Name) -> Name {
        let slope = self.node("Div", &[rise, run]);
        let slope = self.cast(&slope, F64, F32);
        let estimate = self.node("Atan", &[&slope]);
        let estimate = self.cast(&estimate, F32, F64);
        let [sine, cosine] = ["Sin", "Cos"].map(|op| self.node(op, &[&estimate]));
        let [a, b, c, d] = [[rise, &cosine], [run, &sine], [run, &cosine], [rise, &sine]]
            .map(|pair| self.node("Mul", &pair));
        let (across, along) = (self.node("Sub", &[&a, &b]), self.node("Add", &[&c, &d]));
        let rest = self.node("Div", &[&across, &along]);
        self.node("Add", &[&estimate, &rest])
    }

    /// Each exponential is the square of its root, so that halving comes before overflow.
    fn cosh(&mut self, x: &Name) -> Name {
        let halves = [0.5, -0.5].map(|factor| {
            let scaled = self.with_number("Mul", x, F64, factor);
            let root = self.node("Exp", &[&scaled]);
            let half = self.with_number("Mul", &root, F64, 0.5);
            self.node("Mul", &[&half, &root])
        });
        self.node("Add", &halves.each_ref())
    }

    /// The logarithm of one plus the `terms`, which for a large `x` is that of twice `x`.
    fn hyperbolic_area(&mut self, x: &Name, terms: [&Name; 2]) -> Name {
        let (sum, log) = (self.node("Add", &terms), self.node("Log", &[x]));
        let (near, far) = (self.log_of_one_plus(&sum, F64), self.with_number("Add", &log, F64, LN_2));
        let is_large = self.with_number("Greater", x, F64, LARGE);
        self.node("Where", &[&is_large, &far, &near])
    }

    /// `2 / pi` times the integral of `exp(-t * t) * sin(2 * x * t) / t`, by the trapezoidal rule.
    fn erf(&mut self, x: &Name, shape: &[usize]) -> Name {
        let numbers = || (1..=ERF_TERMS).map(|number| number as f64);
        let frequencies = self.constant(Data::vector(numbers().map(|n| 2.0 * n * ERF_STEP).collect()));
        let weights =
            self.constant(Data::vector(numbers().map(|n| (-(n * ERF_STEP).powi(2)).exp() / n).collect()));
        let column = self.reshape(x, &[shape.iter().product(), 1]);
        let angles = self.node("Mul", &[&column, &frequencies]);
        let sines = self.node("Sin", &[&angles]);
        let terms = self.node("Mul", &[&sines, &weights]);
        let sum = self.with_list("ReduceSum", &terms, &[1], &[]);
        let (sum, first) = (self.reshape(&sum, shape), self.with_number("Mul", x, F64, ERF_STEP));
        let integral = self.node("Add", &[&first, &sum]);
        let near = self.with_number("Mul", &integral, F64, FRAC_2_PI);
        let [low, high] = [-1.0, 1.0].map(|bound| self.number(F64, bound));
        let near = self.node("Clip", &[&near, &low, &high]);
        let [size, sign] = ["Abs", "Sign"].map(|op| self.node(op, &[x]));
        let is_far = self.with_number("Greater", &size, F64, ERF_LIMIT);
        self.node("Where", &[&is_far, &sign, &near])
    }

    /// `x * (1 + curve) / 2`
    fn gated(&mut self, x: &Name, curve: &Name) -> Name {
        let (half, gate) = (self.with_number("Mul", x, F64, 0.5), self.with_number("Add", curve, F64, 1.0));
        self.node("Mul", &[&half, &gate])
    }
}
