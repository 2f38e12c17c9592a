//! Micro-batches, sharding, phases and outlining.

use ir_core::{Data, OpId, Placement, TensorType};
use ops::Ir;
use topocons::TopoCons;
use transforms::{Sharding, Transfer, micro_batch, outline, shard, stream_weights};

use crate::{assert_same_values, op_names, parse, random};

/// Layers of five ops, with tensors `p0`, `t0`, `g0`, `m0` and `x1`, then `p1` and so on.
fn layers(count: usize) -> Ir {
    let layer = |n| {
        let (x, next) = (format!("x{n}"), format!("x{}", n + 1));
        format!(
            "w{n} = weight 8,8; p{n} = MatMul {x} w{n}; t{n} = Tanh p{n}; g{n} = Sigmoid p{n}; m{n} = Mul t{n} g{n}; {next} = Add m{n} {x};"
        )
    };
    parse(&format!("x0 = input 4,8; {} y = Identity x{count}", (0..count).map(layer).collect::<String>()))
}

fn maker(ir: &Ir, name: &str) -> OpId {
    ir.main().tensors().find(|(_, tensor)| tensor.name() == name).unwrap().1.producer().unwrap()
}

fn placed(mut ir: Ir, placements: &[(&str, Placement)]) -> Ir {
    for &(name, placement) in placements {
        let op = maker(&ir, name);
        ir.main_mut().set_placement(op, placement).unwrap();
    }
    ir
}

fn device(number: u32) -> Placement {
    Placement::default().with_virtual_graph(number)
}

fn stage(number: u32) -> Placement {
    Placement::default().with_pipeline_stage(number)
}

fn phase(number: u32) -> Placement {
    Placement::default().with_execution_phase(number)
}

fn transfers(ir: &Ir, kind: Transfer) -> Vec<&str> {
    let nodes = ir.main().nodes().filter(|(_, node)| Transfer::of(node.op()) == Some(kind));
    nodes.map(|(_, node)| ir.main()[node.outputs()[0]].name()).collect()
}

fn sharded(before: &Ir, sharding: &Sharding) -> Ir {
    let mut ir = before.clone();
    shard(&mut ir, &TopoCons::new(), sharding).unwrap();
    assert_same_values(before, &ir);
    ir
}

#[test]
fn weights_are_shared_out_evenly_where_little_crosses() {
    let ir = sharded(&layers(6), &Sharding::new(3));
    assert_eq!(transfers(&ir, Transfer::Copy), ["x2_c1", "x4_c2"]);
    assert_eq!(ir.main()[maker(&ir, "p3")].placement(), device(1).with_pipeline_stage(1));
}

#[test]
fn cycles_are_balanced_as_far_as_the_weights_allow() {
    let (before, mut sharding) = (layers(4), Sharding::new(2));
    let costs = [("p0", 3000), ("p1", 1000), ("p2", 1000), ("p3", 1000)];
    sharding.cycles = Some(costs.map(|(name, cycles)| (maker(&before, name), cycles)).into());
    assert_eq!(transfers(&sharded(&before, &sharding), Transfer::Copy), ["x1_c1"]);
    sharding.weight_limit = 2 * 8 * 8 * 4;
    assert_eq!(transfers(&sharded(&before, &sharding), Transfer::Copy), ["x2_c1"]);
}

#[test]
fn a_tensor_is_copied_once_to_a_device_or_handed_through_each_stage() {
    let before =
        parse("x = input 4; a = Neg x; b = Tanh a; c = Add b a; d = Relu b; e = Add d a; y = Add e x");
    let before = placed(before, &[("a", device(0)), ("b", device(1)), ("d", device(2))]);
    let mut sharding = Sharding::new(3);
    assert_eq!(transfers(&sharded(&before, &sharding), Transfer::Copy), ["a_c1", "b_c2", "a_c2", "x_c2"]);
    sharding.pipelined = true;
    assert_eq!(
        transfers(&sharded(&before, &sharding), Transfer::Copy),
        ["a_c1", "b_c2", "a_c2", "x_c1", "x_c2"]
    );
}

#[test]
fn contradictions_are_refused_by_name_and_change_nothing() {
    let cases = [
        (device(0), device(2), "the Tanh that makes \"b\" is on device 2"),
        (
            stage(1),
            stage(0),
            "\"b\" is in stage 0, but must follow the Neg that makes \"a\", which is in stage 1",
        ),
        (
            phase(3),
            phase(2),
            "\"b\" is in phase 2, but must follow the Neg that makes \"a\", which is in phase 3",
        ),
        (stage(0).or(device(0)), stage(0).or(device(1)), "\"b\" are both in stage 0, but on devices 0 and 1"),
    ];
    for (first, second, cause) in cases {
        let before =
            placed(parse("x = input 4; a = Neg x; b = Tanh a; y = Relu b"), &[("a", first), ("b", second)]);
        let mut ir = before.clone();
        let error = shard(&mut ir, &TopoCons::new(), &Sharding::new(2)).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
        assert_eq!(ir.to_string(), before.to_string());
    }
    let crossed = [("y", stage(0).or(phase(1))), ("y2", stage(1).or(phase(0)))];
    let mut ir = placed(parse("x = input 4; y = Neg x; y2 = Tanh x"), &crossed);
    let error = shard(&mut ir, &TopoCons::new(), &Sharding::new(2)).unwrap_err().to_string();
    assert!(error.ends_with("but in a later phase"), "{error}");
}

#[test]
fn each_phase_loads_its_weights_first() {
    let (before, mut constraints) = (layers(4), TopoCons::new());
    let mut ir = sharded(&before, &Sharding::new(1));
    assert_eq!(stream_weights(&mut ir, &mut constraints, 3 * 8 * 8 * 4).unwrap(), 2);
    assert_same_values(&before, &ir);
    assert_eq!(transfers(&ir, Transfer::Load), ["w0_loaded", "w1_loaded", "w2_loaded", "w3_loaded"]);
    assert!(constraints.contains(maker(&ir, "w3_loaded"), maker(&ir, "p2")));
    assert!(constraints.is_tied(maker(&ir, "w2_loaded"), maker(&ir, "w3_loaded")));
    assert!(!constraints.contains(maker(&ir, "w1_loaded"), maker(&ir, "w2_loaded")));
    assert_eq!(ir.main()[maker(&ir, "w3_loaded")].placement().execution_phase, Some(1));
}

#[test]
fn repeated_layers_become_calls_that_keep_their_constraints() {
    let (before, mut constraints) = (layers(4), TopoCons::new());
    for n in 0..4 {
        let [first, second] = ["g", "t"].map(|name| maker(&before, &format!("{name}{n}")));
        constraints.insert_tied(before.main(), first, second).unwrap();
    }
    constraints.insert(before.main(), maker(&before, "t0"), maker(&before, "g2")).unwrap();
    let mut ir = before.clone();
    assert_eq!(outline(&mut ir, &mut constraints, 600).unwrap(), 4);
    assert_same_values(&before, &ir);
    assert_eq!(op_names(&ir), "Call Call Call Call");

    let name = |op: OpId| ir.graph(op.graph()).unwrap()[op].op().name();
    let left: Vec<_> =
        constraints.iter().map(|edge| (name(edge.before), name(edge.after), edge.tied)).collect();
    assert_eq!(left, [("Call", "Call", false), ("Sigmoid", "Tanh", true)]);
    assert!(constraints.contains(maker(&ir, "x1"), maker(&ir, "x3")));
}

#[test]
fn a_run_is_not_outlined_across_phases_nor_with_arguments_too_large() {
    assert_eq!(outline(&mut layers(4), &mut TopoCons::new(), 100).unwrap(), 0);
    let phases: Vec<_> = ["p0", "g0", "p1", "g1", "p2", "g2"].into_iter().zip((0..).map(phase)).collect();
    let mut ir = sharded(&placed(layers(3), &phases), &Sharding::new(1));
    assert_eq!(outline(&mut ir, &mut TopoCons::new(), usize::MAX).unwrap(), 0);
}

#[test]
fn micro_batches_give_the_whole_batch_s_values() {
    let whole = parse(
        "x = input 6,2,4; w = weight 4,4; r = weight 4; e = Expand r [12,4]; f = Reshape x [12,4]; p = MatMul f w
        s = Add p e; t = Transpose s; u = Softmax t axis=0; v = Transpose u; y = Reshape v [6,8]",
    );
    let part = Ir::try_from(micro_batch(whole.main(), 3).unwrap()).unwrap();
    let x = random(whole.main()[whole.main().inputs()[0]].ty(), &mut fastrand::Rng::with_seed(0));
    let y = ops::evaluate(&whole, std::slice::from_ref(&x)).unwrap().remove(0);
    for batch in 0..3 {
        let share = |all: &Data, shape: &[usize]| {
            all.flat_slice(16 * batch..16 * (batch + 1))
                .unwrap()
                .reinterpreted(TensorType::new(all.ty().dtype, shape))
                .unwrap()
        };
        assert_eq!(ops::evaluate(&part, &[share(&x, &[2, 2, 4])]).unwrap(), [share(&y, &[2, 8])]);
    }
}

#[test]
fn what_mixes_micro_batches_is_refused() {
    let cases = [
        ("x = input 3,4; y = Neg x", "the first axis of input \"x\", f32[3,4], does not divide"),
        ("x = input 4,4; y = Softmax x axis=0", "the Softmax that makes \"y\" does not keep them apart"),
        ("x = input 4,4; y = Transpose x", "the Transpose that makes \"y\" does not keep them apart"),
        ("x = input 4,4; t = Neg x; y = MatMul x t", "the MatMul that makes \"y\" does not keep them apart"),
        ("x = input 4,4; w = weight 4,4; y = Add x w", "the weight \"w\" is not the same for each"),
    ];
    for (text, cause) in cases {
        let error = micro_batch(parse(text).main(), 2).unwrap_err().to_string();
        assert!(error.ends_with(cause), "{error}");
    }
}
