//! The inputs and the output of the parts that a kernel is sought for.

use std::collections::BTreeSet;

use ir_core::{Layout, TensorType};
use transforms::{Layouts, Weight};

use super::lowered::{Form, Operand, WeightSource};
use super::parts::{Parts, Value};

pub(super) struct Operands<'a, 'g> {
    pub(super) parts: &'a Parts<'g>,
    pub(super) layouts: &'a Layouts,
    /// How weights are given, where there is a choice.
    pub(super) source: WeightSource,
    /// Whether weights are streamed. One with gaps is then given densely, since a step would load the gaps too.
    pub(super) streams: bool,
    pub(super) unpacked: &'a BTreeSet<String>,
}

impl<'g> Operands<'_, 'g> {
    /// The weight that a value is, if a kernel may pack or examine it. One whose shape varies cannot be.
    pub(super) fn fixed_weight(&self, value: Value) -> Option<Weight<'g>> {
        let may_pack = |weight: &Weight<'_>| !self.unpacked.contains(self.parts.graph()[weight.root].name());
        self.weight(value).filter(|weight| !self.parts.ty(value).shape.is_ranged() && may_pack(weight))
    }

    pub(super) fn weight(&self, value: Value) -> Option<Weight<'g>> {
        Weight::of(self.parts.graph(), self.parts.tensor(value)?)
    }

    pub(super) fn ty(&self, value: Value) -> Option<&'g TensorType> {
        Some(self.parts.graph()[self.parts.tensor(value)?].ty())
    }

    pub(super) fn output(&self) -> Operand {
        Operand {
            port: 0,
            form: Form::Arena,
            layout: self.layouts.outputs[0].clone(),
            dtype: self.parts.result().dtype,
        }
    }

    /// `None` for the result of a part, which is in no buffer.
    pub(super) fn input(&self, value: Value) -> Option<Operand> {
        let (Value::Input(port), ty) = (value, self.ty(value)?) else { return None };
        let (layout, form) = match self.weight(value) {
            None => (self.layouts.inputs[port].clone(), Form::Arena),
            Some(weight) => {
                let has_gaps = |layout: &Layout| layout.span().len() / 9 * 8 > ty.shape.element_count();
                let is_usable = |layout: &Layout| {
                    self.source == WeightSource::Span && !(self.streams && has_gaps(layout))
                };
                let (layout, source) = match weight.layout().filter(is_usable) {
                    Some(layout) => (layout.rebased(), WeightSource::Span),
                    None => (Layout::dense(&ty.shape), WeightSource::Dense),
                };
                (layout, Form::Weight { source, aligned: false })
            }
        };
        Some(Operand { port, form, layout, dtype: ty.dtype })
    }
}
