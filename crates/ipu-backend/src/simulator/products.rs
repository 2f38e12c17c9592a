//! Matrix products and convolutions in single precision, as a tile's matrix unit does them.
//!
//! Their reference evaluation would take many minutes over a large model, and cannot give `f32` sums of `f16`.

use std::borrow::Cow;

use ir_core::{DType, Layout, Shape, TensorType, bf16, f16};
use ndarray::linalg::general_mat_mul;
use ndarray::{ArrayView2, ArrayViewMut2};
use ops::{Conv, OpKind, Window};

use crate::grid::unravel;
use crate::{Codelet, Work};

/// Adds the product of two operands to a result.
type Body = dyn Fn(&[f32], &[f32], &mut [f32]) + Send + Sync;

pub(super) struct Product {
    operands: DType,
    result: DType,
    body: Box<Body>,
}

impl Product {
    /// `None` for a codelet that is no product, or is of integers or `f64`.
    pub(super) fn new(codelet: &Codelet) -> Option<Self> {
        let (Work::Op(op), [left, right], [result]) =
            (&codelet.work, &codelet.inputs[..], &codelet.outputs[..])
        else {
            return None;
        };
        let body = match op.kind() {
            _ if !matches!(left.dtype, DType::F32 | DType::F16 | DType::BF16) => return None,
            OpKind::Conv(conv) => convolution(conv, &left.shape, &result.shape),
            OpKind::MatMul(_) => matmul(left, right, result)?,
            _ => return None,
        };
        Some(Self { operands: left.dtype, result: result.dtype, body })
    }

    pub(super) fn run(&self, inputs: &[&[u8]], output: &mut [u8]) {
        let mut sums = vec![0.0; output.len() / self.result.size()];
        if inputs.iter().all(|bytes| !bytes.is_empty()) {
            (self.body)(&widened(self.operands, inputs[0]), &widened(self.operands, inputs[1]), &mut sums);
        }
        for (element, sum) in output.chunks_exact_mut(self.result.size()).zip(sums) {
            match self.result {
                DType::F16 => element.copy_from_slice(&f16::from_f32(sum).to_ne_bytes()),
                DType::BF16 => element.copy_from_slice(&bf16::from_f32(sum).to_ne_bytes()),
                _ => element.copy_from_slice(&sum.to_ne_bytes()),
            }
        }
    }
}

fn widened(dtype: DType, bytes: &[u8]) -> Cow<'_, [f32]> {
    let halves = bytes.as_chunks().0.iter().copied();
    match dtype {
        DType::F16 => halves.map(|half| f16::from_ne_bytes(half).to_f32()).collect(),
        DType::BF16 => halves.map(|half| bf16::from_ne_bytes(half).to_f32()).collect(),
        _ => Cow::Borrowed(bytemuck::cast_slice(bytes)),
    }
}

fn matrix(elements: &[f32], rows: usize) -> ArrayView2<'_, f32> {
    ArrayView2::from_shape((rows, elements.len() / rows), elements).expect("the rows divide the elements")
}

fn multiply(left: ArrayView2<'_, f32>, right: ArrayView2<'_, f32>, result: &mut [f32]) {
    let result = ArrayViewMut2::from_shape((left.nrows(), right.ncols()), result);
    general_mat_mul(1.0, &left, &right, 0.0, &mut result.expect("the result has a place for each sum"));
}

fn matmul(left: &TensorType, right: &TensorType, result: &TensorType) -> Option<Box<Body>> {
    let ((batch, &[rows, columns]), &reduction) = (result.shape.split_last_chunk()?, left.shape.last()?);
    let picks = |ty: &TensorType| Layout::dense(&ty.shape[..ty.shape.len() - 2]).broadcast(batch);
    let (left_picks, right_picks) = (picks(left)?, picks(right)?);
    Some(Box::new(move |left, right, result| {
        let picks = left_picks.positions().zip(right_picks.positions());
        for (product, (left_pick, right_pick)) in result.chunks_exact_mut(rows * columns).zip(picks) {
            let left = matrix(&left[left_pick * rows * reduction..][..rows * reduction], rows);
            multiply(
                left,
                matrix(&right[right_pick * reduction * columns..][..reduction * columns], reduction),
                product,
            );
        }
    }))
}

/// Each group of each image is one product, of the weights and a matrix with a row for each channel and tap.
fn convolution(conv: &Conv, input: &Shape, output: &Shape) -> Box<Body> {
    let (groups, is_transposed) = (conv.groups, conv.transposed.is_some());
    let (positions, met) = if is_transposed { (input, output) } else { (output, input) };
    let (inputs, outputs, images) = (input[1] / groups, output[1] / groups, input[0]);
    let (positions, met): (Shape, Shape) = (positions[2..].into(), met[2..].into());
    let windows = conv.windows.clone();
    Box::new(move |input, weights, output| {
        let (meetings, plane) = (meetings(&windows, &positions, &met), met.element_count());
        let mut taps = vec![0.0; meetings.len() * if is_transposed { outputs } else { inputs }];
        let sources = input.chunks_exact(input.len() / (images * groups));
        let results = output.chunks_exact_mut(output.len() / (images * groups));
        for ((source, result), filters) in
            sources.zip(results).zip(weights.chunks_exact(weights.len() / groups).cycle())
        {
            if is_transposed {
                multiply(matrix(filters, inputs).t(), matrix(source, inputs), &mut taps);
                for (taps, channel) in taps.chunks_exact(meetings.len()).zip(result.chunks_exact_mut(plane)) {
                    taps.iter()
                        .zip(&meetings)
                        .for_each(|(tap, at)| at.iter().for_each(|&at| channel[at] += tap));
                }
            } else {
                for (taps, channel) in taps.chunks_exact_mut(meetings.len()).zip(source.chunks_exact(plane)) {
                    taps.iter_mut()
                        .zip(&meetings)
                        .for_each(|(tap, at)| *tap = at.map_or(0.0, |at| channel[at]));
                }
                multiply(matrix(filters, outputs), matrix(&taps, filters.len() / outputs), result);
            }
        }
    })
}

/// For each tap and then each position, the element of a plane of shape `met` that it meets, unless that is padding.
fn meetings(windows: &[Window], positions: &Shape, met: &Shape) -> Vec<Option<usize>> {
    let sizes: Shape = windows.iter().map(|window| window.size).collect();
    let mut meetings = Vec::new();
    for tap in (0..sizes.element_count()).map(|tap| unravel(tap, &sizes)) {
        let mut found = vec![Some(0)];
        for (axis, window) in windows.iter().enumerate() {
            let index = |position: usize| {
                (position * window.stride + tap[axis] * window.dilation).checked_sub(window.before)
            };
            let along = |outer: Option<usize>| {
                (0..positions[axis]).map(move |position| {
                    Some(outer? * met[axis] + index(position).filter(|&at| at < met[axis])?)
                })
            };
            found = found.into_iter().flat_map(along).collect();
        }
        meetings.extend(found);
    }
    meetings
}
