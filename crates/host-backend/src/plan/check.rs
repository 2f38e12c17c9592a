//! Telling the checker what the graph means and where the plan puts it.

use ir_core::{Layout, OpId, TensorId};
use memplan::check::{Place, Selection, Step, Trace, ValueId};
use ops::{InPlace, OpKind};
use rustc_hash::FxHashMap;

use super::Plan;
use crate::Error;

/// `order` has the views too, which are no steps.
pub(super) fn check(plan: &Plan, order: &[OpId]) -> Result<(), Error> {
    let graph = &plan.graph;
    let mut trace = Trace::new(plan.arena.bytes);
    let mut values: FxHashMap<TensorId, ValueId> = FxHashMap::default();
    let mut names = Vec::new();
    for (id, tensor) in graph.tensors().filter(|&(id, _)| plan.storage.home(id).is_some()) {
        let ((buffer, layout), size) = (plan.locate(id)?, tensor.dtype().size());
        values.insert(
            id,
            trace.value(Place::strided(
                buffer.start + layout.offset() * size,
                size,
                layout.shape(),
                layout.strides(),
            )),
        );
        names.push(tensor.name());
    }
    let value = |tensor: &TensorId| values.get(tensor).copied();
    graph.inputs().iter().filter_map(value).for_each(|input| trace.given(input));
    graph.outputs().iter().filter_map(|output| value(&output.tensor)).for_each(|output| trace.keep(output));

    let mut steps = plan.steps.iter().enumerate().peekable();
    for &op in order {
        let node = &graph[op];
        if let Some((number, _)) = steps.next_if(|(_, step)| step.op == op) {
            let mut step = node.inputs().iter().filter_map(value).fold(Step::new(), Step::read);
            step = node.outputs().iter().filter_map(value).fold(step, Step::write);
            if let Some(InPlace::Overwrite(input)) = node.op().in_place()
                && let Some((write, read)) = value(&node.outputs()[0]).zip(value(&node.inputs()[input]))
            {
                step = step.overwrite(write, read);
            }
            trace.step(step.scratch(plan.arena.scratch_of(number)));
        } else if let Some(result) = value(&node.outputs()[0]) {
            declare_view(&mut trace, plan, op, result, value)
                .ok_or_else(|| Error::BadPlan(format!("{} is no view", ops::describe(graph, node))))?;
        }
    }
    let step_name = |step: usize| ops::describe(graph, &graph[plan.steps[step].op]);
    trace.check().map_err(|fault| {
        Error::BadPlan(fault.describe(|value| format!("{:?}", names[value.index()]), step_name))
    })
}

/// Says which elements the op picks, as if every tensor were in row-major order.
fn declare_view(
    trace: &mut Trace,
    plan: &Plan,
    op: OpId,
    result: ValueId,
    value: impl Fn(&TensorId) -> Option<ValueId>,
) -> Option<()> {
    let (graph, node) = (&plan.graph, &plan.graph[op]);
    let selection = |layout: Layout| Selection::strided(layout.offset(), layout.strides());
    match node.op().kind() {
        OpKind::View(view) => {
            let source = node.inputs()[0];
            trace.view(
                result,
                value(&source)?,
                selection(view.layout(&Layout::dense(graph[source].shape()))?),
            );
        }
        OpKind::Concat(concat) => {
            let (whole, mut end) = (Layout::dense(graph[node.outputs()[0]].shape()), 0);
            let part = |part: &TensorId| {
                let start = end;
                end += graph[*part].shape()[concat.axis];
                Some((value(part)?, selection(whole.sliced(concat.axis, (start..end).into())?)))
            };
            trace.join(result, node.inputs().iter().map(part).collect::<Option<Vec<_>>>()?);
        }
        _ => return None,
    }
    Some(())
}
