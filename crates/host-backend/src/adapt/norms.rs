//! Instance and group norms of images, which lie channels-last and so have no lines for the norm kernel.
//!
//! Two reductions find each channel's mean and variance where the image lies. What is left is elementwise.

use ir_core::{DType, OpId, Shape, TensorId};
use ops::Function::{Add, Mul, Reciprocal, Sqrt, Sub};
use ops::{Builder, Error, Norm, OpKind, Reduce, ReduceKind, View};
use rustc_hash::FxHashSet;

use super::Rewritten;

/// The tensors that a convolution or a pool has laid out.
#[derive(Default)]
pub(super) struct Images(FxHashSet<TensorId>);

impl Images {
    pub(super) fn rewrite(&mut self, b: &mut Builder<'_>, op: OpId) -> Rewritten {
        let graph = b.graph();
        let (node, result) = (&graph[op], graph[op].outputs()[0]);
        let reshaped_image = |tensor: TensorId| {
            let node = &graph[graph[tensor].producer()?];
            matches!(node.op().kind(), OpKind::View(View::Reshape(_)))
                .then(|| node.inputs()[0])
                .filter(|x| self.0.contains(x))
        };
        let is_like_result =
            |x: &TensorId| self.0.contains(x) && graph[*x].shape().len() == graph[result].shape().len();
        match (node.op().kind(), node.inputs()) {
            (&OpKind::Norm(Norm { axis: 2, centred: true, epsilon }), &[lines]) => {
                let x = reshaped_image(lines).unwrap_or(lines);
                let (shape, image) = (graph[lines].shape().clone(), graph[x].ty());
                let fits = self.0.contains(&x)
                    && image.dtype == DType::F32
                    && shape.len() == 3
                    && shape[0] == image.shape[0];
                if !fits || shape.contains(&0) || !image.shape[1].is_multiple_of(shape[1]) {
                    return Ok(None);
                }
                let normalised = normalise(b, x, shape[1], epsilon.to_f64())?;
                self.0.insert(normalised);
                b.reshape(normalised, shape).map(Some)
            }
            (OpKind::View(View::Reshape(shape)), &[lines]) => {
                Ok(reshaped_image(lines).filter(|&x| graph[x].shape() == shape))
            }
            (OpKind::View(View::Transpose(_)), _) => Ok(None),
            (kind, inputs) => {
                if matches!(kind, OpKind::Conv(_) | OpKind::Pool(_))
                    || inputs.iter().any(is_like_result)
                    || reads_as_image(b, result)
                {
                    self.0.insert(result);
                }
                Ok(None)
            }
        }
    }
}

fn reads_as_image(b: &Builder<'_>, tensor: TensorId) -> bool {
    let graph = b.graph();
    graph[tensor]
        .consumers()
        .any(|port| port.index == 0 && matches!(graph[port.op].op().kind(), OpKind::Conv(_)))
}

/// The mean along some axes, and the mean of the squared distances from it with `more` added to each.
fn moments(
    b: &mut Builder<'_>,
    x: TensorId,
    axes: Vec<usize>,
    more: Option<TensorId>,
) -> Result<[TensorId; 2], Error> {
    let average = Reduce { kind: ReduceKind::Mean, axes };
    let mean = b.apply(average.clone(), &[x])?;
    let distance = b.apply(Sub, &[x, mean])?;
    let square = b.apply(Mul, &[distance, distance])?;
    let term = more.map_or(Ok(square), |more| b.apply(Add, &[square, more]))?;
    Ok([mean, b.apply(average, &[term])?])
}

fn normalise(b: &mut Builder<'_>, x: TensorId, groups: usize, epsilon: f64) -> Result<TensorId, Error> {
    let shape = b.ty(x)?.shape;
    let [mut mean, mut variance] = moments(b, x, (2..shape.len()).collect(), None)?;
    if groups < shape[1] {
        // A group's variance is that within its channels and that between them.
        let (by_channel, by_group) = (b.ty(mean)?.shape, Shape::from([shape[0], groups, shape[1] / groups]));
        let (means, variances) = (b.reshape(mean, &by_group)?, b.reshape(variance, &by_group)?);
        let shared = moments(b, means, vec![2], Some(variances))?.map(|moment| {
            let repeated = b.expand(moment, &by_group)?;
            b.reshape(repeated, &by_channel)
        });
        [mean, variance] = [shared[0].clone()?, shared[1].clone()?];
    }
    let padded = b.with_scalar(Add, variance, epsilon)?;
    let spread = b.apply(Sqrt, &[padded])?;
    let factors = [b.apply(Sub, &[x, mean])?, b.apply(Reciprocal, &[spread])?];
    b.apply(Mul, &factors)
}
