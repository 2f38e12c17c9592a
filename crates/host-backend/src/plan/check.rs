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
    for (id, tensor) in graph.tensors().filter(|&(id, _)| plan.storage.location(id).is_some()) {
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
    for state in &plan.options.storage.states {
        let output = graph.outputs().iter().find(|output| output.name == state.output);
        if output.map(|output| plan.locate(output.tensor)).transpose()? != Some(plan.locate(state.input)?) {
            return Err(Error::BadPlan(format!("the state {:?} does not end up in its input", state.output)));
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

#[cfg(test)]
mod tests {
    use ir_core::{DType, TensorType};
    use kernels::Machine;
    use ops::{Builder, Function, Graph, MatMul, Softmax};

    use super::*;

    /// A softmax overwrites `x` once a product has read it, and the two results are multiplied.
    fn sound_plan() -> Plan {
        let mut graph = Graph::new("test");
        let [x, w] =
            ["x", "w"].map(|name| graph.add_input(name, TensorType::new(DType::F32, [16, 16])).unwrap());
        let mut builder = Builder::new(&mut graph);
        let product = builder.apply(MatMul, &[x, w]).unwrap();
        let weights = builder.apply(Softmax { axis: 1, log: false }, &[x]).unwrap();
        let both = builder.apply(MatMul, &[product, weights]).unwrap();
        let y = builder.apply(Function::Sin, &[both]).unwrap();
        graph.add_output("y", y).unwrap();
        Plan::new(graph, &crate::Options::new(Machine::detect()), &mut Default::default()).unwrap()
    }

    fn verdict(plan: &Plan) -> Result<(), String> {
        check(plan, &plan.steps.iter().map(|step| step.op).collect::<Vec<_>>())
            .map_err(|error| error.to_string())
    }

    #[test]
    fn any_buffer_moved_onto_a_live_one_is_caught() {
        let buffers = sound_plan().arena.buffers;
        assert_eq!(verdict(&sound_plan()), Ok(()));
        let mut tried = 0;
        for (moved, onto) in
            (0..buffers.len()).flat_map(|a| (0..buffers.len()).map(move |b| (a, b))).filter(|(a, b)| a != b)
        {
            if buffers[moved].live_range.clone().any(|moment| buffers[onto].live_range.contains(&moment)) {
                let mut plan = sound_plan();
                let last_element = buffers[onto].bytes.end - 4;
                plan.arena.buffers[moved].bytes = last_element..last_element + buffers[moved].bytes.len();
                plan.arena.bytes *= 2;
                assert!(verdict(&plan).is_err(), "buffer {moved} on buffer {onto}");
                tried += 1;
            }
        }
        assert!(tried >= 10);
    }

    #[test]
    fn an_overwrite_before_the_last_read_is_caught() {
        let mut plan = sound_plan();
        assert_eq!(plan.graph[plan.steps[1].op].op().in_place(), Some(InPlace::Overwrite(0)));
        plan.steps.swap(0, 1);
        plan.arena.scratch.swap(0, 1);
        assert!(verdict(&plan).unwrap_err().contains("\"x\" is still needed, but the Softmax"));
    }

    #[test]
    fn an_arena_that_is_too_short_is_caught() {
        let mut plan = sound_plan();
        plan.arena.bytes -= 1;
        assert!(verdict(&plan).unwrap_err().contains("outside the arena"));
    }
}
