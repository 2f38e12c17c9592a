//! Subgraphs, the verifier, and the text and DOT forms.

use ir_core::{DType, Data, Error, Graph, GraphId, Ir, OpId, Placement, Subgraphs, TensorType};

struct Call(GraphId);

impl Subgraphs for Call {
    fn subgraphs(&self) -> &[GraphId] {
        std::slice::from_ref(&self.0)
    }
}

fn byte() -> TensorType {
    TensorType::new(DType::U8, [])
}

fn call(ir: &mut Ir<Call>, caller: GraphId, callee: GraphId) -> OpId {
    ir.graph_mut(caller).unwrap().add_op(Call(callee), &[], [("result", byte())]).unwrap()
}

#[test]
fn callees_come_first_and_recursion_names_a_graph_that_recurs() {
    let mut ir = Ir::new("main");
    let [a, b, c] = ["a", "b", "c"].map(|name| ir.add_graph(name).id());
    for (caller, callee) in [(GraphId::MAIN, c), (c, a), (a, b)] {
        call(&mut ir, caller, callee);
    }
    assert_eq!(ir.callees_first(), Ok(vec![b, a, c, GraphId::MAIN]));
    call(&mut ir, b, a);
    assert!(matches!(ir.verify(), Err(Error::Recursion(graph)) if graph == a || graph == b));
}

#[test]
fn ids_of_another_graph_are_refused() {
    let mut ir = Ir::new("main");
    let sub = ir.add_graph("sub").id();
    let (_, inner) = (call(&mut ir, GraphId::MAIN, sub), call(&mut ir, sub, sub));
    let tensor = ir.graph(sub).unwrap()[inner].outputs()[0];
    assert_eq!(ir.main_mut().remove_op(inner).err(), Some(Error::NoSuchOp(inner)));
    assert_eq!(ir.main_mut().add_output("y", tensor), Err(Error::NoSuchTensor(tensor)));

    let mut alone = Ir::new("alone");
    call(&mut alone, GraphId::MAIN, sub);
    assert_eq!(alone.verify(), Err(Error::NoSuchGraph(sub)));
}

#[test]
fn the_verifier_finds_a_used_tensor_with_no_value() {
    let mut graph = Graph::new("main");
    let late = graph.add_pending("late", byte()).unwrap();
    assert_eq!(graph.verify(), Ok(()));
    graph.add_output("y", late).unwrap();
    assert_eq!(graph.verify(), Err(Error::Undefined("late".into())));
    graph.add_op_into("make", &[], &[late]).unwrap();
    assert_eq!(graph.verify(), Ok(()));
}

/// Names that repeat, are empty, or look like syntax.
fn awkward() -> Graph<&'static str> {
    let mut graph = Graph::new("a {\n}");
    let inputs = [
        graph.add_input("x", byte()).unwrap(),
        graph.add_constant("x", Data::scalar(1_u8)),
        graph.add_parameter("x#0", Data::scalar(1_u8)),
    ];
    let op = graph.add_op("f", &inputs, [("", byte()), ("\"]; 0 -> 0 \\", byte())]).unwrap();
    graph.set_placement(op, Placement::default().with_virtual_graph(1).with_execution_phase(2)).unwrap();
    graph.set_priority(op, -1.5).unwrap();
    graph.add_output("y\nz", graph[op].outputs()[1]).unwrap();
    graph
}

#[test]
fn no_name_passes_for_syntax_in_text() {
    let expected = r#"graph "a {\n}" {
  input %x#0: u8[]
  constant %x#1: u8[]
  parameter %"x#0": u8[]
  %"": u8[], %"\"]; 0 -> 0 \\": u8[] = f(%x#0, %x#1, %"x#0") @ device 1, phase 2 @ priority -1.5
  output "y\nz" = %"\"]; 0 -> 0 \\"
}
"#;
    assert_eq!(awkward().to_string(), expected);
}

#[test]
fn no_name_passes_for_syntax_in_dot() {
    let dot = awkward().to_dot().replace("\\\\", "").replace("\\\"", "");
    assert!(dot.lines().all(|line| matches!(line.matches('"').count(), 0 | 2)), "{dot}");
    let outside_quotes: String = dot.split('"').step_by(2).collect();
    assert_eq!((outside_quotes.matches("->").count(), outside_quotes.matches("label").count()), (4, 4 + 5));
}

#[test]
fn a_graph_in_another_ones_slot_is_refused() {
    let mut ir = Ir::<Call>::new("main");
    let id = ir.add_graph("callee").id();
    *ir.graph_mut(id).unwrap() = Graph::new("stranger");
    assert_eq!(ir.verify(), Err(Error::NoSuchGraph(id)));
    assert!(ir.graph(id).is_err());
}
