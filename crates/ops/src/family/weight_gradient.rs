//! The gradient of a convolution's weights.

use std::ops::Range;

use ir_core::Shape;
use reference::WeightGradient;
use regions::{IndexBox, Reads};

use super::forward::forward_to_reference;
use crate::{Operator, ReductionAxes, Signature, TiledOp};

impl Operator for WeightGradient {
    forward_to_reference!();

    fn reads(&self, signature: &Signature<'_>, input: usize, axis: usize) -> Option<Reads> {
        let result = &signature.outputs()[0].shape;
        Some(match (input, axis) {
            (0, 1) if self.groups > 1 => {
                Reads::Groups { axis: 0, outputs: result[0] / self.groups, inputs: result[1] }
            }
            (_, 1) => Reads::Same(1 - input),
            _ => Reads::All,
        })
    }

    fn tile(&self, signature: &Signature<'_>, window: &[Range<usize>]) -> Option<TiledOp> {
        let result = &signature.outputs()[0].shape;
        let (outputs, members, per_group) = (&window[0], &window[1], result[0] / self.groups);
        let groups = outputs.start / per_group..outputs.end.div_ceil(per_group);
        if groups.len() > 1 && (groups.len() * per_group, result[1]) != (outputs.len(), members.len()) {
            return None;
        }
        let mut inputs: Vec<_> = signature.inputs().iter().map(|ty| IndexBox::full(&ty.shape)).collect();
        inputs[0][1] = groups.start * result[1] + members.start..(groups.end - 1) * result[1] + members.end;
        inputs[1][1] = outputs.clone();
        Some(TiledOp { op: Self { groups: groups.len(), ..self.clone() }.into(), inputs })
    }

    fn reduction_axes(&self, _signature: &Signature<'_>) -> Vec<ReductionAxes> {
        vec![ReductionAxes::summed([0, 0])]
    }

    fn flops(&self, signature: &Signature<'_>) -> u64 {
        let terms = Shape::from(&signature.outputs()[0].shape[1..]).element_count();
        (signature.inputs()[1].shape.element_count() as u64).saturating_mul(2 * terms as u64)
    }
}
