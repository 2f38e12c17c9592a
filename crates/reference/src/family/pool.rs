//! Pools over a sliding window.

use alloc::string::String;
use alloc::vec::Vec;
use alloc::{format, vec};

use serde::{Deserialize, Serialize};
use tensor::{Shape, TensorType};

use super::conv::Conv;
use super::reduce::ReduceKind;
use super::window::{self, Overlap, Window, area, as_3d, indices, overlaps, spatial};
use crate::definition::{Evaluate, Plan};
use crate::error::require;
use crate::number::{Number, with_number};
use crate::operands::{Operands, elements, elements_mut};
use crate::shapes::{exactly, joined, same_float};
use crate::{Definition, Error};

/// Limits the work of a window that lies mostly in the padding, since each tap takes time.
const MAX_EXCESS_TAPS: usize = 1 << 20;

/// What a pool makes of the elements under its window.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub enum PoolKind {
    /// The largest. Padding is left out.
    Max,
    /// The mean. Padding is left out.
    Average,
    /// The mean, with padding counted as zeros.
    AverageWithPadding,
}

/// Pools each channel of `[batch, channels, ..]` on its own.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Pool {
    /// What it computes.
    pub kind: PoolKind,
    /// One window for each of the one to three spatial axes.
    pub windows: Vec<Window>,
    /// Rounds the number of positions up, as in ONNX: the last may reach past the padding, unless it starts beyond the input.
    pub ceil_mode: bool,
}

impl Pool {
    /// How many positions one of its windows takes along an axis of length `len`.
    pub fn output_len(&self, window: &Window, len: usize) -> Result<usize, Error> {
        let slack = if self.ceil_mode { window.stride - 1 } else { 0 };
        let last = window.max_offset(len + slack)? / window.stride;
        Ok(if self.ceil_mode && last * window.stride >= len + window.before { last } else { last + 1 })
    }

    /// The depthwise convolution that has its windows, over an input of this shape.
    pub fn summing_conv(&self, input: &[usize]) -> Result<Conv, Error> {
        window::check_spatial(&self.windows, input)?;
        let mut windows = self.windows.clone();
        for (window, &len) in windows.iter_mut().zip(&input[2..]) {
            let covered = self.output_len(window, len)?.saturating_sub(1) * window.stride + window.extent();
            window.after = covered.saturating_sub(window.before + len);
        }
        Ok(Conv { windows, groups: input[1], transposed: None })
    }

    /// How many taps an average at this position is divided by, along one axis.
    pub fn divisor(&self, window: Window, position: usize, len: usize) -> usize {
        let counted = match self.kind {
            PoolKind::AverageWithPadding => {
                0..(window.before + len + window.after).saturating_add_signed(window.slack)
            }
            _ => window.before..window.before + len,
        };
        (0..window.size)
            .filter(|tap| counted.contains(&(position * window.stride + tap * window.dilation)))
            .count()
    }
}

impl Definition for Pool {
    fn name(&self) -> &'static str {
        if self.kind == PoolKind::Max { "MaxPool" } else { "AveragePool" }
    }

    fn attributes(&self) -> String {
        let padding = if self.kind == PoolKind::AverageWithPadding { ", counts padding" } else { "" };
        format!(
            "{}{padding}{}",
            window::describe(&self.windows),
            if self.ceil_mode { ", ceil mode" } else { "" }
        )
    }

    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>, Error> {
        let [input] = exactly(inputs)?;
        window::check_spatial(&self.windows, &input.shape)?;
        let taps = self.windows.iter().map(|window| window.size).collect::<Shape>().element_count();
        require!(
            taps <= MAX_EXCESS_TAPS.saturating_add(input.shape.element_count()),
            "a window of {taps} elements is far larger than {input}; the limit is {MAX_EXCESS_TAPS} more than that has"
        );
        // The largest of small integers is exact in the `f64` that it is kept in.
        if self.kind != PoolKind::Max || input.dtype.size() == 8 {
            same_float(inputs)?;
        }
        let lens =
            self.windows.iter().zip(&input.shape[2..]).map(|(window, &len)| self.output_len(window, len));
        Ok(vec![TensorType::new(
            input.dtype,
            joined(&input.shape[..2], &lens.collect::<Result<Shape, _>>()?),
        )])
    }
}

impl Evaluate for Pool {
    fn plan(&self, _inputs: &[TensorType], output: &TensorType) -> Result<Plan, Error> {
        Ok(Plan::with_floats(area(&output.shape)))
    }

    fn run(&self, mut io: Operands<'_>) -> Result<(), Error> {
        let (input, is_max) = (io.inputs.get(0), self.kind == PoolKind::Max);
        let (lens, positions) = (spatial(input.shape), spatial(io.output.shape));
        let (windows, plane_bytes) =
            (as_3d(&self.windows, Window::new(1)), area(input.shape) * input.dtype.size());
        let accumulate: Accumulate = with_number!(input.dtype, T => accumulate::<T>);
        let totals = elements_mut::<f64>(io.scratch)?;
        for plane in 0..input.shape[0] * input.shape[1] {
            totals.fill(if is_max { ReduceKind::Max.identity(input.dtype).to_f64() } else { 0.0 });
            for overlap in overlaps(&windows, positions, lens) {
                accumulate(totals, &input.bytes[plane * plane_bytes..][..plane_bytes], &overlap, is_max)?;
            }
            for (index, (at, &total)) in indices(positions).zip(&*totals).enumerate() {
                let taps = (0..3).map(|axis| self.divisor(windows[axis], at[axis], lens[axis]) as f64);
                io.output.set(
                    plane * totals.len() + index,
                    if is_max { total } else { total / taps.product::<f64>() },
                );
            }
        }
        Ok(())
    }
}

type Accumulate = fn(&mut [f64], &[u8], &Overlap, bool) -> Result<(), Error>;

/// Combines the elements that one tap meets in a channel with that channel's sums or maxima.
fn accumulate<T: Number>(
    totals: &mut [f64],
    source: &[u8],
    overlap: &Overlap,
    is_max: bool,
) -> Result<(), Error> {
    let source = elements::<T>(source)?;
    overlap.for_each_row(|position, element| {
        for (x, total) in totals[position..][..overlap.row_len].iter_mut().enumerate() {
            let value = source[element + x * overlap.stride].to_scalar().to_f64();
            if !is_max {
                *total += value;
            } else if value.is_nan() {
                *total = f64::NAN;
            } else if value > *total {
                *total = value;
            }
        }
    });
    Ok(())
}
