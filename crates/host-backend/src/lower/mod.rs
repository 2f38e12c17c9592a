//! From an op with layouts to something that runs: a tuned kernel, or else its plain evaluation.

/// The variant of `$to` that has the same name as that of `$from`, if it is among those listed.
macro_rules! same_names {
    ($value:expr, $from:ident => $to:ident: $($name:ident)*) => {
        match $value {
            $($from::$name => Some($to::$name),)*
            #[allow(unreachable_patterns)]
            _ => None,
        }
    };
}

mod attention;
mod gradients;
mod linear;
mod operands;
mod parts;
mod program;
mod simple;

use std::sync::Arc;

use ir_core::OpId;
use kernels::Kernel;
use ops::{Evaluator, Graph, OpKind, Signature, View};
use transforms::{Layouts, Weight};

pub(crate) use attention::MaskCache;
pub(crate) use parts::Parts;

use crate::Error;
use crate::plan::Bodies;
use crate::target::Host;
use operands::Operands;
use program::Domain;

/// A plain evaluation's operands are listed on the stack, so their number has a limit.
pub(crate) const MAX_OPERANDS: usize = 16;

#[derive(Debug)]
pub(crate) enum Action {
    Kernel(Box<Kernel>),
    Plain(Evaluator),
    /// A branch or a loop.
    Bodies(Arc<Bodies>),
}

/// What is passed for one of an action's inputs.
#[derive(Clone, Debug)]
pub(crate) struct Argument {
    /// Which of the op's inputs it is.
    pub(crate) input: usize,
    pub(crate) form: Form,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Form {
    /// Its buffer in the arena.
    Arena,
    /// Nothing, since the output already holds it.
    Overwritten,
    /// The weight, read in place or from a copy.
    Weight { source: WeightSource, aligned: bool },
    /// The weight as the kernel wants it packed.
    Packed { source: WeightSource, format: Box<kernels::WeightFormat> },
}

/// Which bytes a weight's strides refer to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum WeightSource {
    /// The stretch of the constant from the weight's lowest element to its highest.
    Span,
    /// Its elements in row-major order.
    Dense,
}

#[derive(Debug)]
pub(crate) struct Lowered {
    pub(crate) action: Action,
    pub(crate) arguments: Vec<Argument>,
}

impl Lowered {
    pub(crate) fn scratch_bytes(&self) -> usize {
        match &self.action {
            Action::Kernel(kernel) => kernel.scratch_bytes(),
            Action::Plain(evaluator) => evaluator.scratch_bytes(),
            Action::Bodies(bodies) => bodies.scratch_bytes(),
        }
    }
}

/// The one kernel that does all of these parts with these layouts, if there is one.
pub(crate) fn tuned(host: &Host, parts: &Parts<'_>, layouts: &Layouts) -> Option<Lowered> {
    // A weight is copied into row-major order only if the kernel cannot read it where it lies.
    [WeightSource::Span, WeightSource::Dense].into_iter().find_map(|source| {
        let mut operands = Operands::new(parts, layouts, source);
        let kernel = match parts.anchor() {
            None => simple::elementwise(host, &mut operands, Domain::Floats).or_else(|| {
                operands = Operands::new(parts, layouts, source);
                simple::elementwise(host, &mut operands, Domain::Integers)
            }),
            Some(anchor) => match anchor.kind {
                OpKind::Conv(conv) => linear::conv(host, &mut operands, anchor, conv),
                OpKind::MatMul(_) => linear::matmul(host, &mut operands, anchor),
                OpKind::Norm(norm) => simple::norm(host, &mut operands, anchor, norm),
                OpKind::Reduce(reduce) => simple::reduce(host, &mut operands, anchor, reduce),
                _ if parts.all().len() > 1 => None,
                OpKind::Attention(op) => attention::attention(host, &mut operands, op),
                OpKind::AttentionGradient(op) => gradients::attention(host, &mut operands, op),
                OpKind::WeightGradient(op) => gradients::weights(host, &mut operands, op),
                OpKind::MaxPoolIndices(op) => gradients::winners(host, &mut operands, op),
                OpKind::Unpool(op) => gradients::unpool(host, &mut operands, op),
                OpKind::Pool(pool) => simple::pool(host, &mut operands, pool),
                OpKind::Gather(gather) => simple::gather(host, &mut operands, gather.axis),
                OpKind::Resample(resample) => simple::resample(host, &mut operands, resample),
                OpKind::Softmax(softmax) => simple::softmax(host, &mut operands, softmax),
                OpKind::View(View::Copy) => simple::copy(host, &mut operands),
                _ => None,
            },
        }?;
        operands.finish(kernel)
    })
}

/// The op's plain evaluation, if the layouts are the row-major ones that it needs.
pub(crate) fn plain(graph: &Graph, op: OpId, layouts: &Layouts) -> Result<Option<Lowered>, Error> {
    let node = &graph[op];
    let evaluator = node
        .op()
        .evaluator(&Signature::of(graph, op)?)
        .map_err(|error| error.at(ops::describe(graph, node)))?;
    let fits = layouts.inputs.iter().chain(&layouts.outputs).all(|layout| layout.is_dense())
        && layouts.overwritten.is_none_or(|input| evaluator.updated_input() == Some(input))
        && node.inputs().len().max(node.outputs().len()) <= MAX_OPERANDS;
    let argument = |(input, &tensor)| {
        let form = match Weight::of(graph, tensor) {
            Some(_) => Form::Weight { source: WeightSource::Dense, aligned: evaluator.needs_alignment() },
            None if layouts.overwritten == Some(input) => Form::Overwritten,
            None => Form::Arena,
        };
        Argument { input, form }
    };
    let arguments = node.inputs().iter().enumerate().map(argument).collect();
    Ok(fits.then_some(Lowered { action: Action::Plain(evaluator), arguments }))
}
