//! Attention that never holds more than a block of scores.
//!
//! Keys are taken a block at a time. Each query keeps its largest score so far, the sum of its weights
//! and its weighted values, and scales the last two down whenever the first grows.

mod gradient;
mod panels;
mod single;

use std::ops::Range;

pub use gradient::AttentionGradient;

use crate::error::{Result, ensure, require_strides};
use crate::kernel::Outline;
use crate::matrix::Matrix;
use crate::nest::{Axis, Cursor, OUTPUT, simplified, volume};
use crate::program::Finish;
use crate::simd::Simd;
use crate::{Epilogue, Kernel, Machine, View};

const QUERIES: usize = 1;
const KEYS: usize = 2;
const VALUES: usize = 3;
const SCORES: usize = 4;

/// Up to this many queries are taken one at a time.
const FEW_QUERIES: usize = 2;

/// `softmax(scores(q kᵀ)) v`, with the leading axes of the inputs broadcast to the output's.
///
/// The inputs are `q`, `k`, `v` and then those of `scores`. Only `q` may be the output.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Attention {
    /// `[.., queries, D]`, with any strides.
    pub q: View,
    /// `[.., keys, D]`, with one of those two axes contiguous.
    pub k: View,
    /// `[.., keys, Dv]`, with one of those two axes contiguous.
    pub v: View,
    /// `[.., queries, Dv]`, with any strides.
    pub output: View,
    /// What is done to the raw scores, of shape `[.., queries, keys]`: scaling and masks.
    pub scores: Epilogue,
    /// Whether a query whose scores are all minus infinity gives zeros, rather than NaN.
    pub zero_hidden_rows: bool,
    /// Whether any query whose weights would be NaN gives zeros, also for a score that is NaN or infinite.
    pub zero_nan_rows: bool,
    /// For each query, the keys that it sees. The others count as having the score minus infinity and
    /// mostly cost nothing, so a mask that says no more than this can be left out.
    pub visible: Option<Vec<Range<usize>>>,
}

/// The loops of an attention.
struct Shape {
    batch: Vec<Axis>,
    /// These two hold the steps of the inputs of `scores` only.
    queries: Axis,
    keys: Axis,
    depth: usize,
    value_width: usize,
    /// By slot.
    strides: [[isize; 2]; SCORES],
    visible: Option<Vec<Range<usize>>>,
    zero_hidden_rows: bool,
    zero_nan_rows: bool,
    scores: Finish,
}

impl Attention {
    /// Attention with no scaling and no mask.
    pub fn new(q: View, k: View, v: View, output: View) -> Self {
        Self {
            q,
            k,
            v,
            output,
            scores: Epilogue::default(),
            zero_hidden_rows: false,
            zero_nan_rows: false,
            visible: None,
        }
    }

    /// Plans the kernel.
    ///
    /// # Errors
    /// If the shapes disagree, or [`Strides`](crate::Error::Strides) if `k` or `v` has no contiguous axis.
    pub fn build(&self, machine: &Machine) -> Result<Kernel> {
        let shape = self.shape(true)?;
        let outline =
            Outline::new(&self.output, [&self.q, &self.k, &self.v].into_iter().chain(&self.scores.inputs))?;
        let (queries, widths) = (shape.queries.len, shape.depth + shape.value_width);
        let seen =
            self.visible.as_ref().map_or(queries * shape.keys.len, |all| all.iter().map(Range::len).sum());
        let outline = outline.doing("attention", &[2, volume(&shape.batch), seen, widths]);
        let cycles = (volume(&shape.batch) * seen).saturating_mul(widths + 16) / machine.level.lanes();
        let threads = machine.threads_for(cycles);
        Ok(if queries <= FEW_QUERIES {
            outline.finish(machine, threads, single::Single::new(shape))
        } else {
            outline.finish(machine, threads, panels::Panels::new(shape, machine))
        })
    }

    /// With `singly`, a few queries are taken one at a time, so that a vector holds several keys.
    fn shape(&self, singly: bool) -> Result<Shape> {
        let Self { q, k, v, output, .. } = self;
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
        let scores = View::new([], []).broadcast(&[batch_dims, &[queries, keys]].concat())?;
        scores.buffer_bytes()?;
        let mut batch = self.scores.axes(&scores, SCORES)?;
        let (mut query_axis, mut key_axis) = (batch[batch_dims.len()], batch[batch_dims.len() + 1]);
        batch.truncate(batch_dims.len());
        for (slot, view) in operands.iter().enumerate() {
            let view = view.broadcast(&[batch_dims, &view.matrix_dims()].concat())?;
            batch.iter_mut().zip(view.strides).for_each(|(axis, stride)| axis.steps[slot] = stride * 4);
        }
        // The scores lie in scratch, which takes the output's slot while they are computed.
        let columns = if singly && queries <= FEW_QUERIES { &mut key_axis } else { &mut query_axis };
        columns.steps[OUTPUT] = 4;
        Ok(Shape {
            scores: self.scores.compile(SCORES, columns)?,
            batch: simplified(batch),
            queries: query_axis,
            keys: key_axis,
            depth,
            value_width,
            strides: operands.map(View::matrix_strides),
            visible: self.visible.clone(),
            // With no keys there is no weight to be NaN, and the sum of no values is zero.
            zero_hidden_rows: self.zero_hidden_rows || self.zero_nan_rows || keys == 0,
            zero_nan_rows: self.zero_nan_rows,
        })
    }
}

impl Shape {
    /// Each result of a query whose weights have this sum, if that is not positive: it is zero if every key is
    /// hidden, and otherwise NaN.
    #[inline(always)]
    fn without_weights<V: Simd>(&self, sum: V) -> V {
        let fill = |is_zero: bool| V::splat(if is_zero { 0.0 } else { f32::NAN });
        V::select(sum.eq(sum), fill(self.zero_hidden_rows), fill(self.zero_nan_rows))
    }

    fn matrix(&self, head: &Cursor, slot: usize) -> Matrix {
        Matrix::new(head.floats(slot), self.strides[slot])
    }

    fn visible(&self, query: usize) -> Range<usize> {
        self.visible.as_ref().map_or(0..self.keys.len, |visible| visible[query].clone())
    }
}
