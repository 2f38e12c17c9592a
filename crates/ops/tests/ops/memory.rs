use aliases::Aliases;
use ir_core::{DType, Permutation, Placement, Port, TensorId, TensorType};
use ops::{
    Builder, Call, Custom, Dynamic, DynamicKind, Function, Graph, InPlace, Ir, Op, Operator, OutlineKey,
    Signature, View,
};

use crate::{counting, f32s, floats};

fn insert(
    graph: &mut Graph,
    op: impl Into<Op>,
    mode: Option<InPlace>,
    inputs: &[TensorId],
) -> (ir_core::OpId, TensorId) {
    let op = Builder::new(graph).insert(op.into().with_in_place(mode), inputs).unwrap();
    (op, graph[op].outputs()[0])
}

fn dynamic(kind: DynamicKind, no_overlap: bool) -> Dynamic {
    Dynamic { kind, axes: vec![0], sizes: vec![2], no_overlap }
}

#[test]
fn a_transpose_aliases_only_in_place_and_modifies_nothing() {
    let mut graph = Graph::new("test");
    let x = graph.add_input("x", f32s([2, 3])).unwrap();
    let transpose = || View::Transpose(Permutation::reversal(2));
    let ((copying, copy), (viewing, view)) = (
        insert(&mut graph, transpose(), None, &[x]),
        insert(&mut graph, transpose(), Some(InPlace::View), &[x]),
    );
    let aliases = Aliases::new(&graph).unwrap();
    assert!(aliases.overlap(view, x).unwrap().is_full() && !aliases.overlaps(copy, x).unwrap());
    let [by_copy, by_view] = [copying, viewing].map(|op| aliases.accesses(Port { op, index: 0 }).unwrap());
    assert!(by_copy.read().is_full() && by_view.read().is_empty() && by_view.written().is_empty());
}

#[test]
fn dynamic_ops_in_place_take_all_of_one_input() {
    let mut graph = Graph::new("test");
    let [x, buffer] = [5, 2].map(|len| graph.add_input("", f32s([len])).unwrap());
    let index = graph.add_input("", TensorType::new(DType::U32, [1])).unwrap();
    let (slicing, slice) = insert(
        &mut graph,
        dynamic(DynamicKind::Slice, false),
        Some(InPlace::Overwrite(2)),
        &[x, index, buffer],
    );
    let (zeroing, zeroed) =
        insert(&mut graph, dynamic(DynamicKind::Zero, false), Some(InPlace::Overwrite(0)), &[x, index]);
    let aliases = Aliases::new(&graph).unwrap();
    assert!(aliases.overlap(slice, buffer).unwrap().is_full() && !aliases.overlaps(slice, x).unwrap());
    let of_buffer = aliases.accesses(Port { op: slicing, index: 2 }).unwrap();
    assert!(of_buffer.written().is_full() && of_buffer.read().is_empty());
    assert!(aliases.overlap(zeroed, x).unwrap().is_full());
    assert!(aliases.accesses(Port { op: zeroing, index: 0 }).unwrap().written().is_full());

    let without_buffer =
        Op::from(dynamic(DynamicKind::Slice, false)).with_in_place(Some(InPlace::Overwrite(0)));
    assert!(Builder::new(&mut graph).insert(without_buffer, &[x, index]).is_err());
}

#[test]
fn outline_keys_hold_every_attribute() {
    let mut graph = Graph::new("test");
    let [x, y] = [(); 2].map(|()| graph.add_input("", f32s([2, 2, 2])).unwrap());
    let index = graph.add_input("", TensorType::new(DType::U32, [1])).unwrap();
    let mut key = |op: Op, mode, inputs: &[TensorId], device| {
        let (op, _) = insert(&mut graph, op, mode, inputs);
        graph.set_placement(op, Placement::default().with_virtual_graph(device)).unwrap();
        OutlineKey::of(&graph, op).unwrap()
    };
    let transpose = |axes| View::Transpose(Permutation::new(axes).unwrap()).into();
    let first = key(transpose([1, 0, 2]), Some(InPlace::View), &[x], 0);
    assert_eq!(first, key(transpose([1, 0, 2]), Some(InPlace::View), &[y], 0));
    assert_ne!(first, key(transpose([2, 0, 1]), Some(InPlace::View), &[x], 0));
    assert_ne!(first, key(transpose([1, 0, 2]), None, &[x], 0));
    assert_ne!(first, key(transpose([1, 0, 2]), Some(InPlace::View), &[x], 1));
    let [plain, promised] =
        [false, true].map(|promise| key(dynamic(DynamicKind::Zero, promise).into(), None, &[x, index], 0));
    assert_ne!(plain, promised);
}

#[test]
fn a_call_sums_up_its_callee_and_goes_stale_with_it() {
    let mut ir = Ir::new("test");
    let callee = ir.add_graph("negate the head");
    let parameter = callee.add_input("p", f32s([4])).unwrap();
    let (_, head) = insert(callee, View::Slice(vec![(0..2).into()]), Some(InPlace::View), &[parameter]);
    let (negation, negated) = insert(callee, Function::Neg, Some(InPlace::Overwrite(0)), &[head]);
    callee.add_output("r", negated).unwrap();
    let call = Call::new(callee).unwrap();
    assert_eq!(call.modified()[0].bounding_box().unwrap()[0], 0..2);

    let x = ir.main_mut().add_input("x", f32s([4])).unwrap();
    let (_, by_value) = insert(ir.main_mut(), call.clone(), None, &[x]);
    let (_, by_reference) = insert(ir.main_mut(), call.clone(), Some(InPlace::ByReference), &[x]);
    ir.main_mut().add_output("y", by_reference).unwrap();
    let aliases = Aliases::new(ir.main()).unwrap();
    assert_eq!(
        (aliases.overlap(by_value, x).unwrap().count(), aliases.overlap(by_reference, x).unwrap().count()),
        (0, 2)
    );
    assert_eq!(ops::evaluate(&ir, &[counting([4])]).unwrap(), [floats([2], &[-1.0, -2.0])]);

    ops::verify(&ir).unwrap();
    *ir.graph_mut(call.callee()).unwrap().op_mut(negation).unwrap() = Function::Neg.into();
    assert!(ops::verify(&ir).unwrap_err().to_string().contains("has changed since"));
}

#[test]
fn a_call_whose_results_overlap_is_not_by_reference() {
    let mut ir = Ir::new("test");
    let callee = ir.add_graph("twice");
    let parameter = callee.add_input("p", f32s([4])).unwrap();
    let (_, negated) = insert(callee, Function::Neg, None, &[parameter]);
    ["a", "b"].into_iter().for_each(|name| callee.add_output(name, negated).unwrap());
    let call = Op::from(Call::new(callee).unwrap());
    assert_eq!(call.in_place_modes(&Signature::infer(&*call, [&f32s([4])]).unwrap()), []);
}

/// Widens its input, and claims modes that it cannot have.
struct Boaster<const KIND: u8>;

impl<const KIND: u8> std::fmt::Debug for Boaster<KIND> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.name())
    }
}

impl<const KIND: u8> Operator for Boaster<KIND> {
    fn name(&self) -> &str {
        "Boaster"
    }

    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>, ops::Error> {
        Function::Cast(DType::F64).infer(inputs)
    }

    fn evaluator(&self, signature: &Signature<'_>) -> Result<ops::Evaluator, ops::Error> {
        Function::Cast(DType::F64).evaluator(signature)
    }

    fn in_place_modes(&self, _: &Signature<'_>) -> Vec<InPlace> {
        vec![InPlace::Overwrite(0), InPlace::Overwrite(5), InPlace::View, InPlace::ByReference]
    }
}

#[test]
fn a_custom_op_is_told_apart_by_its_type_and_its_modes_are_checked() {
    let (first, second) = (Custom::new(Boaster::<1>), Custom::new(Boaster::<2>));
    assert!(first == Custom::new(Boaster::<1>) && first != second);
    assert!(first.get::<Boaster<1>>().is_some() && second.get::<Boaster<1>>().is_none());
    let op = Op::from(first);
    assert_eq!(op.in_place_modes(&Signature::infer(&*op, [&f32s([4])]).unwrap()), []);
}
