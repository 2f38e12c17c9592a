//! An op as work that can be cut into chunks.

use std::ops::Range;

use ir_core::{DType, MAX_RANK, Shape, TensorType};
use ops::{Gather, GatherElements, Op, OpKind, Reduce, ReduceKind, ReductionAxes, Scatter, Signature};
use regions::{IndexBox, Reads};

use crate::{Codelet, Work};

/// An op with its types. Its work is a box: the [reduction axis](Reduction) first, and then the axes of its output.
pub(crate) struct Task<'a> {
    pub(crate) op: &'a Op,
    pub(crate) signature: Signature<'a>,
    pub(crate) shape: Shape,
    pub(crate) reduction: Option<Reduction>,
}

/// An axis that an op sums over or looks along. If it is cut, each chunk gives a partial result, and a further
/// step merges them.
pub(crate) struct Reduction {
    /// Which axis it is in each of the first inputs.
    axes: Vec<usize>,
    /// The type of the partial results.
    pub(crate) dtype: DType,
    merge: ReduceKind,
}

impl Reduction {
    fn of(op: &Op, signature: &Signature<'_>) -> Option<Self> {
        let [result] = signature.outputs() else { return None };
        let wide = if matches!(result.dtype, DType::F16 | DType::BF16) { DType::F32 } else { result.dtype };
        let (axes, dtype, merge) = match op.kind() {
            _ if result.shape.len() == MAX_RANK => return None,
            // All but one of the parts are zero, so adding them as integers keeps every bit.
            &OpKind::Gather(Gather { axis }) | &OpKind::GatherElements(GatherElements { axis }) => {
                let unsigned = [DType::U8, DType::U16, DType::U32, DType::U64];
                (
                    vec![axis],
                    unsigned.into_iter().find(|bits| bits.size() == result.dtype.size())?,
                    ReduceKind::Sum,
                )
            }
            kind => {
                let ReductionAxes { axes, merge, .. } = op.reduction_axes(signature).into_iter().next()?;
                let lens: Vec<_> =
                    signature.inputs().iter().zip(&axes).map(|(ty, &axis)| ty.shape.get(axis)).collect();
                lens.iter().all(|len| *len == lens[0]).then_some(())?;
                let is_product = matches!(kind, OpKind::MatMul(_) | OpKind::Conv(_));
                (axes, if is_product { wide } else { result.dtype }, merge)
            }
        };
        Some(Self { axes, dtype, merge })
    }

    /// Whether the parts of a sum or a product would be kept in half precision, where they may even overflow.
    pub(crate) fn rounds_partial_results(&self) -> bool {
        matches!(self.dtype, DType::F16 | DType::BF16)
            && !matches!(self.merge, ReduceKind::Max | ReduceKind::Min)
    }

    /// The op that merges partial results which are stacked along their first axis.
    pub(crate) fn merge(&self) -> Op {
        Reduce { kind: self.merge, axes: vec![0] }.into()
    }
}

impl<'a> Task<'a> {
    pub(crate) fn new(op: &'a Op, inputs: &'a [TensorType]) -> Result<Self, ops::Error> {
        let signature = Signature::infer(&**op, inputs)?;
        let reduction = Reduction::of(op, &signature);
        let reduction_len =
            reduction.as_ref().map_or(1, |reduction| inputs[0].shape[reduction.axes[0]].max(1));
        let axes = match signature.outputs() {
            [result] => &result.shape[..],
            _ => &[],
        };
        Ok(Self { op, shape: [&[reduction_len], axes].concat().into(), signature, reduction })
    }

    /// Whether the reduction axis can be cut into so many parts.
    pub(crate) fn admits_parts(&self, parts: usize) -> bool {
        let len = self.shape[0];
        match self.op.kind() {
            _ if parts == 1 => true,
            // A merge is a reduction too, so it must leave less to merge. Means merge only if they weigh the same.
            OpKind::Reduce(reduce) => {
                parts <= len / 2 && (reduce.kind != ReduceKind::Mean || len.is_multiple_of(parts))
            }
            _ => true,
        }
    }

    /// The axis of the work that each axis of an input follows, if it follows one.
    pub(crate) fn axes_of(&self, input: usize) -> Vec<Option<usize>> {
        let reduction = self.reduction.as_ref().and_then(|reduction| reduction.axes.get(input));
        let follows = |axis: usize| match self.op.reads(&self.signature, input, axis) {
            _ if reduction == Some(&axis) => Some(0),
            None if input == 0 && matches!(self.op.kind(), OpKind::Scatter(_)) => Some(axis + 1),
            Some(Reads::Same(followed)) if followed + 1 < self.shape.len() => Some(followed + 1),
            _ => None,
        };
        (0..self.signature.inputs()[input].shape.len()).map(follows).collect()
    }

    /// A scatter of slices into a box of its tensor, which takes all the indices and its own columns of the updates.
    fn scatter_into(&self, part: &[Range<usize>]) -> Option<(Work, Vec<IndexBox>)> {
        let (OpKind::Scatter(Scatter::Slices { order, .. }), [data, indices, _]) =
            (self.op.kind(), self.signature.inputs())
        else {
            return None;
        };
        let (&depth, rows) = indices.shape.split_last()?;
        let updates =
            rows.iter().map(|&len| 0..len).chain(order[depth..].iter().map(|&axis| part[axis].clone()));
        let indexed = order[..depth].iter().map(|&axis| (part[axis].clone(), data.shape[axis])).collect();
        Some((
            Work::Scatter { op: self.op.clone(), indexed },
            vec![part.into(), IndexBox::full(&indices.shape), updates.collect()],
        ))
    }

    /// The codelet that does a box of the work, with the box of each input that it reads.
    pub(crate) fn chunk(&self, window: &IndexBox) -> Option<(Codelet, Vec<IndexBox>)> {
        let (inputs, outputs) = (self.signature.inputs(), self.signature.outputs());
        let (mut work, mut boxes, mut outputs) = match outputs {
            [result] => {
                let chunk = self
                    .op
                    .cut(&self.signature, &window[1..])
                    .map(|chunk| (Work::Op(chunk.op), chunk.inputs));
                let (work, boxes) = chunk.or_else(|| self.scatter_into(&window[1..]))?;
                (work, boxes, vec![TensorType::new(result.dtype, &window.shape()[1..])])
            }
            _ => (
                Work::Op(self.op.clone()),
                inputs.iter().map(|ty| IndexBox::full(&ty.shape)).collect(),
                outputs.to_vec(),
            ),
        };
        if let Some(reduction) = self.reduction.as_ref().filter(|_| window[0].len() < self.shape[0]) {
            boxes.iter_mut().zip(&reduction.axes).for_each(|(taken, &axis)| taken[axis] = window[0].clone());
            outputs[0].dtype = reduction.dtype;
            let by_element = matches!(self.op.kind(), OpKind::GatherElements(_));
            if by_element || matches!(self.op.kind(), OpKind::Gather(_)) {
                work = Work::Lookup {
                    axis: reduction.axes[0],
                    start: window[0].start,
                    len: self.shape[0],
                    by_element,
                };
            }
        }
        let inputs = inputs.iter().zip(&boxes).map(|(ty, taken)| TensorType::new(ty.dtype, taken.shape()));
        Some((Codelet { work, inputs: inputs.collect(), outputs }, boxes))
    }
}
