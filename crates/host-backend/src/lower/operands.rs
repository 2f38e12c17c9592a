//! Collecting a kernel's inputs, in the order that it takes them.

use ir_core::{DType, Layout, TensorType};
use kernels::{Element, Kernel, View};
use transforms::{Layouts, Weight};

use super::parts::{Parts, Value};
use super::{Action, Argument, Form, Lowered, WeightSource};

pub(super) fn element(dtype: DType) -> Option<Element> {
    same_names!(dtype, DType => Element: F16 BF16 F32 F64 Bool U8 I8 U16 I16 U32 I32 U64 I64)
}

/// A layout as a kernel takes it.
#[derive(Clone)]
pub(super) struct Strided {
    pub(super) layout: Layout,
    pub(super) dtype: DType,
}

impl Strided {
    pub(super) fn view(&self) -> View {
        let Self { layout, dtype } = self;
        let view = View::new(&layout.shape()[..], layout.strides()).with_offset(layout.offset());
        // No kernel takes elements of no size.
        match element(*dtype) {
            Some(element) => view.with_element(element),
            None => view.with_element_bytes(0),
        }
    }

    pub(super) fn map(&self, change: impl FnOnce(&Layout) -> Option<Layout>) -> Option<Self> {
        Some(Self { layout: change(&self.layout)?, dtype: self.dtype })
    }

    /// The same, if it holds `f32`.
    pub(super) fn floats(self) -> Option<Self> {
        (self.dtype == DType::F32).then_some(self)
    }
}

pub(super) struct Operands<'a, 'g> {
    pub(super) parts: &'a Parts<'g>,
    layouts: &'a Layouts,
    source: WeightSource,
    arguments: Vec<Argument>,
}

impl<'a, 'g> Operands<'a, 'g> {
    pub(super) fn new(parts: &'a Parts<'g>, layouts: &'a Layouts, source: WeightSource) -> Self {
        Self { parts, layouts, source, arguments: Vec::new() }
    }

    pub(super) fn weight(&self, value: Value) -> Option<Weight<'g>> {
        Weight::of(self.parts.graph(), self.parts.tensor(value)?)
    }

    pub(super) fn ty(&self, value: Value) -> Option<&'g TensorType> {
        Some(self.parts.graph()[self.parts.tensor(value)?].ty())
    }

    pub(super) fn output(&self) -> Strided {
        Strided { layout: self.layouts.outputs[0].clone(), dtype: self.parts.result().dtype }
    }

    /// Makes an input of the whole the kernel's next input.
    pub(super) fn take(&mut self, value: Value) -> Option<Strided> {
        let Value::Input(input) = value else { return None };
        let ty = self.ty(value)?;
        let (layout, form) = match self.weight(value) {
            None => (self.layouts.inputs[input].clone(), Form::Arena),
            Some(weight) => {
                let (layout, source) = match weight.layout().filter(|_| self.source == WeightSource::Span) {
                    Some(layout) => (layout.rebased(), WeightSource::Span),
                    None => (Layout::dense(&ty.shape), WeightSource::Dense),
                };
                (layout, Form::Weight { source, aligned: false })
            }
        };
        self.arguments.push(Argument { input, form });
        Some(Strided { layout, dtype: ty.dtype })
    }

    /// As [`take`](Self::take), for an input that the kernel still reads after it has begun to write.
    pub(super) fn take_intact(&mut self, value: Value) -> Option<Strided> {
        self.take(value).filter(|_| self.layouts.overwritten.map(Value::Input) != Some(value))
    }

    /// A kernel that wants its weights packed takes them as input 1.
    pub(super) fn finish(mut self, kernel: Kernel) -> Option<Lowered> {
        if let Some(format) = kernel.weight_format() {
            let form = &mut self.arguments.get_mut(1)?.form;
            let Form::Weight { source, .. } = *form else { return None };
            *form = Form::Packed { source, format: Box::new(format.clone()) };
        }
        Some(Lowered { action: Action::Kernel(kernel.into()), arguments: self.arguments })
    }
}
