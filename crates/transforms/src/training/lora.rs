//! Low-rank adaptation: a frozen matrix `W` acts as `W + scale * B A`, and only those two thin factors are trained.

use ir_core::{Data, OpId, Port, Scalar, TensorId, TensorType};
use ops::Function::{Add, Cast, Mul};
use ops::{Builder, Gather, Graph, OpKind, View};

use super::precision::working_type;
use crate::Error;

/// The size of an update, and the seed of its first values.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Lora {
    /// The columns of `B`, and the rows of `A`.
    pub rank: usize,
    /// The scale is this over the rank.
    pub alpha: f64,
    /// The factor that meets a layer's input starts at random, and the other as zeros.
    pub seed: u64,
}

/// An op that reads a matrix, perhaps through casts, and whether it sees the transpose.
type Use = (Port, bool);

impl Lora {
    /// With the seed zero.
    pub fn new(rank: usize, alpha: f64) -> Self {
        Self { rank, alpha, seed: 0 }
    }

    /// What `B A` is multiplied by.
    pub fn scale(&self) -> f64 {
        self.alpha / self.rank as f64
    }

    /// The names of the parameters `B` and `A` for a matrix.
    pub fn factor_names(matrix: &str) -> [String; 2] {
        ["B", "A"].map(|factor| format!("{matrix}.lora_{factor}"))
    }

    /// Adapts a matrix of floats wherever it is read. For a product or a lookup, the update is never written out.
    pub fn adapt_matrix(&self, graph: &mut Graph, matrix: TensorId) -> Result<(), Error> {
        let (name, ty, uses) =
            (graph[matrix].name().to_owned(), graph[matrix].ty().clone(), uses(graph, matrix));
        let is_product = |graph: &Graph, port: Port| {
            port.index == 1 && matches!(graph[port.op].op().kind(), OpKind::MatMul(_))
        };
        let rows_meet_input = uses.iter().any(|&(port, is_turned)| is_product(graph, port) && !is_turned);
        let factors = self.add_factors(graph, &name, &ty, usize::from(!rows_meet_input))?;
        let (thin, dense): (Vec<Use>, _) = uses.into_iter().partition(|&(port, is_turned)| {
            is_product(graph, port)
                || (port.index, is_turned, graph[port.op].op().kind())
                    == (0, false, &OpKind::Gather(Gather { axis: 0 }))
        });
        for (port, is_turned) in dense {
            let (old, b) = (graph[port.op].inputs()[port.index], &mut Builder::replacing(graph, port.op)?);
            let [left, right] = as_read(b, factors, old, is_turned)?;
            let new = self.updated(b, old, left, right)?;
            graph.set_input(port, new)?;
        }
        for (port, is_turned) in thin {
            let inputs = graph[port.op].inputs().to_vec();
            replace_result(graph, port.op, |b, result| {
                let [left, right] = as_read(b, factors, result, is_turned)?;
                let narrow = if port.index == 1 {
                    b.matmul(inputs[0], left)
                } else {
                    b.apply(Gather { axis: 0 }, &[left, inputs[1]])
                }?;
                self.updated(b, result, narrow, right)
            })?;
        }
        Ok(())
    }

    /// Adapts whatever makes `output` from `input`, as if that were the product with the transpose of a matrix of this name.
    pub fn adapt_product(
        &self,
        graph: &mut Graph,
        name: &str,
        [input, output]: [TensorId; 2],
    ) -> Result<(), Error> {
        let lens = [output, input].map(|own| graph[own].shape().last().copied());
        let (Some(op), [Some(rows), Some(columns)]) = (graph[output].producer(), lens) else {
            return Err(Error::Training(format!(
                "the product with {name:?} is a constant or a scalar; freeze that weight"
            )));
        };
        let factors =
            self.add_factors(graph, name, &TensorType::new(graph[output].dtype(), [rows, columns]), 1)?;
        replace_result(graph, op, |b, result| {
            let [left, right] = as_read(b, factors, result, true)?;
            b.matmul(input, left).and_then(|narrow| self.updated(b, result, narrow, right))
        })
    }

    /// The random factor is uniform within one over the root of its long side, as a new layer of PyTorch's is.
    fn add_factors(
        &self,
        graph: &mut Graph,
        name: &str,
        matrix: &TensorType,
        random_side: usize,
    ) -> Result<[TensorId; 2], Error> {
        if self.rank == 0 || !(self.alpha > 0.0 && self.alpha.is_finite()) {
            return Err(Error::Training(format!(
                "LoRA's rank and alpha must be above 0, not {} and {}",
                self.rank, self.alpha
            )));
        }
        let seed = name
            .bytes()
            .fold(self.seed, |seed, byte| fastrand::Rng::with_seed(seed ^ u64::from(byte)).u64(..));
        let (mut random, names) = (fastrand::Rng::with_seed(seed), Self::factor_names(name));
        let mut add = |side: usize, shape: [usize; 2]| {
            let bound = if side == random_side { (matrix.shape[side] as f64).sqrt().recip() } else { 0.0 };
            let values = std::iter::repeat_with(|| Scalar::Float(2.0 * bound * random.f64() - bound));
            let value = Data::from_scalars(TensorType::new(working_type(matrix.dtype), shape), values)?;
            Ok::<_, Error>(graph.add_parameter(&names[side], value))
        };
        Ok([add(0, [matrix.shape[0], self.rank])?, add(1, [self.rank, matrix.shape[1]])?])
    }

    /// `base + scale * left right`
    fn updated(
        &self,
        b: &mut Builder<'_>,
        base: TensorId,
        left: TensorId,
        right: TensorId,
    ) -> Result<TensorId, ops::Error> {
        let update = b.with_scalar(Mul, left, self.scale()).and_then(|left| b.matmul(left, right))?;
        b.apply(Add, &[base, update])
    }
}

fn uses(graph: &Graph, matrix: TensorId) -> Vec<Use> {
    let (mut found, mut pending) = (Vec::new(), vec![(matrix, false)]);
    while let Some((tensor, is_turned)) = pending.pop() {
        for port in graph[tensor].consumers() {
            let node = &graph[port.op];
            match node.op().kind() {
                OpKind::View(View::Transpose(order)) => {
                    pending.push((node.outputs()[0], is_turned != (order[0] == 1)))
                }
                OpKind::Function(Cast(dtype)) if dtype.is_float() => {
                    pending.push((node.outputs()[0], is_turned))
                }
                _ => found.push((port, is_turned)),
            }
        }
    }
    found
}

/// The factors of the update, or of its transpose, in the type of `like`.
fn as_read(
    b: &mut Builder<'_>,
    mut factors: [TensorId; 2],
    like: TensorId,
    is_turned: bool,
) -> Result<[TensorId; 2], ops::Error> {
    if is_turned {
        factors = [b.transpose_matrices(factors[1])?, b.transpose_matrices(factors[0])?];
    }
    let cast = Cast(b.ty(like)?.dtype);
    Ok([b.apply(cast, &factors[..1])?, b.apply(cast, &factors[1..])?])
}

/// Gives the readers of an op's result what `change` makes of it.
fn replace_result(
    graph: &mut Graph,
    op: OpId,
    change: impl FnOnce(&mut Builder<'_>, TensorId) -> Result<TensorId, ops::Error>,
) -> Result<(), Error> {
    let (node, b) = (graph[op].clone(), &mut Builder::replacing(graph, op)?);
    let new = b.apply(node.op().clone(), node.inputs()).and_then(|copy| change(b, copy))?;
    graph.rename_tensor(new, graph[node.outputs()[0]].name().to_owned())?;
    graph.replace_uses(node.outputs()[0], new)?;
    graph.remove_op(op)?;
    Ok(())
}
