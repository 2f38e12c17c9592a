//! The activations that an epilogue applies in registers. Each rounds in the same steps as its expression.

use super::nodes::{Binary, Function, Node, Value};
use crate::simd::math::Math;
use crate::simd::{Simd, for_tile};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Activation {
    Clamp([f32; 2]),
    /// `if x < 0 { x * slope } else { x }`
    Leaky {
        slope: f32,
    },
    /// `x * clamp(x * scale + shift)`
    HardSwish {
        scale: f32,
        shift: f32,
        bounds: [f32; 2],
    },
}

struct Matcher<'a>(&'a [Node]);

impl Matcher<'_> {
    fn operands(&self, value: Value, function: Function) -> Option<[Value; 3]> {
        if let Node::Apply(own, operands) = self.0[value.0] {
            (own == function).then_some(operands)
        } else {
            None
        }
    }

    fn constant(&self, value: Value) -> Option<f32> {
        if let Node::Constant(own) = self.0[value.0] { Some(own.get()) } else { None }
    }

    fn is_sum(&self, value: Value) -> bool {
        self.0[value.0] == Node::Input(0)
    }

    /// The other operand and the constant, in whichever order a commutative function has them.
    fn with_constant(&self, value: Value, function: Binary) -> Option<(Value, f32)> {
        let [a, b, _] = self.operands(value, Function::Binary(function))?;
        [(a, b), (b, a)].into_iter().find_map(|(other, own)| Some((other, self.constant(own)?)))
    }

    fn factor_of_sum(&self, value: Value) -> Option<f32> {
        self.with_constant(value, Binary::Mul).filter(|&(x, _)| self.is_sum(x)).map(|(_, factor)| factor)
    }

    fn leaky(&self, result: Value) -> Option<Activation> {
        let [condition, scaled, kept] = self.operands(result, Function::Select)?;
        let [x, zero, _] = self.operands(condition, Function::Binary(Binary::Less))?;
        let slope = self.factor_of_sum(scaled)?;
        (self.is_sum(x) && self.is_sum(kept) && self.constant(zero)? == 0.0)
            .then_some(Activation::Leaky { slope })
    }

    fn hard_swish(&self, result: Value) -> Option<Activation> {
        let [a, b, _] = self.operands(result, Function::Binary(Binary::Mul))?;
        let (_, gate) = [(a, b), (b, a)].into_iter().find(|&(x, _)| self.is_sum(x))?;
        let Node::Apply(Function::Clamp(low, high), [line, ..]) = self.0[gate.0] else { return None };
        let (scaled, shift) = self.with_constant(line, Binary::Add)?;
        Some(Activation::HardSwish {
            scale: self.factor_of_sum(scaled)?,
            shift,
            bounds: [low.get(), high.get()],
        })
    }
}

impl Activation {
    /// The activation that reads its input twice, if these nodes are just that.
    pub(super) fn of(nodes: &[Node]) -> Option<Self> {
        let (matcher, result) = (Matcher(nodes), Value(nodes.len() - 1));
        matcher.leaky(result).or_else(|| matcher.hard_swish(result))
    }

    #[inline(always)]
    pub(super) fn apply<V: Simd, const R: usize, const C: usize>(&self, tile: &mut [[V; C]; R]) {
        match *self {
            Self::Clamp([low, high]) => {
                for_tile!(tile, |x, _row, _vector| *x = x.clamp(V::splat(low), V::splat(high)))
            }
            Self::Leaky { slope } => {
                for_tile!(tile, |x, _row, _vector| *x =
                    V::select(x.lt(V::zero()), x.mul(V::splat(slope)), *x))
            }
            Self::HardSwish { scale, shift, bounds: [low, high] } => for_tile!(tile, |x, _row, _vector| {
                *x = x.mul(x.mul(V::splat(scale)).add(V::splat(shift)).clamp(V::splat(low), V::splat(high)))
            }),
        }
    }
}
