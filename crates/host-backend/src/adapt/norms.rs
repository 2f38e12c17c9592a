//! Instance and group norms of images, which lie channels-last and so have no lines for the norm kernel.
//!
//! Reductions find each channel's mean and variance where the image lies. What is left is elementwise.

use std::collections::hash_map::Entry;

use ir_core::{DType, OpId, TensorId};
use ops::Function::{Add, Div, Mul, Reciprocal, Sqrt, Sub};
use ops::{Builder, Error, Norm, NormScale, OpKind, Reduce, ReduceKind, Repack, View};
use rustc_hash::{FxHashMap, FxHashSet};

use super::rule::Rewritten;

/// The tensors that a convolution or a pool has laid out, and the statistics of those by their groups and norm.
#[derive(Default)]
pub(super) struct Images(FxHashSet<TensorId>, FxHashMap<(TensorId, usize, Norm), [TensorId; 2]>);

impl Images {
    pub(super) fn rewrite(&mut self, b: &mut Builder<'_>, op: OpId) -> Rewritten {
        let graph = b.graph();
        let (node, result) = (&graph[op], graph[op].outputs()[0]);
        let reshaped_image = |tensor: TensorId| {
            let node = &graph[graph[tensor].producer()?];
            matches!(node.op().kind(), OpKind::View(View::Reshape(_)) | OpKind::Repack(Repack::Reshape(_)))
                .then(|| node.inputs()[0])
                .filter(|x| self.0.contains(x))
        };
        let is_like_result =
            |x: &TensorId| self.0.contains(x) && graph[*x].shape().len() == graph[result].shape().len();
        match (node.op().kind(), node.inputs()) {
            (kind @ (&OpKind::Norm(norm) | &OpKind::NormScale(NormScale(norm))), &[lines]) => {
                let x = reshaped_image(lines).unwrap_or(lines);
                let (shape, image, epsilon) =
                    (graph[lines].shape().clone(), graph[x].ty(), norm.epsilon.to_f64());
                let fits = matches!(norm, Norm { axis: 2, centred: true, .. })
                    && self.0.contains(&x)
                    && shape.len() == 3
                    && shape.extent(0) == image.shape.extent(0)
                    && !shape.varies(1)
                    && !image.shape.varies(1);
                if image.dtype != DType::F32 || shape.contains(&0) {
                    return Ok(None);
                }
                let is_scale = matches!(kind, OpKind::NormScale(_));
                if !fits || !image.shape[1].is_multiple_of(shape[1]) {
                    return is_scale.then(|| scale_of_lines(b, lines, norm)).transpose();
                }
                let [mean, spread] = match self.1.entry((x, shape[1], norm)) {
                    Entry::Occupied(known) => *known.get(),
                    Entry::Vacant(slot) => *slot.insert(statistics(b, x, shape[1], epsilon)?),
                };
                if is_scale {
                    let by_group = b.reshape(spread, shape.with(2, b.ty(x)?.shape[1] / shape[1]))?;
                    return b
                        .slice(by_group, 2, 0..1)
                        .and_then(|spread| b.apply(Reciprocal, &[spread]))
                        .map(Some);
                }
                let normalised =
                    b.apply(Sub, &[x, mean]).and_then(|distance| b.apply(Div, &[distance, spread]))?;
                self.0.insert(normalised);
                b.reshape(normalised, shape).map(Some)
            }
            (OpKind::View(View::Reshape(shape)) | OpKind::Repack(Repack::Reshape(shape)), &[lines]) => {
                Ok(reshaped_image(lines).filter(|&x| graph[x].shape() == shape))
            }
            (OpKind::View(View::Transpose(_)), _) => Ok(None),
            (kind, inputs) => {
                if matches!(kind, OpKind::Conv(_) | OpKind::IntegerConv(_) | OpKind::Pool(_))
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
    // A small variance magnifies the rounding of the sum, so the distances from it are averaged to mend it.
    let rough = b.apply(average.clone(), &[x])?;
    let missed = b.apply(Sub, &[x, rough]).and_then(|distance| b.apply(average.clone(), &[distance]))?;
    let mean = b.apply(Add, &[rough, missed])?;
    let distance = b.apply(Sub, &[x, mean])?;
    let square = b.apply(Mul, &[distance, distance])?;
    let term = more.map_or(Ok(square), |more| b.apply(Add, &[square, more]))?;
    Ok([mean, b.apply(average, &[term])?])
}

/// For each channel, what is subtracted and what the rest is divided by.
fn statistics(b: &mut Builder<'_>, x: TensorId, groups: usize, epsilon: f64) -> Result<[TensorId; 2], Error> {
    let shape = b.ty(x)?.shape;
    let [mut mean, mut variance] = moments(b, x, (2..shape.len()).collect(), None)?;
    if groups < shape[1] {
        // A group's variance is that within its channels and that between them.
        let (by_channel, by_group) = (b.ty(mean)?.shape, shape.select([0]).then([groups, shape[1] / groups]));
        let (means, variances) = (b.reshape(mean, &by_group)?, b.reshape(variance, &by_group)?);
        let shared = moments(b, means, vec![2], Some(variances))?.map(|moment| {
            let repeated = b.expand(moment, &by_group)?;
            b.reshape(repeated, &by_channel)
        });
        [mean, variance] = [shared[0].clone()?, shared[1].clone()?];
    }
    Ok([mean, spread(b, variance, epsilon)?])
}

fn spread(b: &mut Builder<'_>, variance: TensorId, epsilon: f64) -> Result<TensorId, Error> {
    let padded = b.with_scalar(Add, variance, epsilon)?;
    b.apply(Sqrt, &[padded])
}

fn scale_of_lines(b: &mut Builder<'_>, x: TensorId, norm: Norm) -> Result<TensorId, Error> {
    let variance = if norm.centred {
        moments(b, x, vec![norm.axis], None)?[1]
    } else {
        let squares = b.apply(Mul, &[x, x])?;
        b.apply(Reduce { kind: ReduceKind::Mean, axes: vec![norm.axis] }, &[squares])?
    };
    spread(b, variance, norm.epsilon.to_f64()).and_then(|spread| b.apply(Reciprocal, &[spread]))
}
