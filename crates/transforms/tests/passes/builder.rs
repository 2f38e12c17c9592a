use ir_core::{AxisSlice, DType, Data, GraphId, Placement, TensorType};
use ops::{Attribute, Function, InPlace, Ir, OpName, Registry, Request};
use transforms::{Destination, TransformBuilder, inline_calls};

use crate::{assert_same_values, op_names, parse};

fn floats<const N: usize>(shape: [usize; N]) -> TensorType {
    TensorType::new(DType::F32, shape)
}

#[test]
fn every_method_builds_a_model_from_nothing() -> Result<(), transforms::Error> {
    let mut ir = Ir::new("test");
    let mut b = TransformBuilder::new(&mut ir);
    let x = b.input("x", floats([2, 2]))?;
    let w = b.constant("w", Data::vector(vec![1f32, 10.0]))?;
    let turned = b.transpose(x, &[], "turned")?; // [[1, 3], [2, 4]]
    let product = b.matmul(turned, w, "product")?; // [31, 42]
    let row = b.unsqueeze(product, &[0], "row")?;
    let stacked = b.concat(&[x, row], 0, "stacked")?; // [[1, 2], [3, 4], [31, 42]]
    let upside_down =
        b.slice_in_place(stacked, [(0, AxisSlice { start: 2, step: -1, len: 3 })], "upside down")?;
    let columns = b.split(upside_down, 1, &[1, 1])?;
    let sum = b.sum(&[columns[0], columns[1], columns[1]], "sum")?; // [[115], [11], [5]]
    let flat = b.squeeze(sum, &[1], "flat")?;
    let head = b.slice(flat, [(0, 0..2)], "head")?;
    let more = b.add_in_place(head, w, "more")?; // [116, 21]
    let grid = b.add(x, more, "grid")?; // [[117, 23], [119, 25]]
    let totals = b.reduce_sum(grid, &[0], false, "totals")?;
    let column = b.reshape(totals, [2, 1], "column")?;
    let y = b.cast(column, DType::I32, "y")?;
    b.output(y)?;

    let mode = |tensor| b.ir().main()[b.producer(tensor).unwrap()].op().in_place();
    assert_eq!([upside_down, head, more].map(mode), [Some(InPlace::View), None, Some(InPlace::Overwrite(0))]);
    ops::verify(&ir)?;
    assert_eq!(
        ops::evaluate(&ir, &[Data::new([2, 2], vec![1f32, 2.0, 3.0, 4.0])?])?,
        [Data::new([2, 1], vec![236i32, 48])?]
    );
    Ok(())
}

#[test]
fn an_op_can_become_the_producer_of_a_tensor_that_is_already_read() {
    let before = parse("x = input 3; a = Mul x 2; y = Exp a");
    let mut ir = before.clone();
    let mut builder = TransformBuilder::new(&mut ir);
    let [x, a] = ["x", "a"].map(|name| builder.tensor(name).unwrap());
    builder.detach(builder.producer(a).unwrap()).unwrap();
    assert_eq!(builder.producer(a), None);
    assert_eq!(builder.sum(&[x, x], a).unwrap(), a);
    assert_same_values(&before, &ir);
    assert_eq!(op_names(&ir), "Add Exp");
}

#[test]
fn names_are_reserved_across_the_whole_ir() {
    let mut ir = parse("x = input 4");
    let mut builder = TransformBuilder::new(&mut ir);
    assert_eq!(["x", "x", "z", "z"].map(|stem| builder.unique_name(stem)), ["x/1", "x/2", "z", "z/1"]);
    let x = builder.tensor("x").unwrap();
    let parts = [builder.split(x, 0, &[1, 3]).unwrap(), builder.split(x, 0, &[4]).unwrap()].concat();
    assert_eq!(
        parts.iter().map(|&part| builder.ir().main()[part].name()).collect::<Vec<_>>(),
        ["x/part", "x/part/1", "x/part/2"]
    );

    let inner = builder.add_graph("inner");
    builder.enter(inner).unwrap();
    assert_eq!(builder.input("x", floats([1])).unwrap_err().to_string(), "the name \"x\" is taken");
    assert!(builder.producer(parts[0]).is_some());
    assert!(builder.add(x, x, "foreign").is_err());
}

#[test]
fn placement_is_one_value_and_is_not_inherited() {
    let mut ir = parse("x = input 4");
    let mut builder = TransformBuilder::new(&mut ir);
    let (x, there) = (
        builder.tensor("x").unwrap(),
        Placement::default().with_virtual_graph(1).with_pipeline_stage(2).with_execution_phase(3),
    );
    builder.set_placement(there);
    let placed = builder.sum(&[x, x, x], "placed").unwrap();
    builder.set_placement(Placement::default());
    builder.add(placed, placed, "free").unwrap();
    assert_eq!(
        ir.main().nodes().map(|(_, node)| node.placement()).collect::<Vec<_>>(),
        [there, there, Placement::default()]
    );
}

#[test]
fn a_call_that_fails_changes_nothing() {
    let mut ir = parse("x = input 4; odd = input 3");
    let mut builder = TransformBuilder::new(&mut ir);
    let [x, odd] = ["x", "odd"].map(|name| builder.tensor(name).unwrap());
    let later = builder.declare("later", floats([4])).unwrap();
    let reader = builder.op(Function::Neg, &[later], "reader").unwrap();
    let before = builder.ir().to_string();
    let registry = Registry::default();
    let leaky = Request::new(OpName::onnx("LeakyRelu"), [x]);
    let failures = [
        builder.sum(&[x, x, odd], "s").map(drop),
        builder.sum(&[odd, odd], later).map(drop),
        builder.sum(&[x, x, reader], later).map(drop),
        builder.add(x, x, reader).map(drop),
        builder.add(x, x, "odd").map(drop),
        builder.split(x, 0, &[1, 1]).map(drop),
        builder.slice(x, [(0, std::ops::Range { start: 3, end: 1 })], "s").map(drop),
        builder.named_op(&registry, leaky.with("beta", Attribute::Float(1.0)), ["s"]).map(drop),
        builder.multi_output_op(Function::Neg, &[x], [Destination::from(later), "s".into()]).map(drop),
    ];
    assert!(failures.iter().all(Result::is_err), "{failures:?}");
    assert_eq!((builder.ir().to_string(), builder.tensor("s")), (before, None));
}

#[test]
fn any_op_by_its_name() {
    let mut ir = parse("x = input 2,4");
    let mut builder = TransformBuilder::new(&mut ir);
    let (x, registry) = (builder.tensor("x").unwrap(), Registry::default());
    let right = builder.declare("right", floats([2, 2])).unwrap();
    let split = Request::new(OpName::new("ai.onnx", "Split", 11), [x]).with("axis", Attribute::Int(1));
    let halves = builder.named_op(&registry, split, [Destination::from("left"), right.into()]).unwrap();
    let same = builder.named_op(&registry, Request::new(OpName::onnx("Identity"), [x]), ["same"]).unwrap();
    assert_eq!((builder.tensor("left"), halves[1], builder.tensor("x")), (Some(halves[0]), right, Some(x)));
    assert_ne!(same, [x]);
    assert_eq!(op_names(&ir), "Slice Slice Copy");
}

#[test]
fn nested_calls_are_inlined_and_recursion_is_refused() -> Result<(), transforms::Error> {
    let mut ir = parse("x = input 3");
    let mut b = TransformBuilder::new(&mut ir);
    let (square, twice) = (b.add_graph("square"), b.add_graph("twice"));
    b.enter(square)?;
    let p = b.input("p", floats([3]))?;
    let squared = b.op(Function::Mul, &[p, p], "squared")?;
    b.output(squared)?;
    b.enter(twice)?;
    let q = b.input("q", floats([3]))?;
    let once = b.call(square, &[q], ["once"])?;
    let again = b.call(square, &once, ["again"])?;
    b.output(again[0])?;
    b.enter(GraphId::MAIN)?;
    let y = b.call(twice, &[b.tensor("x").unwrap()], ["y"])?;
    b.output(y[0])?;

    let inlined = Ir::try_from(inline_calls(&ir)?)?;
    assert_same_values(&ir, &inlined);
    assert_eq!(op_names(&inlined), "Mul Mul");

    let mut b = TransformBuilder::new(&mut ir);
    b.enter(square)?;
    b.call(twice, &[p], ["endless"])?;
    assert!(inline_calls(&ir).unwrap_err().to_string().contains("calls itself"));
    Ok(())
}

#[test]
fn inlining_keeps_a_parameter_tied_and_merges_placement() -> Result<(), transforms::Error> {
    let mut ir = parse("x = input 1");
    let mut b = TransformBuilder::new(&mut ir);
    let layer = b.add_graph("layer");
    b.enter(layer)?;
    b.set_placement(Placement::default().with_virtual_graph(1));
    let (p, w) = (b.input("p", floats([1]))?, b.parameter("w", Data::vector(vec![2f32]))?);
    let sum = b.add(p, w, "sum")?;
    b.output(sum)?;
    b.enter(GraphId::MAIN)?;
    b.set_placement(Placement::default().with_execution_phase(3));
    let once = b.call(layer, &[b.tensor("x").unwrap()], ["once"])?;
    let y = b.call(layer, &once, ["y"])?;
    b.output(y[0])?;
    let text = inline_calls(&ir)?.to_string();
    assert_eq!(
        (text.matches("parameter").count(), text.matches("@ device 1, phase 3").count()),
        (1, 2),
        "{text}"
    );
    Ok(())
}

#[test]
fn one_result_can_go_to_two_destinations() {
    let mut ir = parse("x = input 2");
    let mut builder = TransformBuilder::new(&mut ir);
    let (mut registry, name) = (Registry::default(), OpName::new("test", "Twice", 1));
    registry
        .register(name.clone(), |builder, node| Ok(vec![builder.apply(Function::Neg, &node.inputs()?)?; 2]));
    let (x, first) = (builder.tensor("x").unwrap(), builder.declare("first", floats([2])).unwrap());
    builder
        .named_op(&registry, Request::new(name, [x]), [Destination::from(first), "second".into()])
        .unwrap();
    assert!(ir.to_string().contains("%second: f32[2] = Copy(%first)"), "{ir}");
}

#[test]
fn generated_names_are_scoped_and_unique() -> Result<(), transforms::Error> {
    let mut ir = Ir::new("test");
    let mut b = TransformBuilder::new(&mut ir);
    let x = b.input("x", floats([2]))?;
    let doubled = b.add(x, x, Destination::Auto)?;
    b.set_scope("loss");
    let first = b.with_scalar(Function::Mul, doubled, 3.0, Destination::Auto)?;
    let second = b.with_scalar(Function::Mul, first, 3.0, Destination::Auto)?;
    let before = b.ir().to_string();
    assert!(b.with_scalar(Function::Mul, x, 3.0, "x").is_err());
    assert_eq!((b.ir().to_string(), b.tensor("loss/constant/2")), (before, None));

    let graph = ir.main();
    assert_eq!(
        [doubled, first, second].map(|tensor| graph[tensor].name()),
        ["Add", "loss/Mul", "loss/Mul/1"]
    );
    assert_eq!(graph[graph[second].producer().unwrap()].name(), "loss/Mul/1");
    Ok(())
}
