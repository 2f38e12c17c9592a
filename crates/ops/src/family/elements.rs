//! Looking up single elements by index.

use ir_core::{DType, TensorType};
use regions::Reads;

use super::Gather;
use crate::error::require;
use crate::rules::{around, exactly, has_axis};
use crate::{Backward, Error, Evaluator, Function, Operator, Scalar, Scatter, Signature, maps};

/// Takes an element of its first input for each of its second, which gives the index along one axis. Along the
/// other axes the two are equally long, and the index is the element's own. A negative index counts from the end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct GatherElements {
    /// The axis that is indexed.
    pub axis: usize,
}

/// How indices that each name one element lie against the tensor that they index.
#[derive(Clone, Copy)]
pub(super) struct Picks {
    outer: usize,
    len: usize,
    inner: usize,
    count: usize,
    index_type: DType,
}

impl Picks {
    pub(super) fn new(data: &TensorType, indices: &TensorType, axis: usize) -> Result<Self, Error> {
        has_axis(data, axis)?;
        require!(indices.dtype.is_integer(), "the indices are {indices}, not integers");
        let rank = data.shape.len();
        require!(
            indices.shape.len() == rank
                && (0..rank).all(|other| other == axis || indices.shape[other] == data.shape[other]),
            "the indices {indices} differ from {data} on another axis than {axis}"
        );
        let (outer, len, inner) = around(&data.shape, axis);
        Ok(Self { outer, len, inner, count: indices.shape[axis], index_type: indices.dtype })
    }

    /// Visits the position of each index, with that of the element which it names.
    pub(super) fn visit(self, indices: &[u8], mut visit: impl FnMut(usize, usize)) -> Result<(), Error> {
        let Self { outer, len, inner, count, index_type } = self;
        let mut own = 0;
        for block in 0..outer {
            for _ in 0..count {
                for column in 0..inner {
                    let index = Gather::resolve(Scalar::read(index_type, indices, own), len)?;
                    visit(own, (block * len + index) * inner + column);
                    own += 1;
                }
            }
        }
        Ok(())
    }
}

/// With the size a constant, an element is copied by one instruction.
fn gathering<const SIZE: usize>(signature: &Signature<'_>, picks: Picks) -> Evaluator {
    Evaluator::new(signature, move |io| {
        let (data, result) = (io.inputs[0].as_chunks::<SIZE>().0, io.outputs[0].as_chunks_mut().0);
        picks.visit(io.inputs[1], |own, named| result[own] = data[named])
    })
}

impl Operator for GatherElements {
    fn name(&self) -> &str {
        "GatherElements"
    }

    fn attributes(&self) -> String {
        format!("axis {}", self.axis)
    }

    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>, Error> {
        let [data, indices] = exactly(inputs)?;
        Picks::new(data, indices, self.axis)?;
        Ok(vec![TensorType::new(data.dtype, &indices.shape)])
    }

    fn evaluator(&self, signature: &Signature<'_>) -> Result<Evaluator, Error> {
        let [data, indices] = exactly(signature.inputs())?;
        let prepare = match data.dtype.size() {
            1 => gathering::<1>,
            2 => gathering::<2>,
            4 => gathering::<4>,
            _ => gathering::<8>,
        };
        Ok(prepare(signature, Picks::new(data, indices, self.axis)?).bytewise())
    }

    fn backward(&self, b: &mut Backward<'_>) -> Result<(), Error> {
        let (indices, gradient) = (b.input(1), b.gradient());
        let scatter = Scatter::Elements { axis: self.axis, combine: Some(Function::Add) };
        b.accumulate(0, |b, sum| b.apply(scatter, &[sum, indices, gradient]))
    }

    fn reads(&self, signature: &Signature<'_>, input: usize, axis: usize) -> Option<Reads> {
        Some(maps::broadcasting(signature, input, axis, &[self.axis][input..]))
    }

    fn flops(&self, _signature: &Signature<'_>) -> u64 {
        0
    }
}
