//! Recognising GELU by its algebra, so that the order and grouping of its parts do not matter.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use ir_core::{OpId, TensorId};
use ops::Function::{self, Add, Div, Erf, Gelu, GeluTanh, Mul, Neg, Sub, Tanh};
use ops::{Builder, Graph, OpKind};

use super::matching::{Matching, Rewritten, some};

/// The most ops between GELU's input and its output.
const MAX_DEPTH: usize = 9;
/// What rounding its constants to `f32` can add up to. Rougher ones make another function.
const TOLERANCE: f64 = 1e-6;

/// The coefficients of 1, x, x² and x³.
#[derive(Clone, Copy, Default, PartialEq)]
struct Cubic([f64; 4]);

impl Cubic {
    fn plus(self, other: Self) -> Self {
        Self(std::array::from_fn(|power| self.0[power] + other.0[power]))
    }

    fn times(self, other: Self) -> Option<Self> {
        let mut product = Self::default();
        for (i, j) in
            (0..4).flat_map(|i| (0..4).map(move |j| (i, j))).filter(|&(i, j)| self.0[i] * other.0[j] != 0.0)
        {
            *product.0.get_mut(i + j)? += self.0[i] * other.0[j];
        }
        Some(product)
    }

    fn is_near(self, exact: [f64; 4]) -> bool {
        self.0.iter().zip(exact).all(|(own, exact)| (own - exact).abs() <= TOLERANCE * exact.abs())
    }
}

/// `plain(x) + gated(x) * gate(argument(x))`
#[derive(Clone, Copy, Default)]
struct Form {
    plain: Cubic,
    gated: Cubic,
    gate: Option<(Function, Cubic)>,
}

impl Form {
    fn number(value: f64) -> Self {
        Self { plain: Cubic([value, 0.0, 0.0, 0.0]), ..Self::default() }
    }

    fn plus(self, other: Self) -> Option<Self> {
        let gate = self.gate.or(other.gate);
        other.gate.is_none_or(|own| Some(own) == gate).then(|| Self {
            plain: self.plain.plus(other.plain),
            gated: self.gated.plus(other.gated),
            gate,
        })
    }

    fn times(self, other: Self) -> Option<Self> {
        match (self.gate, other.gate) {
            (Some(_), Some(_)) => None,
            (None, Some(_)) => other.times(self),
            (gate, None) => Some(Self {
                plain: self.plain.times(other.plain)?,
                gated: self.gated.times(other.plain)?,
                gate,
            }),
        }
    }

    /// A tensor as a function of `x`.
    fn of(graph: &Graph, tensor: TensorId, x: TensorId, depth: usize) -> Option<Self> {
        if tensor == x {
            return Some(Self { plain: Cubic([0.0, 1.0, 0.0, 0.0]), ..Self::default() });
        }
        let Some((&OpKind::Function(function), inputs)) = graph.made_by(tensor) else {
            return graph.number(tensor).map(Self::number);
        };
        let input = |index: usize| Self::of(graph, inputs[index], x, depth.checked_sub(1)?);
        match function {
            Add => input(0)?.plus(input(1)?),
            Sub => input(0)?.plus(input(1)?.times(Self::number(-1.0))?),
            Neg => input(0)?.times(Self::number(-1.0)),
            Mul => input(0)?.times(input(1)?),
            Div => input(0)?.times(Self::number(graph.number(inputs[1])?.recip())),
            Erf | Tanh => {
                let argument = input(0).filter(|argument| argument.gate.is_none())?;
                Some(Self {
                    plain: Cubic::default(),
                    gated: Self::number(1.0).plain,
                    gate: Some((function, argument.plain)),
                })
            }
            _ => None,
        }
    }

    fn as_gelu(self) -> Option<Function> {
        let half = [0.0, 0.5, 0.0, 0.0];
        let slope = FRAC_2_SQRT_PI * FRAC_1_SQRT_2;
        match self.gate.filter(|_| self.plain.is_near(half) && self.gated.is_near(half))? {
            (Erf, argument) if argument.is_near([0.0, FRAC_1_SQRT_2, 0.0, 0.0]) => Some(Gelu),
            (Tanh, argument) if argument.is_near([0.0, slope, 0.0, slope * 0.044715]) => Some(GeluTanh),
            _ => None,
        }
    }
}

pub(super) fn recognise(b: &mut Builder<'_>, op: OpId) -> Rewritten {
    let (graph, result) = (b.graph(), b.graph().result(op));
    // Every part of GELU is a function of its input alone, so any one path upwards leads to that input.
    let variable = |&tensor: &TensorId| match graph.made_by(tensor)? {
        (OpKind::Function(_), inputs) => inputs.iter().copied().find(|&input| graph.number(input).is_none()),
        _ => None,
    };
    let mut candidates = std::iter::successors(variable(&result), variable)
        .take(MAX_DEPTH)
        .filter(|&x| graph[x].ty() == graph[result].ty());
    let (x, gelu) =
        some!(candidates.find_map(|x| Some((x, Form::of(graph, result, x, MAX_DEPTH)?.as_gelu()?))));
    b.apply(gelu, &[x]).map(Some)
}
