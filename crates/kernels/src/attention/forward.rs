//! The spec of attention, and which method computes it.

use alloc::vec::Vec;
use core::ops::Range;

use serde::{Deserialize, Serialize};

use super::shape::{SCORES, Shape};
use super::{panels, single};
use crate::error::{Result, ensure, require_strides};
use crate::expression::Epilogue;
use crate::kernel::KernelInfo;
use crate::list::List;
use crate::nest::{OUTPUT, simplified, volume};
use crate::view::first_inputs;
use crate::{Expression, Kernel, Machine, View};

/// Up to this many queries are taken one at a time.
const FEW_QUERIES: usize = 2;

/// `softmax(scores(q kᵀ)) v`, with the leading axes of the inputs broadcast to the output's.
///
/// | operand | shape | notes |
/// |---|---|---|
/// | `q` | `[.., queries, D]` | any strides; only this may be the output |
/// | `k` | `[.., keys, D]` | one of those two axes is contiguous |
/// | `v` | `[.., keys, Dv]` | likewise |
/// | the further inputs of `scores` | broadcast to `[.., queries, keys]` | any strides |
/// | output | `[.., queries, Dv]` | any strides |
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Attention {
    /// Scales and masks each raw score, which is its input 0.
    pub scores: Expression,
    /// Whether a query whose scores are all minus infinity gives zeros, rather than NaN.
    pub zero_hidden_rows: bool,
    /// Whether any query whose weights would be NaN gives zeros, also for a score that is NaN or infinite.
    pub zero_nan_rows: bool,
    /// For each query, the keys that it sees. The others count as having the score minus infinity and
    /// mostly cost nothing, so a mask that says no more than this can be left out.
    pub visible: Option<Vec<Range<usize>>>,
}

impl Attention {
    pub(crate) fn plan(&self, inputs: &[View], output: &View, machine: &Machine) -> Result<Kernel> {
        let shape = self.shape(inputs, output, true)?;
        let info = KernelInfo::new(output, inputs)?;
        let (queries, widths) = (shape.queries.len, shape.depth + shape.value_width);
        let seen =
            self.visible.as_ref().map_or(queries * shape.keys.len, |all| all.iter().map(Range::len).sum());
        let info = info.named("attention", &[2, volume(&shape.batch), seen, widths]);
        let cycles = (volume(&shape.batch) * seen).saturating_mul(widths + 16) / machine.level.lanes();
        let threads = machine.threads_for(cycles);
        Ok(if queries <= FEW_QUERIES {
            info.finish(machine, threads, single::Single::new(shape))
        } else {
            info.finish(machine, threads, panels::Panels::new(shape, machine))
        })
    }

    /// With `singly`, a few queries are taken one at a time, so that a vector holds several keys.
    pub(super) fn shape(&self, inputs: &[View], output: &View, singly: bool) -> Result<Shape> {
        let ([q, k, v], masks) = first_inputs(inputs)?;
        let epilogue = Epilogue { expression: &self.scores, inputs: masks };
        let operands = [output, q, k, v];
        operands.iter().try_for_each(|view| view.check_floats("an operand of attention", 2))?;
        let ([queries, value_width], [keys, depth]) = (output.matrix_dims(), k.matrix_dims());
        let agree = q.matrix_dims() == [queries, depth] && v.matrix_dims() == [keys, value_width];
        ensure!(
            agree,
            "cannot attend with {:?} to {:?} and {:?} into {:?}",
            q.dims,
            k.dims,
            v.dims,
            output.dims
        );
        let has_unit_axis = |view: &View| (1..=2).any(|back| view.is_unit(view.dims.len() - back));
        require_strides(has_unit_axis(k) && has_unit_axis(v), "attention's k and v need a contiguous axis")?;
        if let Some(visible) = &self.visible {
            let fits = visible.len() == queries && visible.iter().all(|range| range.end <= keys);
            ensure!(fits, "attention needs {queries} ranges of visible keys, each within {keys}");
            ensure!(keys <= 1 << 24, "attention cannot tell more than 2^24 keys apart by range");
        }

        let batch_dims = &output.dims[..output.dims.len() - 2];
        let scores = View::new([], []).broadcast(&List::joined([batch_dims, &[queries, keys]]))?;
        scores.buffer_bytes()?;
        let mut batch = epilogue.axes(&scores, SCORES)?;
        let (mut query_axis, mut key_axis) = (batch[batch_dims.len()], batch[batch_dims.len() + 1]);
        batch.truncate(batch_dims.len());
        for (slot, view) in operands.iter().enumerate() {
            let view = view.broadcast(&List::joined([batch_dims, &view.matrix_dims()]))?;
            batch.iter_mut().zip(view.strides).for_each(|(axis, stride)| axis.steps[slot] = stride * 4);
        }
        // The scores lie in scratch, which takes the output's slot while they are computed.
        let columns = if singly && queries <= FEW_QUERIES { &mut key_axis } else { &mut query_axis };
        columns.steps[OUTPUT] = 4;
        Ok(Shape {
            scores: epilogue.compile(SCORES, columns)?,
            batch: simplified(batch),
            queries: query_axis,
            keys: key_axis,
            depth,
            value_width,
            strides: operands.map(View::matrix_strides),
            visible: self.visible.as_deref().map(List::from),
            // With no keys there is no weight to be NaN, and the sum of no values is zero.
            zero_hidden_rows: self.zero_hidden_rows || self.zero_nan_rows || keys == 0,
            zero_nan_rows: self.zero_nan_rows,
        })
    }
}
