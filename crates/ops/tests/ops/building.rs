use ir_core::{DType, TensorType};
use ops::{Builder, Error, Function, Graph, Ir, MatMul, Reduce, ReduceKind, View};

use crate::{counting, f32s, floats};

#[test]
fn small_constants_fold_but_weights_and_parameters_do_not() {
    let mut graph = Graph::new("test");
    let parameter = graph.add_parameter("p", counting([2]));
    let mut builder = Builder::new(&mut graph);
    let (small, large) = (builder.constant(counting([2])), builder.constant(counting([100, 100])));
    let results = [
        builder.apply(Function::Neg, &[small]),
        builder.transpose_matrices(large),
        builder.apply(Function::Neg, &[parameter]),
    ];
    assert_eq!(builder.apply(View::Copy, &[parameter]), Ok(parameter));
    assert_eq!(
        results.map(|result| graph[result.unwrap()].constant().cloned()),
        [Some(floats([2], &[-1.0, -2.0])), None, None]
    );
}

#[test]
fn only_short_lists_are_offered_for_binding() {
    let mut graph = Graph::new("test");
    let list = graph.add_input("list", TensorType::new(DType::I64, [2])).unwrap();
    let data = graph.add_input("data", TensorType::new(DType::I64, [1, 8])).unwrap();
    let mut builder = Builder::new(&mut graph);
    let doubled = builder.apply(Function::Add, &[list, list]).unwrap();
    let largest = builder.apply(Reduce { kind: ReduceKind::Max, axes: vec![1] }, &[data]).unwrap();
    let blamed = |tensor| match builder.known(tensor, "it") {
        Err(Error::NotConstant { inputs, .. }) => inputs,
        other => panic!("{other:?}"),
    };
    assert_eq!((blamed(doubled), blamed(largest)), (vec![list], vec![]));
}

#[test]
fn a_refused_op_leaves_no_trace() {
    let mut graph = Graph::new("test");
    let x = graph.add_input("x", f32s([2, 3])).unwrap();
    let negation = Builder::new(&mut graph).insert(Function::Neg, &[x]).unwrap();
    let before = graph.to_string();
    assert!(Builder::new(&mut graph).insert(MatMul, &[x, x]).is_err());
    assert!(Builder::new(&mut graph).rewrite(negation, View::Reshape([6].into()), &[x]).is_err());
    assert_eq!((graph.to_string(), graph[x].consumers().len()), (before, 1));
}

#[test]
fn the_verifier_finds_an_output_of_the_wrong_type() {
    let mut ir = Ir::new("test");
    let x = ir.main_mut().add_input("x", f32s([2])).unwrap();
    ir.main_mut().add_op(Function::Neg.into(), &[x], [("y", f32s([3]))]).unwrap();
    assert_eq!(
        ops::verify(&ir).unwrap_err().to_string(),
        "the Neg that makes \"y\": it gives [f32[2]], but its outputs are [f32[3]]"
    );
}

#[test]
fn a_body_refuses_the_ids_of_the_graphs_around_it() {
    let mut graph = ops::Graph::new("outer");
    let x = graph.add_input("x", ir_core::TensorType::new(ir_core::DType::I64, [])).unwrap();
    let mut b = ops::Builder::new(&mut graph);
    let negated = |b: &mut ops::Builder<'_>, x| b.apply_all(ops::Function::Neg, &[x]);
    assert!(b.repeat(Some(2), &[x], &[], |b, trip| negated(b, trip.carried[0])).is_ok());
    assert!(b.repeat(Some(2), &[x], &[], |b, _| negated(b, x)).is_err());
    let nested = b.repeat(Some(2), &[x], &[], |b, outer| {
        b.repeat(Some(2), outer.carried, &[], |b, _| negated(b, outer.carried[0]))
    });
    assert!(nested.is_err());
}

#[test]
fn an_op_is_not_asked_about_axes_that_it_lacks() {
    let ty = ir_core::TensorType::new(ir_core::DType::F32, [2, 2]);
    let (op, signature) =
        (ops::Op::from(ops::MatMul), ops::Signature::infer(&ops::MatMul, [&ty, &ty]).unwrap());
    assert_eq!(
        [(0, 0), (5, 0), (0, 2)].map(|(input, axis)| op.reads(&signature, input, axis).is_some()),
        [true, false, false]
    );
}

#[test]
fn a_body_with_wrong_types_and_an_input_that_is_not_there_are_refused() {
    let (mut graph, ty) = (Graph::new("test"), |len| TensorType::new(DType::F32, [len]));
    let x = graph.add_input("x", ty(4)).unwrap();
    let op = graph.add_op(Function::Relu.into(), &[x], [("y", ty(8))]).unwrap();
    graph.add_output("y", graph[op].outputs()[0]).unwrap();
    let refusals = [
        ops::Fused::new(&graph, &[op]).unwrap_err(),
        ops::Control::new(ops::Flow::If, vec![graph.clone(), graph.clone()]).unwrap_err(),
    ];
    assert!(refusals.iter().all(|why| why.to_string().contains("but its outputs are")), "{refusals:?}");
    let used = aliases::Aliasing::uses(graph[op].op(), &[&ty(4)], &[], 1);
    assert_eq!(used, Err(regions::Error::NoSuchInput(1)));
}
