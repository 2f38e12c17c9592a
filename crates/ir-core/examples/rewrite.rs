//! Builds a graph over an op type of your own, rewrites it, and prints it as text and DOT.
//!
//! Run it with `cargo run -p popfit-ir-core --example rewrite`.

use std::fmt;

use ir_core::{DType, Data, Error, Graph, Port, TensorId, TensorType};

#[derive(Debug, PartialEq)]
enum Op {
    Neg,
    Add,
}

impl fmt::Display for Op {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

/// What `tensor` is the negation of, if it is one.
fn negated(graph: &Graph<Op>, tensor: TensorId) -> Option<TensorId> {
    let producer = &graph[graph[tensor].producer()?];
    (*producer.op() == Op::Neg).then(|| producer.inputs()[0])
}

fn cancel_double_negations(graph: &mut Graph<Op>) -> Result<(), Error> {
    for op in graph.topological_order() {
        let result = graph[op].outputs()[0];
        if let Some(original) = negated(graph, result).and_then(|inner| negated(graph, inner)) {
            graph.replace_uses(result, original)?;
        }
    }
    graph.prune();
    graph.verify()
}

fn main() -> Result<(), Error> {
    let ty = TensorType::new(DType::F32, [2]);
    let mut graph = Graph::new("example");
    let mut x = graph.add_input("x", ty.clone())?;
    for name in ["minus_x", "x_again"] {
        let neg = graph.add_op(Op::Neg, &[x], [(name, ty.clone())])?;
        x = graph[neg].outputs()[0];
    }
    let bias = graph.add_constant("bias", Data::vector(vec![1.0_f32, 2.0]));
    let add = graph.add_op(Op::Add, &[x, bias], [("sum", ty)])?;
    let sum = graph[add].outputs()[0];
    graph.add_output("y", sum)?;
    println!("{graph}");

    if let Err(refusal) = graph.set_input(Port { op: add, index: 1 }, sum) {
        println!("A bad edit changes nothing: {refusal}\n");
    }

    cancel_double_negations(&mut graph)?;
    println!("{graph}\n{}", graph.to_dot());
    Ok(())
}
