//! What a max pool's gradient is made of: which taps won, and the way back through them.

use std::ops::Range;

use ir_core::{DType, Shape, TensorType};
use ndarray::{Axis, indices};
use regions::Reads;

use super::window::{self, Window, three};
use super::{Pool, PoolKind};
use crate::cut::TiledOp;
use crate::error::require;
use crate::rules::{exactly, joined, same_float};
use crate::scalar::{Number, with_float};
use crate::{Error, Evaluator, OpKind, Operator, Scalar, Signature, array, array_mut};

/// For each result of a max pool, which tap gave it, counted in row-major order: a `u8` if that holds them all,
/// and else a `u32`. Of equal elements the first wins, and NaN wins over numbers.
///
/// It is all that the pool's gradient needs of its input, in far less memory.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct MaxPoolIndices(pub Pool);

/// Takes the gradient of a max pool's result and its [`MaxPoolIndices`], and gives the gradient of its input.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Unpool {
    /// The pool's windows.
    pub windows: Vec<Window>,
    /// The spatial axes of the pool's input.
    pub lens: Shape,
}

/// The element that a tap meets at a position, unless it meets padding.
fn met(windows: &[Window; 3], position: [usize; 3], tap: [usize; 3], lens: [usize; 3]) -> Option<[usize; 3]> {
    let [z, y, x] = [0, 1, 2].map(|axis| {
        let Window { stride, dilation, before, .. } = windows[axis];
        (position[axis] * stride + tap[axis] * dilation).checked_sub(before).filter(|&at| at < lens[axis])
    });
    Some([z?, y?, x?])
}

/// The batch and the channels as one axis, and then three spatial ones.
fn planes(shape: &Shape) -> [usize; 4] {
    let [batch, channels, depth, height, width] = window::five(shape);
    [batch * channels, depth, height, width]
}

impl MaxPoolIndices {
    fn evaluator_for<T: Number<Wide = f64>>(&self, signature: &Signature<'_>) -> Evaluator {
        let (source, result) = (planes(&signature.inputs()[0].shape), &signature.outputs()[0]);
        let (windows, dtype, result) =
            (three(&self.0.windows, Window::new(1)), result.dtype, planes(&result.shape));
        Evaluator::new(signature, move |io| {
            let input = array::<T, _>(io.inputs[0], source)?;
            for (index, (plane, z, y, x)) in indices(result).into_iter().enumerate() {
                let mut best: Option<(usize, f64)> = None;
                for (number, tap) in indices(windows.map(|window| window.size)).into_iter().enumerate() {
                    let Some(at) = met(&windows, [z, y, x], tap.into(), three(&source[1..], 1)) else {
                        continue;
                    };
                    let value = input.index_axis(Axis(0), plane)[at].widen();
                    if value.is_nan() || best.is_none_or(|(_, best)| value > best) {
                        best = Some((number, value));
                    }
                }
                Scalar::Int(best.map_or(0, |(number, _)| number as i128)).write(dtype, io.outputs[0], index);
            }
            Ok(())
        })
    }
}

impl Operator for MaxPoolIndices {
    fn name(&self) -> &str {
        "MaxPoolIndices"
    }

    fn attributes(&self) -> String {
        self.0.attributes()
    }

    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>, Error> {
        require!(self.0.kind == PoolKind::Max, "only a max pool has winners");
        same_float(inputs)?;
        let mut result = self.0.infer(inputs)?;
        let taps = self.0.windows.iter().map(|window| window.size).collect::<Shape>().element_count();
        result[0].dtype = if taps <= 1 << u8::BITS { DType::U8 } else { DType::U32 };
        Ok(result)
    }

    fn evaluator(&self, signature: &Signature<'_>) -> Result<Evaluator, Error> {
        Ok(with_float!(signature.inputs()[0].dtype, T => self.evaluator_for::<T>(signature)))
    }

    fn reads(&self, signature: &Signature<'_>, input: usize, axis: usize) -> Option<Reads> {
        self.0.reads(signature, input, axis)
    }

    fn piece(&self, signature: &Signature<'_>, window: &[Range<usize>]) -> Option<TiledOp> {
        let TiledOp { op, inputs } = self.0.piece(signature, window)?;
        let OpKind::Pool(pool) = op.kind() else { return None };
        Some(TiledOp { op: Self(pool.clone()).into(), inputs })
    }

    fn flops(&self, signature: &Signature<'_>) -> u64 {
        self.0.flops(signature)
    }
}

impl Unpool {
    fn evaluator_for<T: Number<Wide = f64>>(&self, signature: &Signature<'_>) -> Evaluator {
        let (source, result) = (planes(&signature.inputs()[0].shape), planes(&signature.outputs()[0].shape));
        let (windows, dtype) = (three(&self.windows, Window::new(1)), signature.inputs()[1].dtype);
        Evaluator::new(signature, move |io| {
            let (gradient, mut sums) =
                (array::<T, _>(io.inputs[0], source)?, array_mut::<T, _>(io.outputs[0], result)?);
            sums.fill(T::narrow(0.0));
            let [planes, lines, taps] = windows.map(|window| window.size);
            for (index, ((plane, z, y, x), term)) in gradient.indexed_iter().enumerate() {
                let number = Scalar::read(dtype, io.inputs[1], index).to_int() as usize;
                let tap = [number / taps / lines, number / taps % lines, number % taps];
                let at = (tap[0] < planes).then(|| met(&windows, [z, y, x], tap, three(&result[1..], 1)));
                if let Some([z, y, x]) = at.flatten() {
                    let sum = &mut sums[[plane, z, y, x]];
                    *sum = T::narrow(sum.widen() + term.widen());
                }
            }
            Ok(())
        })
    }
}

impl Operator for Unpool {
    fn name(&self) -> &str {
        "Unpool"
    }

    fn attributes(&self) -> String {
        format!("{} to {}", window::describe(&self.windows), self.lens)
    }

    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>, Error> {
        let [gradient, winners] = exactly(inputs)?;
        window::check_spatial(&self.windows, &gradient.shape)?;
        require!(
            winners.shape == gradient.shape && matches!(winners.dtype, DType::U8 | DType::U32),
            "{winners} are not the winners of {gradient}"
        );
        require!(self.lens.len() == self.windows.len(), "{} has not one length for each window", self.lens);
        Ok(vec![TensorType::new(same_float(&[gradient])?, joined(&gradient.shape[..2], &self.lens))])
    }

    fn evaluator(&self, signature: &Signature<'_>) -> Result<Evaluator, Error> {
        Ok(with_float!(signature.inputs()[0].dtype, T => self.evaluator_for::<T>(signature)))
    }

    fn reads(&self, _signature: &Signature<'_>, _input: usize, axis: usize) -> Option<Reads> {
        Some(if axis < 2 { Reads::Same(axis) } else { Reads::All })
    }

    fn piece(&self, signature: &Signature<'_>, window: &[Range<usize>]) -> Option<TiledOp> {
        let (source, mut op, mut taken) = (&signature.inputs()[0].shape, self.clone(), window.to_vec());
        for (axis, own) in (2..).zip(&mut op.windows) {
            let len = Some(source[axis]).filter(|&len| len > 0)?;
            (taken[axis], *own, _) = own.cut_transposed(&window[axis], len);
            op.lens[axis - 2] = window[axis].len();
        }
        Some(TiledOp { op: op.into(), inputs: vec![taken; 2] })
    }
}
