//! Floats as integers times constants, plus a constant.

use ir_core::{DType, Layout, Shape, TensorId};
use ops::Function::{Add, Cast, Dequantise, Div, Mul, Neg, Sub};
use ops::{Graph, OpKind, PoolKind, ReduceKind};

use super::matching::Matching;
use crate::Weight;

/// The most ops that are looked through.
const MAX_DEPTH: usize = 8;

/// A constant tensor.
#[derive(Clone)]
pub(super) struct Numbers {
    pub(super) shape: Vec<usize>,
    pub(super) values: Vec<f64>,
}

impl From<f64> for Numbers {
    fn from(value: f64) -> Self {
        Self { shape: Vec::new(), values: vec![value] }
    }
}

impl Numbers {
    pub(super) fn of(graph: &Graph, tensor: TensorId) -> Option<Self> {
        let value = Weight::of(graph, tensor)?.value().ok()?;
        Some(Self {
            shape: value.ty().shape.to_vec(),
            values: value.scalars().map(ops::Scalar::to_f64).collect(),
        })
    }

    pub(super) fn single(&self) -> Option<f64> {
        self.values.first().copied().filter(|first| self.values.iter().all(|value| value == first))
    }

    pub(super) fn zip(&self, other: &Self, combine: impl Fn(f64, f64) -> f64) -> Option<Self> {
        let rank = self.shape.len().max(other.shape.len());
        let len = |own: &Self, axis: usize| {
            (axis + own.shape.len()).checked_sub(rank).map_or(1, |axis| own.shape[axis])
        };
        let shape = Vec::from_iter((0..rank).map(|axis| len(self, axis).max(len(other, axis))));
        let positions = |own: &Self| Some(Layout::dense(&own.shape[..]).broadcast(&shape[..])?.positions());
        let values = positions(self)?
            .zip(positions(other)?)
            .map(|(a, b)| combine(self.values[a], other.values[b]))
            .collect();
        Some(Self { shape, values })
    }
}

/// Integers that fixed point can compute, less their zero point.
pub(super) enum Steps {
    Tensor(TensorId, i32),
    /// The sums along some axes, of so many elements each.
    Sum {
        of: TensorId,
        zero: i32,
        axes: Vec<usize>,
        count: usize,
    },
    Product([TensorId; 2], [i32; 2]),
}

pub(super) struct Affine {
    pub(super) terms: Vec<(Steps, Numbers)>,
    pub(super) bias: Numbers,
}

impl Affine {
    pub(super) fn of(graph: &Graph, tensor: TensorId) -> Option<Self> {
        Self::within(graph, tensor, MAX_DEPTH)
    }

    fn term(steps: Steps, scale: impl Into<Numbers>) -> Self {
        Self { terms: vec![(steps, scale.into())], bias: 0.0.into() }
    }

    /// The tensor, its zero point and its scale, if that is all that it is.
    pub(super) fn plain(&self) -> Option<(TensorId, i32, f64)> {
        let [(Steps::Tensor(x, zero), scale)] = &self.terms[..] else { return None };
        (self.bias.single()? == 0.0).then_some((*x, *zero, scale.single()?))
    }

    fn scaled(self, by: &Numbers, combine: fn(f64, f64) -> f64) -> Option<Self> {
        let terms = self
            .terms
            .into_iter()
            .map(|(steps, scale)| Some((steps, scale.zip(by, combine)?)))
            .collect::<Option<_>>()?;
        Some(Self { terms, bias: self.bias.zip(by, combine)? })
    }

    fn within(graph: &Graph, tensor: TensorId, depth: usize) -> Option<Self> {
        if let Some(bias) = Numbers::of(graph, tensor) {
            return Some(Self { terms: Vec::new(), bias });
        }
        let ((kind, inputs), depth) = (graph.made_by(tensor)?, depth.checked_sub(1)?);
        let input = |at: usize| Self::within(graph, inputs[at], depth);
        let negated = |own: Self| own.scaled(&(-1.0).into(), |a, b| a * b);
        let sum = |axes: Vec<usize>, is_mean: bool| {
            let ((of, zero, scale), shape) = (input(0)?.plain()?, graph[inputs[0]].shape());
            let count = Shape::from_iter(axes.iter().map(|&axis| shape[axis])).element_count();
            let fits =
                graph[of].shape() == shape && graph[of].dtype().is_byte() && (1..1 << 22).contains(&count);
            fits.then(|| {
                Self::term(
                    Steps::Sum { of, zero, axes, count },
                    if is_mean { scale / count as f64 } else { scale },
                )
            })
        };
        match kind {
            OpKind::Function(Cast(DType::F32)) => match Numbers::of(graph, inputs[0]) {
                Some(bias) => Some(Self { terms: Vec::new(), bias }),
                None => matches!(graph[inputs[0]].dtype(), DType::I8 | DType::U8 | DType::I16 | DType::I32)
                    .then(|| Self::term(Steps::Tensor(inputs[0], 0), 1.0)),
            },
            OpKind::Function(Dequantise) => {
                let zero = Numbers::of(graph, inputs[2])?.single()? as i32;
                Some(Self::term(Steps::Tensor(inputs[0], zero), Numbers::of(graph, inputs[1])?))
            }
            OpKind::Function(Neg) => negated(input(0)?),
            OpKind::Function(function @ (Add | Sub)) => {
                let (mut first, second) =
                    (input(0)?, if *function == Sub { negated(input(1)?)? } else { input(1)? });
                first.terms.extend(second.terms);
                Some(Self { bias: first.bias.zip(&second.bias, |a, b| a + b)?, ..first })
                    .filter(|sum| sum.terms.len() <= 2)
            }
            OpKind::Function(Div) => {
                input(0)?.scaled(&input(1).filter(|own| own.terms.is_empty())?.bias, |a, b| a / b)
            }
            OpKind::Function(Mul) => match [input(0)?, input(1)?] {
                [own, factor] | [factor, own] if factor.terms.is_empty() => {
                    own.scaled(&factor.bias, |a, b| a * b)
                }
                [a, b] => {
                    let (a, b) = (a.plain()?, b.plain()?);
                    let is_narrow = graph[a.0].dtype().size() + graph[b.0].dtype().size() <= 3;
                    is_narrow.then(|| Self::term(Steps::Product([a.0, b.0], [a.1, b.1]), a.2 * b.2))
                }
            },
            OpKind::Reduce(op) if matches!(op.kind, ReduceKind::Sum | ReduceKind::Mean) => {
                sum(op.axes.clone(), op.kind == ReduceKind::Mean)
            }
            OpKind::Pool(pool) if pool.kind != PoolKind::Max => {
                let shape = graph[inputs[0]].shape();
                let is_global = pool
                    .windows
                    .iter()
                    .zip(&shape[2..])
                    .all(|(own, &len)| (own.size, own.before, own.after) == (len, 0, 0));
                sum((2..shape.len()).collect(), true).filter(|_| is_global)
            }
            _ => None,
        }
    }
}
