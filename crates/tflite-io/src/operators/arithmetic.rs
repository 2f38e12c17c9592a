//! Operators on one element of each input.

use ir_core::{DType, Data, Scalar, TensorId, TensorType};
use ops::Function::*;
use ops::{Builder, Error, FixedPoint, Gather, Graph, Ir, Multiplier};

use crate::node::{Activation, Built, Node, clamped, requantised, rescaled};
use crate::tensor::{Declared, Tensor};

/// Computes a function of floats.
type Formula = fn(&mut Builder<'_>, &Node<'_>, &[TensorId]) -> Built;

fn ratio(factors: &[&Declared], result: &Declared) -> Result<Multiplier, Error> {
    let product =
        factors.iter().try_fold(1.0, |product, own| own.scale().map(|scale| product * f64::from(scale)))?;
    Ok(Multiplier::of(product / f64::from(result.scale()?)))
}

fn fixed_product(
    b: &mut Builder<'_>,
    [x, y]: [&Tensor; 2],
    result: &Declared,
    activation: Activation,
) -> Built {
    let op = FixedPoint::Mul {
        zeros: [x.zero(), y.zero()],
        multiplier: ratio(&[x, y], result)?,
        to: activation.saturation(result)?,
    };
    b.apply(op, &[x.id, y.id])
}

pub(super) fn arithmetic(b: &mut Builder<'_>, node: &Node<'_>) -> Built {
    let (x, y, result, activation) = (node.input(0)?, node.input(1)?, node.result(), node.activation(0)?);
    let function = [("ADD", Add), ("SUB", Sub), ("MUL", Mul)]
        .into_iter()
        .find(|(name, _)| *name == node.name)
        .map_or(Div, |own| own.1);
    match function {
        Add | Sub if result.is_quantised() => {
            let scales = [x.scale()?, y.scale()?].map(f64::from);
            let (unit, to) = (f64::from(result.scale()?), activation.saturation(result)?);
            b.fixed_add(
                [x.id, y.id],
                scales.map(|scale| scale / unit),
                [x.zero(), y.zero()],
                function == Sub,
                to,
            )
        }
        Mul if result.is_quantised() => fixed_product(b, [x, y], result, activation),
        _ => node
            .in_floats(b, 2, |b, inputs| b.apply(function, inputs).and_then(|own| activation.apply(b, own))),
    }
}

/// An operator that changes only the type, the scale or the range.
pub(super) fn convert(b: &mut Builder<'_>, node: &Node<'_>) -> Built {
    let (x, result) = (node.input(0)?, node.result());
    let ranges = [
        ("RELU", Activation::RELU),
        ("RELU6", Activation::RELU6),
        ("RELU_N1_TO_1", Activation::RELU_N1_TO_1),
    ];
    match ranges.into_iter().find(|(name, _)| *name == node.name) {
        Some((_, activation)) => rescaled(b, x, result, activation),
        None if node.name == "CAST" => b.apply(Cast(result.ty.dtype), &[x.id]),
        None if x.is_quantised() && !result.scales.is_empty() => {
            requantised(b, x.id, -x.zero(), ratio(&[x], result)?, result.saturation())
        }
        None => node.in_floats(b, 1, |_, inputs| Ok(inputs[0])),
    }
}

/// What is at least zero comes from the input itself, and the rest from `below`.
fn two_sided(b: &mut Builder<'_>, x: &Tensor, result: &Declared, below: TensorId) -> Built {
    let (above, zero) =
        (rescaled(b, x, result, Activation::NONE)?, b.scalar_like(i64::from(x.zero()), x.id)?);
    let is_below = b.apply(Less, &[x.id, zero])?;
    b.apply(Select, &[is_below, below, above])
}

pub(super) fn prelu(b: &mut Builder<'_>, node: &Node<'_>) -> Built {
    let (x, slopes, result) = (node.input(0)?, node.input(1)?, node.result());
    let below = if x.is_quantised() {
        fixed_product(b, [x, slopes], result, Activation::NONE)
    } else {
        slopes.real(b).and_then(|slopes| b.apply(Mul, &[x.id, slopes]))
    }?;
    two_sided(b, x, result, below)
}

pub(super) fn leaky_relu(b: &mut Builder<'_>, node: &Node<'_>) -> Built {
    let (slope, result) = (node.options.get::<f32>(0)?, node.result());
    by_table(b, node.input(0)?, &|b, x| {
        let below = match x.is_quantised() {
            true => requantised(
                b,
                x.id,
                -x.zero(),
                Multiplier::of((x.scale()? * slope / result.scale()?).into()),
                result.saturation(),
            ),
            false => b.with_scalar(Mul, x.id, slope.into()),
        }?;
        two_sided(b, x, result, below)
    })
}

/// A function of a byte is looked up among its 256 values.
fn by_table(b: &mut Builder<'_>, x: &Tensor, compute: &dyn Fn(&mut Builder<'_>, &Tensor) -> Built) -> Built {
    if !x.ty.dtype.is_byte() || x.scales.len() != 1 {
        return compute(b, x);
    }
    let (ty, mut graph) = (TensorType::new(x.ty.dtype, [256]), Graph::new("table"));
    let all = Tensor {
        id: graph.add_input("", ty.clone())?,
        declared: Declared { ty: ty.clone(), ..x.declared.clone() },
    };
    let values = compute(&mut Builder::new(&mut graph), &all)?;
    graph.add_output("values", values)?;
    // A negative index counts from the end, which is where a negative byte has its entry.
    let table =
        ops::evaluate(&Ir::try_from(graph)?, &[Data::from_scalars(ty, (0..).map(Scalar::Int))?])?.remove(0);
    let table = b.constant(table);
    b.apply(Gather { axis: 0 }, &[table, x.id])
}

/// The number of inputs and the formula of any other such operator.
pub(super) fn function_for(name: &str) -> Option<(usize, Formula)> {
    macro_rules! plain {
        ($inputs:literal, $function:expr) => {
            ($inputs, |b, _, inputs| b.apply($function, inputs))
        };
    }
    Some(match name {
        "ABS" => plain!(1, Abs),
        "CEIL" => plain!(1, Ceil),
        "COS" => plain!(1, Cos),
        "EXP" => plain!(1, Exp),
        "FLOOR" => plain!(1, Floor),
        "LOG" => plain!(1, Log),
        "LOGICAL_NOT" => plain!(1, Not),
        "LOGISTIC" => plain!(1, Sigmoid),
        "NEG" => plain!(1, Neg),
        "ROUND" => plain!(1, Round),
        "SIN" => plain!(1, Sin),
        "SQRT" => plain!(1, Sqrt),
        "TANH" => plain!(1, Tanh),
        "EQUAL" => plain!(2, Equal),
        "FLOOR_MOD" => plain!(2, Mod),
        "LESS" => plain!(2, Less),
        "LESS_EQUAL" => plain!(2, LessOrEqual),
        "LOGICAL_AND" => plain!(2, And),
        "LOGICAL_OR" => plain!(2, Or),
        "MAXIMUM" => plain!(2, Max),
        "MINIMUM" => plain!(2, Min),
        "POW" => plain!(2, Pow),
        "SELECT_V2" => plain!(3, Select),
        "GREATER" => (2, |b, _, x| b.apply(Less, &[x[1], x[0]])),
        "GREATER_EQUAL" => (2, |b, _, x| b.apply(LessOrEqual, &[x[1], x[0]])),
        "NOT_EQUAL" => (2, |b, _, x| b.apply(Equal, x).and_then(|equal| b.apply(Not, &[equal]))),
        "RSQRT" => (1, |b, _, x| b.apply(Sqrt, x).and_then(|root| b.apply(Reciprocal, &[root]))),
        "SQUARE" => (1, |b, _, x| b.apply(Mul, &[x[0], x[0]])),
        "SQUARED_DIFFERENCE" => (2, |b, _, x| b.apply(Sub, x).and_then(|gap| b.apply(Mul, &[gap, gap]))),
        "GELU" => (1, |b, node, x| b.apply(if node.options.get(0)? { GeluTanh } else { Gelu }, x)),
        "RELU_0_TO_1" => (1, |b, _, x| clamped(b, x[0], [0.0, 1.0])),
        "ELU" => (1, |b, _, x| {
            let sides = [b.with_scalar(Less, x[0], 0.0)?, b.apply(Expm1, x)?, x[0]];
            b.apply(Select, &sides)
        }),
        "HARD_SWISH" => (1, |b, _, x| {
            let gate = b.with_scalar(Add, x[0], 3.0).and_then(|shifted| clamped(b, shifted, [0.0, 6.0]))?;
            b.apply(Mul, &[x[0], gate]).and_then(|product| b.with_scalar(Div, product, 6.0))
        }),
        _ => return None,
    })
}

pub(super) fn function(b: &mut Builder<'_>, node: &Node<'_>) -> Built {
    let ((inputs, formula), result) =
        (function_for(&node.name).expect("it was chosen for its name"), node.result());
    let is_alike = |own: &&Tensor| {
        own.ty.dtype == DType::Bool || (&own.scales, &own.zeros) == (&result.scales, &result.zeros)
    };
    let only_picks = ["MAXIMUM", "MINIMUM", "SELECT_V2"].contains(&&*node.name);
    match node.all_inputs()? {
        all if only_picks && all.iter().all(is_alike) => {
            formula(b, node, &Vec::from_iter(all.iter().map(|own| own.id)))
        }
        all if let ("SQUARED_DIFFERENCE", &[x, y]) = (&*node.name, &all[..])
            && [&**x, &**y, result].iter().all(|own| own.is_quantised() && own.ty.dtype.is_byte()) =>
        {
            squared_difference(b, [x, y], result)
        }
        all if inputs == 1 => by_table(b, all[0], &|b, x| {
            x.real(b).and_then(|x| formula(b, node, &[x])).and_then(|own| result.quantise(b, own))
        }),
        _ => node.in_floats(b, inputs, |b, inputs| formula(b, node, inputs)),
    }
}

/// The difference has 16 bits, which just hold the largest whose square does not saturate the result.
fn squared_difference(b: &mut Builder<'_>, [x, y]: [&Tensor; 2], result: &Declared) -> Built {
    let (step, most) = (f64::from(result.scale()?), f64::from(i16::MAX));
    let scales = [x.scale()?, y.scale()?].map(|own| f64::from(own) * most / (256.0 * step).sqrt());
    let gap =
        b.fixed_add([x.id, y.id], scales, [x.zero(), y.zero()], true, ops::Saturation::new(DType::I16, 0))?;
    let multiplier = Multiplier::of(256.0 / (most * most));
    b.apply(FixedPoint::Mul { zeros: [0; 2], multiplier, to: result.saturation() }, &[gap, gap])
}
