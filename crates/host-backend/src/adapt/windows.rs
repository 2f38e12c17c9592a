//! Convolutions and pools in the forms that their kernels are quick at.

use ir_core::{DType, Data, OpId};
use ops::{Builder, Conv, Gather, OpKind, Pad, Pool, Window};

use super::Rewritten;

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
    let (OpKind::Conv(conv), &[x, weights]) = (graph[op].op().kind(), graph[op].inputs()) else {
        return Ok(None);
    };
    let (outputs, inputs) = (graph[weights].shape()[0], graph[weights].shape()[1]);
    let multiplier = outputs / conv.groups;
    let is_narrow = conv.groups > 1 && inputs == 1 && (2..WIDE).contains(&multiplier) && outputs <= MAX_LEN;
    if !is_narrow || conv.transposed.is_some() || graph[x].dtype() != DType::F32 {
        return Ok(None);
    }
    let conv = Conv { groups: outputs, ..conv.clone() };
    let sources =
        b.constant(Data::vector((0..outputs).map(|channel| (channel / multiplier) as i64).collect()));
    let repeated = b.apply(Gather { axis: 1 }, &[x, sources])?;
    b.apply(conv, &[repeated, weights]).map(Some)
}

pub(super) fn rewrite(b: &mut Builder<'_>, op: OpId) -> Rewritten {
    let graph = b.graph();
    let (inputs, result) = (graph[op].inputs().to_vec(), graph[graph[op].outputs()[0]].ty());
    if result.dtype != DType::F32 || result.shape.contains(&0) {
        return Ok(None);
    }
    match graph[op].op().kind() {
        OpKind::Pool(pool) => {
            let Some(cut) = separation(&pool.windows) else { return Ok(None) };
            let (mut inner, mut outer) = (pool.clone(), pool.clone());
            inner.windows[..cut].fill(Window::new(1));
            outer.windows[cut..].fill(Window::new(1));
            [inner, outer].into_iter().try_fold(inputs[0], |x, pool: Pool| b.apply(pool, &[x])).map(Some)
        }
        OpKind::Conv(conv) if is_mostly_border(conv, graph[inputs[0]].shape(), &result.shape) => {
            let (mut conv, mut margins) = (conv.clone(), vec![(0, 0); 2]);
            for window in &mut conv.windows {
                margins.push((std::mem::take(&mut window.before), std::mem::take(&mut window.after)));
            }
            let zero = b.scalar_like(0.0, inputs[0])?;
            let padded = b.apply(Pad { margins }, &[inputs[0], zero])?;
            b.apply(conv, &[padded, inputs[1]]).map(Some)
        }
        _ => Ok(None),
    }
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
