//! The CPU, as the passes see it.

use std::cell::RefCell;
use std::sync::Arc;

use ir_core::{Layout, OpId, Permutation, Shape};
use ops::{Control, Graph, OpKind};
use rustc_hash::FxHashMap;
use transforms::{Layouts, Target, Weight};

use crate::graph_plan::GraphPlan;
use crate::lower::{self, Action, KernelSelector, Lowered, Operand, Parts};
use crate::weights::segment_bytes;
use crate::{Error, Options};

pub(crate) struct Host {
    kernels: KernelSelector,
    least_streamed: Option<usize>,
    /// The plans of each branch's or loop's bodies. They are made first, since they decide that step's scratch.
    pub(crate) bodies: RefCell<FxHashMap<Control, Arc<[GraphPlan]>>>,
}

impl Host {
    pub(crate) fn new(options: &Options) -> Self {
        Self {
            kernels: KernelSelector::new(options),
            least_streamed: options.least_streamed_bytes(),
            bodies: RefCell::default(),
        }
    }

    /// Whether one tuned kernel can do all of these parts.
    pub(crate) fn has_kernel(&self, parts: &Parts<'_>) -> bool {
        self.kernels.select(parts, &kernel_layouts(parts, &[])).is_some()
    }

    /// How an op runs with these layouts. An op that has a kernel never falls back to the reference evaluation
    /// because of its strides: it gets a copy instead.
    pub(crate) fn lower(&self, graph: &Graph, op: OpId, layouts: &Layouts) -> Result<Option<Lowered>, Error> {
        if let OpKind::Control(control) = graph[op].op().kind() {
            // The two bodies of a branch share their bytes.
            let bodies = self.bodies.borrow();
            let scratch_bytes =
                bodies.get(control).and_then(|plans| plans.iter().map(|plan| plan.arena.bytes).max());
            return Ok(scratch_bytes.and_then(|bytes| lower::control(graph, op, control, layouts, bytes)));
        }
        let parts = Parts::of_op(graph, op);
        let lowered = match self.kernels.select(&parts, layouts) {
            None if !self.has_kernel(&parts) => lower::reference(graph, op, layouts)?,
            tuned => tuned,
        };
        let Some(mut lowered) = lowered else { return Ok(None) };
        if self.kernels.gathers_rows(&parts) {
            (lowered.action, lowered.method) = (Action::GatherRows, "gather rows");
            lowered.scratch_bytes = self.staged_bytes(graph, op, &lowered.inputs[1..]);
        } else {
            lowered.scratch_bytes =
                lowered.scratch_bytes.saturating_add(self.staged_bytes(graph, op, &lowered.inputs));
        }
        Ok(Some(lowered))
    }

    /// The bytes that an op would stream as a step of its own.
    pub(crate) fn loaded_bytes(&self, graph: &Graph, op: OpId) -> usize {
        let (parts, stored) = (Parts::of_op(graph, op), transforms::stored_bytes(graph, op));
        let is_small = self.least_streamed.is_none_or(|least| stored < least);
        if is_small
            || matches!(graph[op].op().kind(), OpKind::Control(_))
            || self.kernels.gathers_rows(&parts)
        {
            return 0;
        }
        let tuned = self.kernels.select(&parts, &kernel_layouts(&parts, &[]));
        stored.max(tuned.map_or(0, |lowered| self.staged_bytes(graph, op, &lowered.inputs)))
    }

    /// The scratch for streaming the weights among some inputs.
    fn staged_bytes(&self, graph: &Graph, op: OpId, inputs: &[Operand]) -> usize {
        let Some(least) = self.least_streamed else { return 0 };
        let sizes = inputs
            .iter()
            .filter_map(|input| segment_bytes(graph, graph[op].inputs()[input.port], &input.form));
        sizes.filter(|&bytes| bytes >= least).map(runtime::staging_bytes).fold(0, usize::saturating_add)
    }
}

impl Target for Host {
    fn preferred_layouts(
        &self,
        graph: &Graph,
        op: OpId,
        inputs: &[Layout],
    ) -> Result<Layouts, ir_core::Error> {
        let parts = Parts::of_op(graph, op);
        if !self.has_kernel(&parts) {
            return Layouts::dense(graph, op);
        }
        // An output is in row-major order, and what is resampled into it is the smaller one to copy.
        let resamples =
            matches!(graph[op].op().kind(), OpKind::Resample(_) | OpKind::Gather(_) | OpKind::Append(_));
        Ok(kernel_layouts(
            &parts,
            if resamples && graph[graph[op].outputs()[0]].is_output() { &[] } else { inputs },
        ))
    }

    fn scratch_bytes(&self, graph: &Graph, op: OpId, layouts: &Layouts) -> Option<usize> {
        Some(self.lower(graph, op, layouts).ok()??.scratch_bytes)
    }
}

/// The layouts that a tuned kernel likes: one order of axes, for the result and every input.
fn kernel_layouts(parts: &Parts<'_>, present: &[Layout]) -> Layouts {
    let shape = &parts.result().shape;
    let rank = shape.len();
    let in_arena =
        parts.inputs().iter().zip(present).filter(|&(&input, _)| Weight::of(parts.graph(), input).is_none());
    let leader =
        in_arena.map(|(_, layout)| layout).find(|layout| layout.shape() == shape && !layout.repeats());
    let followed = leader.map_or_else(|| Permutation::identity(rank), Layout::axis_order);
    let with_last = |order: &Permutation, last: usize| {
        let position = order.inverse();
        Permutation::sorted_by_key(rank, |axis| (axis == last, position[axis]))
    };
    let order = match parts.anchor().map(|anchor| anchor.kind) {
        Some(
            OpKind::Conv(_)
            | OpKind::IntegerConv(_)
            | OpKind::Pool(_)
            | OpKind::WeightGradient(_)
            | OpKind::MaxPoolIndices(_)
            | OpKind::Unpool(_),
        ) => with_last(&Permutation::identity(rank), 1),
        Some(OpKind::Softmax(ops::Softmax { axis, .. }) | OpKind::Norm(ops::Norm { axis, .. })) => {
            with_last(&followed, *axis)
        }
        Some(_) if parts.is_lookup() => followed,
        Some(OpKind::Resample(_) | OpKind::Gather(_) | OpKind::TopK(_) | OpKind::Append(_)) => {
            let source = present.first().filter(|layout| layout.shape().len() == rank && !layout.repeats());
            source.map_or_else(|| Permutation::identity(rank), Layout::axis_order)
        }
        None | Some(OpKind::View(_) | OpKind::Cumulative(_)) => followed,
        Some(_) => Permutation::identity(rank),
    };
    let laid_out = |shape: &Shape| Layout::ordered(shape, &order).unwrap_or_else(|| Layout::dense(shape));
    // Weights that are trained lie in row-major order, and the update reads their gradient beside them.
    let is_of_weights = matches!(parts.anchor().map(|anchor| anchor.kind), Some(OpKind::WeightGradient(_)));
    Layouts::new(
        parts.inputs().iter().map(|&input| laid_out(parts.graph()[input].shape())).collect(),
        vec![if is_of_weights { Layout::dense(shape) } else { laid_out(shape) }],
    )
}
