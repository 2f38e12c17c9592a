//! Convolutions and pools in the forms that their kernels are quick at.

use ir_core::{DType, Data, OpId, Shape};
use ops::{Builder, Conv, Function, Gather, Graph, IntegerConv, OpKind, Pad, PoolKind, Window};

use super::rule::Rewritten;

/// A tile of fewer pixels takes as long as one of this many.
const FEWEST_PIXELS: usize = 4;
/// A longer axis is not examined: little of it is border.
const MAX_LEN: usize = 1 << 16;
/// Windows with more ways to overlap their padding take too long to plan.
const MAX_OVERLAPS: usize = 1 << 11;

/// A depthwise convolution with a channel multiplier becomes a plain one, on repeated channels.
pub(super) fn regroup(b: &mut Builder<'_>, op: OpId) -> Rewritten {
    /// From this multiplier on, each group fills a vector by itself.
    const WIDE: usize = 8;
    let graph = b.graph();
    let (OpKind::Conv(conv) | OpKind::IntegerConv(IntegerConv(conv)), &[x, weights, ref zeros @ ..]) =
        (graph[op].op().kind(), graph[op].inputs())
    else {
        return Ok(None);
    };
    let (outputs, inputs) = (graph[weights].shape()[0], graph[weights].shape()[1]);
    let multiplier = outputs / conv.groups;
    let is_narrow = conv.groups > 1 && inputs == 1 && (2..WIDE).contains(&multiplier) && outputs <= MAX_LEN;
    if !is_narrow
        || conv.transposed.is_some()
        || !(graph[x].dtype() == DType::F32 || graph[x].dtype().is_byte())
    {
        return Ok(None);
    }
    let conv = Conv { groups: outputs, ..conv.clone() };
    if let [x_zero, zeros] = *zeros {
        // Bytes have no kernel that gathers, but one that copies.
        let shape = graph[x].shape().clone();
        let with = |channels: &[usize]| shape.select([0]).then(channels).then(shape.select(2..shape.len()));
        let spread =
            b.reshape(x, with(&[shape[1], 1])).and_then(|x| b.expand(x, with(&[shape[1], multiplier])))?;
        let repeated = b.reshape(spread, with(&[outputs]))?;
        return b.apply(IntegerConv(conv), &[repeated, weights, x_zero, zeros]).map(Some);
    }
    let sources =
        b.constant(Data::vector((0..outputs).map(|channel| (channel / multiplier) as i64).collect()));
    let repeated = b.apply(Gather { axis: 1 }, &[x, sources])?;
    b.apply(conv, &[repeated, weights]).map(Some)
}

/// The result's shape, if an op is one on `f32` or on bytes that has any work to do.
fn worked_shape(graph: &Graph, op: OpId) -> Option<&Shape> {
    let result = graph[graph[op].outputs()[0]].ty();
    ((result.dtype == DType::F32 || result.dtype.is_byte()) && !result.shape.contains(&0))
        .then_some(&result.shape)
}

/// A large pool, or one in three dimensions, becomes two over different axes.
pub(super) fn separate(b: &mut Builder<'_>, op: OpId) -> Rewritten {
    let graph = b.graph();
    let (OpKind::Pool(pool), &[x]) = (graph[op].op().kind(), graph[op].inputs()) else { return Ok(None) };
    let Some(cut) = worked_shape(graph, op).and(separation(&pool.windows)) else { return Ok(None) };
    let (pool, ty) = (pool.clone(), graph[x].ty().clone());
    let mut halves = [pool.clone(), pool.clone()];
    halves[0].windows[..cut].fill(Window::new(1));
    halves[1].windows[cut..].fill(Window::new(1));
    if pool.kind == PoolKind::Max {
        return halves.into_iter().try_fold(x, |x, half| b.apply(half, &[x])).map(Some);
    }
    // A mean of rounded means need not be exact where the whole is, so the sums are divided once.
    let sums = halves.into_iter().try_fold(x, |x, half| b.pool_sums(&half, x))?;
    let counts = b.pool_counts(&pool, &ty)?;
    b.apply(Function::Div, &[sums, counts]).map(Some)
}

/// A convolution that is mostly border gets real zeros around its input.
pub(super) fn pad_explicitly(b: &mut Builder<'_>, op: OpId) -> Rewritten {
    let graph = b.graph();
    let (OpKind::Conv(conv), &[x, weights]) = (graph[op].op().kind(), graph[op].inputs()) else {
        return Ok(None);
    };
    let shape = graph[x].shape();
    if (2..shape.len()).any(|axis| shape.varies(axis))
        || !worked_shape(graph, op).is_some_and(|result| is_mostly_border(conv, graph[x].shape(), result))
    {
        return Ok(None);
    }
    let (mut conv, mut margins) = (conv.clone(), vec![(0, 0); 2]);
    for window in &mut conv.windows {
        margins.push((std::mem::take(&mut window.before), std::mem::take(&mut window.after)));
    }
    let zero = b.scalar_like(0.0, x)?;
    let padded = b.apply(Pad { margins }, &[x, zero])?;
    b.apply(conv, &[padded, weights]).map(Some)
}

/// Where to cut a pool's axes into two pools: always if there are three, and else if that halves the work.
fn separation(windows: &[Window]) -> Option<usize> {
    match windows {
        [_, _, _] => Some(1),
        [down, across] => {
            let apart = across.size.saturating_mul(down.stride).saturating_add(down.size);
            (down.size.saturating_mul(across.size) / 2 > apart).then_some(1)
        }
        _ => None,
    }
}

/// The outputs along an axis, as runs that meet the same taps: how many outputs, and how many taps.
fn runs(window: &Window, len: usize, outputs: usize) -> Vec<[usize; 2]> {
    let first_from = |place: usize, output: usize| {
        (place + window.before)
            .saturating_sub(output * window.stride)
            .div_ceil(window.dilation)
            .min(window.size)
    };
    let taps: Vec<_> = (0..outputs).map(|output| first_from(0, output)..first_from(len, output)).collect();
    taps.chunk_by(|a, b| a == b).map(|run| [run.len(), run[0].len()]).collect()
}

/// Whether so many pixels each meet the padding in their own way that multiplying by real zeros is quicker.
fn is_mostly_border(conv: &Conv, input: &[usize], output: &[usize]) -> bool {
    let is_padded = conv.windows.iter().any(|window| window.before + window.after > 0);
    if conv.transposed.is_some() || !is_padded || output[2..].iter().any(|&len| len > MAX_LEN) {
        return false;
    }
    let axis = |from_end: usize| match conv.windows.len().checked_sub(from_end) {
        Some(axis) => {
            let (window, outputs) = (&conv.windows[axis], output[2 + axis]);
            (runs(window, input[2 + axis], outputs), [outputs, window.size])
        }
        None => (vec![[1, 1]], [1, 1]),
    };
    let ((down, all_down), (across, all_across)) = (axis(2), axis(1));
    let cost = |[height, taps_down]: [usize; 2], [width, taps_across]: [usize; 2]| {
        let pixels = (height * width.max(FEWEST_PIXELS)).min(width * height.max(FEWEST_PIXELS));
        pixels as f64 * taps_down as f64 * taps_across as f64
    };
    let in_strips = || down.iter().flat_map(|&y| across.iter().map(move |&x| cost(y, x))).sum::<f64>();
    down.len() * across.len() > MAX_OVERLAPS || in_strips() > 1.25 * cost(all_down, all_across)
}
