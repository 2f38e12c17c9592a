//! The derivative of each function.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use ir_core::TensorId;
use reference::Function::{self, *};

use crate::op::Built;
use crate::{Builder, Error};

/// The gradient `g` of the result `y`, times the derivative by one of the inputs. It has the result's shape.
///
/// Where a function has a corner, `Min` and `Max` share the gradient evenly, and the others give zero.
pub(super) fn chain(
    function: Function,
    b: &mut Builder<'_>,
    inputs: &[TensorId],
    input: usize,
    y: TensorId,
    g: TensorId,
) -> Built {
    let x = inputs[input];
    match (function, input) {
        (Add, _) | (Sub | Rem | Mod, 0) => Ok(g),
        (Sub | Neg, _) => b.apply(Neg, &[g]),
        (Mul, _) => b.mul(g, inputs[1 - input]),
        (Div, 0) => b.div(g, inputs[1]),
        (Div | Reciprocal | Rem | Mod, _) => {
            let numerator = if matches!(function, Rem | Mod) { b.apply(Sub, &[inputs[0], y])? } else { y };
            let (quotient, negated) = (b.div(numerator, x)?, b.apply(Neg, &[g])?);
            b.mul(negated, quotient)
        }
        (Pow, _) => power(b, inputs, input, y, g),
        (Min | Max, _) => {
            let other = inputs[1 - input];
            let loses = b.apply(Less, &if function == Max { [x, other] } else { [other, x] })?;
            let (ties, half) = (b.apply(Equal, &[x, other])?, b.with_scalar(Mul, g, 0.5)?);
            let share = b.apply(Select, &[ties, half, g])?;
            b.except_where(loses, share)
        }
        (Clip, _) => {
            let (above, below) = (b.apply(Less, &[inputs[1], y])?, b.apply(Less, &[y, inputs[2]])?);
            if input == 2 {
                return b.except_where(below, g);
            }
            let g = b.only_where(below, g, 0.0)?;
            if input == 0 { b.only_where(above, g, 0.0) } else { b.except_where(above, g) }
        }
        (Relu, _) => {
            let is_off = b.with_scalar(LessOrEqual, y, 0.0)?;
            b.except_where(is_off, g)
        }
        (Drop(_), _) => b.apply(function, &[g, inputs[1], inputs[2]]),
        (Select, 1) => b.only_where(inputs[0], g, 0.0),
        (Select, _) => b.except_where(inputs[0], g),
        (Cast(_), _) => b.convert(g, b.ty(x)?.dtype),
        (Dequantise, _) => {
            let one = b.scalar_like(1.0, x)?;
            b.apply(Dequantise, &[inputs[0], one, inputs[2]]).and_then(|steps| b.mul(g, steps))
        }
        (Sqrt | Log | Log1p | Asin | Acos | Atan | Asinh | Acosh | Atanh, _) => {
            let run = inverse_slope(function, b, x, y)?;
            b.div(g, run)
        }
        _ => {
            let slope = slope(function, b, x, y)?;
            b.mul(g, slope)
        }
    }
}

fn power(b: &mut Builder<'_>, inputs: &[TensorId], input: usize, y: TensorId, g: TensorId) -> Built {
    let (base, exponent) = (inputs[0], b.convert(inputs[1], b.ty(y)?.dtype)?);
    let slope = if input == 0 {
        let lower = b.with_scalar(Sub, exponent, 1.0)?;
        let power = b.apply(Pow, &[base, lower])?;
        b.mul(exponent, power)?
    } else {
        let logarithm = b.apply(Log, &[base])?;
        b.mul(y, logarithm)?
    };
    // With the other input zero the result is constant, whatever the formula makes of it.
    let is_flat = b.with_scalar(Equal, [exponent, base][input], 0.0)?;
    let slope = b.except_where(is_flat, slope)?;
    let gradient = b.mul(g, slope)?;
    b.convert(gradient, b.ty(inputs[input])?.dtype)
}

/// `x * x * factor + offset`
fn quadratic(b: &mut Builder<'_>, x: TensorId, factor: f64, offset: f64) -> Built {
    let square = b.mul(x, x)?;
    b.affine(square, factor, offset)
}

fn slope(function: Function, b: &mut Builder<'_>, x: TensorId, y: TensorId) -> Built {
    const ROOT_OF_2_BY_PI: f64 = FRAC_2_SQRT_PI * FRAC_1_SQRT_2;
    let bell = |b: &mut Builder<'_>, width: f64, height: f64| {
        let exponent = quadratic(b, x, -width, 0.0)?;
        let bell = b.apply(Exp, &[exponent])?;
        b.affine(bell, height, 0.0)
    };
    // The derivative of `x * gate`.
    let gated = |b: &mut Builder<'_>, gate: TensorId, gate_slope: TensorId| {
        let term = b.mul(x, gate_slope)?;
        b.apply(Add, &[gate, term])
    };
    match function {
        Abs => b.apply(Sign, &[x]),
        Exp => Ok(y),
        Expm1 => b.affine(y, 1.0, 1.0),
        Sin => b.apply(Cos, &[x]),
        Cos => b.apply(Sin, &[x]).and_then(|sine| b.apply(Neg, &[sine])),
        Tan => quadratic(b, y, 1.0, 1.0),
        Sinh => b.apply(Cosh, &[x]),
        Cosh => b.apply(Sinh, &[x]),
        Tanh => quadratic(b, y, -1.0, 1.0),
        Sigmoid => b.affine(y, -1.0, 1.0).and_then(|rest| b.mul(y, rest)),
        Erf => bell(b, 1.0, FRAC_2_SQRT_PI),
        Gelu => {
            let scaled = b.affine(x, FRAC_1_SQRT_2, 0.0)?;
            let odd = b.apply(Erf, &[scaled])?;
            let (gate, density) = (b.affine(odd, 0.5, 0.5)?, bell(b, 0.5, ROOT_OF_2_BY_PI / 2.0)?);
            gated(b, gate, density)
        }
        GeluTanh => {
            const CUBIC: f64 = 0.044715 * ROOT_OF_2_BY_PI;
            let inner = quadratic(b, x, CUBIC, ROOT_OF_2_BY_PI).and_then(|factor| b.mul(x, factor))?;
            let odd = b.apply(Tanh, &[inner])?;
            let (outer, inner) =
                (quadratic(b, odd, -0.5, 0.5)?, quadratic(b, x, 3.0 * CUBIC, ROOT_OF_2_BY_PI)?);
            let (gate, gate_slope) = (b.affine(odd, 0.5, 0.5)?, b.mul(outer, inner)?);
            gated(b, gate, gate_slope)
        }
        _ => Err(Error::Unsupported(format!("the gradient of {function:?}"))),
    }
}

/// One over the derivative.
fn inverse_slope(function: Function, b: &mut Builder<'_>, x: TensorId, y: TensorId) -> Built {
    let mut root =
        |factor, offset| quadratic(b, x, factor, offset).and_then(|square| b.apply(Sqrt, &[square]));
    match function {
        Asin => root(-1.0, 1.0),
        Acos => root(-1.0, 1.0).and_then(|root| b.apply(Neg, &[root])),
        Asinh => root(1.0, 1.0),
        Acosh => root(1.0, -1.0),
        Atan => quadratic(b, x, 1.0, 1.0),
        Atanh => quadratic(b, x, -1.0, 1.0),
        Sqrt => b.affine(y, 2.0, 0.0),
        Log1p => b.affine(x, 1.0, 1.0),
        _ => Ok(x),
    }
}
