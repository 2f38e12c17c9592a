//! Lowering: from an op with layouts to a tuned kernel, or else to its reference evaluation.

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
mod expression;
mod gradients;
mod linear;
mod lowered;
mod masks;
mod operands;
mod parts;
mod quantised;
mod scratch;
mod simple;

use ir_core::{DType, Layout, OpId, TensorId};
use kernels::{Kernel, Machine, Spec};
use ops::{Control, Graph, OpKind, Signature, View};
use runtime::MAX_OPERANDS;
use transforms::{Layouts, Weight};

use expression::Domain;
use linear::WinogradCache;
use lowered::KernelCall;
pub(crate) use lowered::{Action, Form, Lowered, Operand, WeightSource};
use masks::MaskCache;
use operands::Operands;
pub(crate) use parts::Parts;
use scratch::ScratchCache;

use crate::{Error, Options};

/// Finds tuned kernels for one machine.
pub(crate) struct KernelSelector {
    machine: Machine,
    always_pack: bool,
    unpacked: std::collections::BTreeSet<String>,

    least_streamed: Option<usize>,
    masks: MaskCache,
    scratch: ScratchCache,
    winograd: WinogradCache,
}

impl KernelSelector {
    pub(crate) fn new(options: &Options) -> Self {
        Self {
            machine: options.machine.clone(),
            always_pack: options.always_pack,
            unpacked: options.unpacked(),

            least_streamed: options.least_streamed_bytes(),
            masks: MaskCache::default(),
            scratch: ScratchCache::default(),
            winograd: WinogradCache::default(),
        }
    }

    /// The one kernel that does all of these parts with these layouts, if there is one.
    pub(crate) fn select(&self, parts: &Parts<'_>, layouts: &Layouts) -> Option<Lowered> {
        // A weight is copied into row-major order only if the kernel cannot read it where it lies.
        [WeightSource::Span, WeightSource::Dense].into_iter().find_map(|source| {
            let operands = &Operands {
                parts,
                layouts,
                source,
                streams: self.least_streamed.is_some(),
                unpacked: &self.unpacked,
            };
            let plan = |call| self.plan(call, layouts.overwritten);
            if parts.anchor().is_some() {
                return plan(self.call_for_anchor(operands)?);
            }
            [Domain::Floats, Domain::Integers]
                .into_iter()
                .find_map(|domain| plan(simple::elementwise(operands, domain)?))
        })
    }

    /// Whether an op takes so few rows of a streamed table that it is best to read only those.
    pub(crate) fn gathers_rows(&self, parts: &Parts<'_>) -> bool {
        let (graph, [part], &[table, indices]) = (parts.graph(), parts.all(), parts.inputs()) else {
            return false;
        };
        let (ty, is_gather) =
            (graph[table].ty(), matches!(part.kind, OpKind::Gather(ops::Gather { axis: 0 })));
        let is_large = |least: usize| ty.byte_len() >= least.max(part.ty.byte_len()) && !ty.shape.is_ranged();
        let is_table =
            || Weight::of(graph, table).is_some_and(|weight| weight.data.bytes().len() >= ty.byte_len());
        is_gather
            && self.least_streamed.is_some_and(is_large)
            && is_table()
            && matches!(graph[indices].dtype(), DType::I32 | DType::I64)
    }

    fn call_for_anchor(&self, operands: &Operands<'_, '_>) -> Option<KernelCall> {
        let anchor = operands.parts.anchor()?;
        match anchor.kind {
            OpKind::Conv(conv) => linear::conv(operands, anchor, conv, &self.winograd),
            OpKind::MatMul(_) => linear::matmul(operands, anchor, self.always_pack),
            OpKind::IntegerConv(conv) => quantised::conv(operands, anchor, &conv.0),
            OpKind::IntegerMatMul(_) => quantised::matmul(operands, anchor),
            OpKind::BlockMatMul(op) => quantised::block_matmul(operands, anchor, op),
            OpKind::Norm(norm) => simple::norm(operands, anchor, norm),
            OpKind::Reduce(reduce) => simple::reduce(operands, anchor, reduce),
            // Nothing is fused with the ops below.
            _ if operands.parts.all().len() > 1 => None,
            OpKind::Attention(op) => attention::attention(operands, op, &self.masks),
            OpKind::AttentionGradient(op) => attention::gradient(operands, op, &self.masks),
            OpKind::WeightGradient(op) => gradients::weights(operands, op),
            OpKind::MaxPoolIndices(op) => gradients::max_pool_indices(operands, op),
            OpKind::Unpool(op) => gradients::unpool(operands, op),
            OpKind::Pool(pool) => simple::pool(operands, pool),
            OpKind::Gather(_) if self.gathers_rows(operands.parts) => None,
            OpKind::Gather(gather) => quantised::lookup(operands)
                .or_else(|| simple::gather(operands, gather.axis))
                .or_else(|| simple::ranged_gather(operands, gather.axis)),
            OpKind::Append(op) => simple::append(operands, op),
            OpKind::TopK(op) => simple::arg_max(operands, op),
            OpKind::Cumulative(op) => simple::cumulative_sum(operands, op),
            OpKind::Resample(resample) => simple::resample(operands, resample),
            OpKind::Softmax(softmax) => simple::softmax(operands, softmax),
            OpKind::View(View::Copy) => simple::copy(operands),
            _ => None,
        }
    }

    /// Weights have one packing for all sizes. Larger ones must repay themselves in the middle of the range.
    fn packing_for_every_size(&self, spec: Spec, inputs: &[Operand], output: &Operand) -> Spec {
        let middling = |operand: &Operand| {
            operand.view_at(&operand.layout.shape().at(&|own| own.low + (own.high - own.low + 1) / 2))
        };
        let views: Vec<_> = inputs.iter().map(middling).collect();
        match spec.plan(&views, &middling(output), &self.machine).as_ref().map(Kernel::weight_format) {
            Ok(Some(format)) => spec.keeping(format),
            _ => spec,
        }
    }

    /// Asks the kernel whether it takes these operands, so that the rules for strides and for running in place exist
    /// only there.
    fn plan(&self, call: KernelCall, overwritten: Option<usize>) -> Option<Lowered> {
        let KernelCall { mut spec, mut inputs, output } = call;
        let is_allowed = |(position, input): (usize, &Operand)| {
            overwritten != Some(input.port) || spec.may_overwrite(position)
        };
        if !inputs.iter().enumerate().all(is_allowed) {
            return None;
        }
        let is_ranged = inputs.iter().chain([&output]).any(|operand| operand.layout.shape().is_ranged());
        if is_ranged {
            spec = self.packing_for_every_size(spec, &inputs, &output);
        }
        let views: Vec<_> = inputs.iter().map(Operand::view).collect();
        let kernel = spec.plan(&views, &output.view(), &self.machine).ok()?;
        if let Some(format) = kernel.weight_format() {
            spec = if is_ranged { spec.keeping(format) } else { spec };
            let form = &mut inputs[Kernel::PACKED_INPUT].form;
            let Form::Weight { source, .. } = *form else { return None };
            *form = Form::Packed { source, format: Box::new(format.clone()) };
        }
        let (mut scratch_bytes, method) = (kernel.scratch_bytes(), kernel.name());
        if is_ranged {
            scratch_bytes = self.scratch.most(&spec, &inputs, &output, &self.machine);
        }
        Some(Lowered { action: Action::Kernel(spec), inputs, outputs: vec![output], scratch_bytes, method })
    }
}

/// The op's reference evaluation, if the layouts are the row-major ones that it needs.
pub(crate) fn reference(graph: &Graph, op: OpId, layouts: &Layouts) -> Result<Option<Lowered>, Error> {
    let (node, signature) = (&graph[op], Signature::of(graph, op)?);
    let at_node = |error: ops::Error| error.at(ops::describe(graph, node));
    let (scratch_bytes, updated, aligned, action) = match node.op().reference(&signature).map_err(at_node)? {
        Some(own) => (
            runtime::reference_scratch_bytes(&own, signature.inputs().iter().copied(), layouts.overwritten),
            own.updated_input(),
            own.needs_alignment(),
            Action::Reference(own.op().clone()),
        ),
        None => {
            let own = node.op().evaluator(&signature).map_err(at_node)?;
            (own.scratch_bytes(), own.updated_input(), own.needs_alignment(), Action::Custom(own.into()))
        }
    };
    let mut operands = dense_operands(graph, op, layouts, aligned);
    if let (OpKind::Sizes(_) | OpKind::Iota(_), Some([tokens, _])) = (node.op().kind(), &mut operands) {
        tokens.clear();
    }
    let operands = operands.filter(|sides| {
        layouts.overwritten.is_none_or(|input| updated == Some(input))
            && sides.iter().all(|side| side.len() <= MAX_OPERANDS)
    });
    Ok(operands.map(|[inputs, outputs]| Lowered {
        action,
        inputs,
        outputs,
        scratch_bytes,
        method: "reference",
    }))
}

/// A branch or a loop whose bodies need this much scratch, if its operands are in row-major order.
pub(crate) fn control(
    graph: &Graph,
    op: OpId,
    control: &Control,
    layouts: &Layouts,
    scratch_bytes: usize,
) -> Option<Lowered> {
    let (flow, [mut inputs, outputs]) = (control.flow(), dense_operands(graph, op, layouts, true)?);
    // A captured weight that no body reads need not be loaded.
    inputs.retain(|input| {
        let is_used =
            |body: &Graph| body[body.inputs()[input.port + flow.body_inputs() - flow.op_inputs()]].is_used();
        input.port < flow.op_inputs() || control.bodies().iter().any(is_used)
    });
    Some(Lowered { action: Action::Control(flow), inputs, outputs, scratch_bytes, method: "bodies" })
}

/// An op's inputs and outputs, if all are in row-major order.
fn dense_operands(graph: &Graph, op: OpId, layouts: &Layouts, aligned: bool) -> Option<[Vec<Operand>; 2]> {
    let operand = |(port, (&tensor, layout)): (usize, (&TensorId, &Layout))| {
        let (form, layout) = match Weight::of(graph, tensor) {
            Some(_) => {
                (Form::Weight { source: WeightSource::Dense, aligned }, Layout::dense(graph[tensor].shape()))
            }
            None => (Form::Arena, layout.clone()),
        };
        Operand { port, form, layout, dtype: graph[tensor].dtype() }
    };
    let sides = [(graph[op].inputs(), &layouts.inputs), (graph[op].outputs(), &layouts.outputs)];
    let is_dense = layouts.inputs.iter().chain(&layouts.outputs).all(Layout::is_dense);
    is_dense.then(|| {
        sides.map(|(tensors, layouts)| tensors.iter().zip(layouts).enumerate().map(operand).collect())
    })
}
