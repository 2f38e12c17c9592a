//! Batched matrix multiplication of bytes.

use serde::{Deserialize, Serialize};
use tensor::DType;

use super::product::{Request, check_zero_points};
use super::rows::{INPUT, INPUT_SCALE, Rows, Source};
use crate::error::{Result, ensure, require_strides};
use crate::expression::Epilogue;
use crate::kernel::KernelInfo;
use crate::list::{List, list};
use crate::nest::{Axis, WEIGHTS, simplified};
use crate::panel_source::ZEROS;
use crate::view::{first_inputs, optional_input};
use crate::{Expression, Kernel, Machine, View};

/// `output = epilogue((a - a_zero) (b - b_zero))`, with exact sums, and the leading axes broadcast to the output's.
///
/// | operand | shape | notes |
/// |---|---|---|
/// | `a` | `[.., M, K]` | `u8` or `i8` with any strides, or `f32` with contiguous rows |
/// | `b` | `[.., K, N]` | `u8` or `i8`; any strides |
/// | `b_zero` | broadcast to `[N]` | contiguous, of the type of `b` |
/// | `a_zero` | one element | of the type of `a`, or of what that is quantised to |
/// | the scale of `a`, if that is `f32` | one element | `a` is [quantised](Expression::quantise) as it is read |
/// | the epilogue's inputs | broadcast to the output | only these may be the output |
/// | output | `[.., M, N]` | any type and strides |
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct IntegerMatMul {
    /// Whether the kernel may ask for `b` packed ahead of time.
    pub constant_b: bool,
    /// A promise that `b_zero` is all 0 for `i8`, or all 128 for `u8`, which saves a correction.
    pub is_symmetric: bool,
    /// Whether `a` is `f32`, and its scale is among the inputs.
    pub quantises_a: bool,
    /// What is done to each sum as an `f32`, which is its input 0. With no step and an output of `i32`, the sums are
    /// stored as they are.
    pub epilogue: Expression,
}

impl IntegerMatMul {
    /// The position of the epilogue's first input among the kernel's.
    pub(crate) fn first_epilogue_input(&self) -> usize {
        INPUT_SCALE - 1 + usize::from(self.quantises_a)
    }

    pub(crate) fn plan(&self, inputs: &[View], output: &View, machine: &Machine) -> Result<Kernel> {
        let ([a, b, b_zero, a_zero], rest) = first_inputs(inputs)?;
        let (scale, rest) = optional_input(rest, self.quantises_a)?;
        let info = KernelInfo::new(output, inputs)?;
        ensure!([a, b, output].iter().all(|view| view.dims.len() >= 2), "a matmul's operands need two axes");
        let ([m, n], depth) = (output.matrix_dims(), a.matrix_dims()[1]);
        ensure!(
            a.matrix_dims()[0] == m && b.matrix_dims() == [depth, n],
            "cannot multiply {:?} by {:?} into {:?}",
            a.dims,
            b.dims,
            output.dims
        );
        let zeros_step = check_zero_points([b, b_zero, a_zero], n)?;
        let is_contiguous = a.is_unit(a.dims.len() - 1);
        let source = match scale {
            Some(scale) => {
                ensure!(
                    [a.element, scale.element] == [DType::F32; 2] && scale.len() == 1,
                    "only f32 is quantised, by one scale"
                );
                require_strides(is_contiguous, "rows that are quantised must be contiguous")?;
                Source::Floats
            }
            None => {
                ensure!(a.element == a_zero.element, "{} has no zero point of {}", a.element, a_zero.element);
                Source::Line(if is_contiguous { 1 } else { a.matrix_strides()[1] })
            }
        };

        let (epilogue, first_epilogue_slot) =
            (Epilogue { expression: &self.epilogue, inputs: rest }, self.first_epilogue_input() + 1);
        let (mut axes, batch) =
            (epilogue.axes(output, first_epilogue_slot)?, &output.dims[..output.dims.len() - 2]);
        let mut columns = axes.remove(batch.len() + 1);
        columns.steps[ZEROS] = zeros_step;
        let [a, b] = [a, b].map(|view| view.broadcast(&List::joined([batch, &view.matrix_dims()])));
        let (a, b) = (a?, b?);
        for (axis, own) in axes.iter_mut().enumerate() {
            own.steps[INPUT] = a.strides[axis] * a.element.size() as isize;
            own.steps[WEIGHTS] = if axis < batch.len() { b.strides[axis] } else { 0 };
        }
        // Products that share their `b` are one taller product.
        let (rows, products): (List<_>, List<_>) =
            axes.into_iter().partition(|axis| axis.steps[WEIGHTS] == 0);
        let (mut outer, [depth_step, column_step]) = (simplified(rows), b.matrix_strides());
        let request = Request {
            rows: Rows {
                source,
                element: a_zero.element,
                depth,
                inner: outer.pop().unwrap_or(Axis::ONCE),
                outer,
            },
            is_packed: self.constant_b && products.is_empty(),
            products,
            columns,
            weights: View {
                dims: list![1, 1, 1, depth, n],
                strides: list![0, 0, 0, depth_step, column_step],
                ..b
            },
            has_zero_points: !self.is_symmetric,
            output: output.element,
            epilogue,
            first_epilogue_slot,
        };
        request.plan(info.named("integer matmul", &[2, output.len(), depth]), machine)
    }
}
