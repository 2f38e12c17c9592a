use ir_core::{Data, TensorId};
use ops::Attribute::{self, Int};
use ops::{Builder, Error, Function, Graph, Ir, OpName, Registry, Request, Subgraph};

use crate::{counting, floats};

fn build(
    graph: &mut Graph,
    name: &str,
    inputs: &[TensorId],
    attributes: &[(&str, Attribute)],
) -> Result<TensorId, Error> {
    let request = Request::new(OpName::onnx(name), inputs.to_vec());
    let request =
        attributes.iter().fold(request, |request, (name, value)| request.with(*name, value.clone()));
    Ok(Registry::default().build(&mut Builder::new(graph), &request)?[0])
}

#[test]
fn a_sequence_is_resolved_as_it_is_built() -> Result<(), Error> {
    let (mut ir, value) = (Ir::new("test"), counting([3, 2]));
    let graph = ir.main_mut();
    let x = graph.add_input("x", value.ty().clone())?;
    let [first, last, beyond] = [0i64, -1, 3].map(|position| graph.add_constant("", Data::scalar(position)));
    let rows = build(graph, "SplitToSequence", &[x], &[("keepdims", Int(0))])?;
    let bottom = build(graph, "SequenceAt", &[rows, last], &[])?;
    let rest = build(graph, "SequenceErase", &[rows], &[])?;
    let turned = build(graph, "SequenceInsert", &[rest, bottom, first], &[])?;
    let adding =
        Subgraph::new(Vec::new(), 1, |graph, inputs, _| Builder::new(graph).apply_all(Function::Add, inputs));
    let sums = build(graph, "SequenceMap", &[turned, bottom], &[("body", Attribute::Graph(adding))])?;
    let stacked = build(graph, "ConcatFromSequence", &[sums], &[("axis", Int(-1)), ("new_axis", Int(1))])?;
    let len = build(graph, "SequenceLength", &[rest], &[])?;
    let refusal = build(graph, "SequenceAt", &[rows, beyond], &[]).unwrap_err();
    assert_eq!(refusal.to_string(), "position 3 is out of range for a sequence of 3");
    graph.add_output("stacked", stacked)?;
    graph.add_output("len", len)?;

    let mut leaking = ir.clone();
    leaking.main_mut().add_output("rows", rows)?;
    assert!(
        ops::evaluate(&leaking, std::slice::from_ref(&value))
            .unwrap_err()
            .to_string()
            .contains("enters or leaves")
    );
    ir.main_mut().prune();
    assert_eq!(
        ops::evaluate(&ir, &[value])?,
        [floats([2, 3], &[10.0, 6.0, 8.0, 12.0, 8.0, 10.0]), Data::scalar(2i64)]
    );
    Ok(())
}
