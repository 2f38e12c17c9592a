//! The result of lowering one op: an action, with the form and the strides of each operand.

use ir_core::{DType, Layout};
use kernels::{Spec, View, WeightFormat};
use ops::Evaluator;

#[derive(Debug)]
pub(crate) struct Lowered {
    pub(crate) action: Action,
    /// In the order that the action takes them.
    pub(crate) inputs: Vec<Operand>,
    pub(crate) outputs: Vec<Operand>,
    pub(crate) scratch_bytes: usize,
    /// The kernel's method, for profiles.
    pub(crate) method: &'static str,
}

#[derive(Debug)]
pub(crate) enum Action {
    Kernel(Spec),
    Reference(reference::Op),
    /// A gather from a table that may be streamed.
    GatherRows,
    /// An op from another crate, which only its own evaluator can run.
    Custom(std::sync::Arc<Evaluator>),
    /// A branch or a loop.
    Control(ops::Flow),
}

/// One of an op's inputs or outputs, as an action takes it.
#[derive(Clone, Debug)]
pub(crate) struct Operand {
    /// Its position among the op's inputs or outputs.
    pub(crate) port: usize,
    pub(crate) form: Form,
    /// Where its elements lie in its buffer, or in its weight segment.
    pub(crate) layout: Layout,
    pub(crate) dtype: DType,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Form {
    /// Its buffer in the arena.
    Arena,
    /// The weight, read in place or from a copy.
    Weight { source: WeightSource, aligned: bool },
    /// The weight as the kernel wants it packed.
    Packed { source: WeightSource, format: Box<WeightFormat> },
}

/// Which bytes a weight's strides refer to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum WeightSource {
    /// The part of the constant from the weight's lowest element to its highest.
    Span,
    /// Its elements in row-major order.
    Dense,
}

/// A kernel with its operands, before the kernel has said whether it takes them.
pub(super) struct KernelCall {
    pub(super) spec: Spec,
    pub(super) inputs: Vec<Operand>,
    pub(super) output: Operand,
}

impl KernelCall {
    pub(super) fn new(spec: impl Into<Spec>, inputs: Vec<Operand>, output: Operand) -> Self {
        Self { spec: spec.into(), inputs, output }
    }
}

impl Operand {
    pub(super) fn view(&self) -> View {
        self.view_at(self.layout.shape())
    }

    /// The view in a run that has these lengths.
    pub(super) fn view_at(&self, shape: &[usize]) -> View {
        View::new(shape, self.layout.strides()).with_offset(self.layout.offset()).with_element(self.dtype)
    }

    /// The same elements in another arrangement.
    pub(super) fn map(&self, change: impl FnOnce(&Layout) -> Option<Layout>) -> Option<Self> {
        Some(Self {
            port: self.port,
            form: self.form.clone(),
            layout: change(&self.layout)?,
            dtype: self.dtype,
        })
    }

    /// The same, if it holds `f32`.
    pub(super) fn floats(self) -> Option<Self> {
        (self.dtype == DType::F32).then_some(self)
    }
}
