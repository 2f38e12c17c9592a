//! What the back end promises, case by case.

use std::sync::Arc;

use ipu_backend::{Contents, Error, Options, Program, Simulator};
use ir_core::{DType, Data, Permutation, Placement, TensorId};
use ops::{Concat, Function, Gather, MatMul, Norm, Reduce, ReduceKind, Softmax, View};
use transforms::Budget;

use crate::{Draft, tiny};

/// Layers of `x + tanh(x w + b)`.
fn layers(count: usize, batch: usize, width: usize) -> Draft {
    let mut d = Draft::new(0);
    let mut x = d.input(DType::F32, &[batch, width]);
    for _ in 0..count {
        let (weights, bias) = (d.weight(DType::F32, &[width, width]), d.weight(DType::F32, &[width]));
        let product = d.op(MatMul, &[x, weights]);
        let sum = d.op(Function::Add, &[product, bias]);
        let activated = d.op(Function::Tanh, &[sum]);
        let normal = d.op(Norm { axis: 1, centred: true, epsilon: 0.1.into() }, &[activated]);
        x = d.op(Function::Add, &[x, normal]);
    }
    d.output(x);
    d
}

fn one_op(inputs: &[(DType, &[usize])], build: impl FnOnce(&mut Draft, &[TensorId]) -> TensorId) -> Draft {
    let mut d = Draft::new(0);
    let inputs: Vec<_> = inputs.iter().map(|&(dtype, shape)| d.input(dtype, shape)).collect();
    let result = build(&mut d, &inputs);
    d.output(result);
    d
}

fn ops_of(program: &Program) -> Vec<&str> {
    program.steps().iter().map(|step| &*step.op).collect()
}

#[track_caller]
fn refusal(d: &Draft, options: &Options) -> String {
    d.compile(options).map(drop).unwrap_err().to_string()
}

#[test]
fn views_and_concatenations_take_no_step() {
    let mut d = one_op(&[(DType::F32, &[8, 24])], |d, x| {
        let turned = d.op(View::Transpose(Permutation::reversal(2)), x);
        let flat = d.op(View::Reshape([8, 24].into()), &[turned]);
        d.op(Concat { axis: 1 }, &[flat, x[0]])
    });
    let program = d.check(&tiny(4, 1024));
    assert_eq!((ops_of(&program), program.cycles().total()), (vec!["Input", "Output"], 0));
}

#[test]
fn a_table_that_is_also_read_transposed_is_held_once() {
    let mut d = one_op(&[(DType::I64, &[1])], |d, tokens| {
        let table = d.weight(DType::F32, &[512, 8]);
        let embedded = d.op(Gather { axis: 0 }, &[table, tokens[0]]);
        let turned = d.op(View::Transpose(Permutation::reversal(2)), &[table]);
        d.op(MatMul, &[embedded, turned])
    });
    // No tile could hold one column, nor a second copy of its part.
    let program = d.check(&tiny(16, 1800));
    assert_eq!(program.tiles().iter().map(|tile| tile.weight_bytes).sum::<usize>(), 512 * 8 * 4);
}

#[test]
fn an_index_out_of_range_is_refused_by_whichever_tile_looks() {
    let d = one_op(&[(DType::I64, &[2])], |d, tokens| {
        let table =
            d.graph.add_constant("table", Data::vector((0..1000).map(|value| -(value as f32)).collect()));
        d.op(Gather { axis: 0 }, &[table, tokens[0]])
    });
    let mut simulator = Simulator::new(Arc::new(d.compile(&tiny(8, 1024)).unwrap()), 1).unwrap();
    assert_eq!(simulator.run(&[Data::vector(vec![-1i64, 0])]).unwrap(), [Data::vector(vec![-999f32, -0.0])]);
    let error = simulator.run(&[Data::vector(vec![1000i64, 0])]).unwrap_err();
    assert_eq!(
        error.to_string(),
        "Gather node \"n0\": index 1000 is out of range for an axis of length 1000"
    );
    assert!(matches!(simulator.run(&[]), Err(Error::BadInputs(_))));
}

#[test]
fn a_long_depth_is_cut_and_merged_in_every_type() {
    for dtype in [DType::F32, DType::F16, DType::F64, DType::I32] {
        let mut d = one_op(&[(dtype, &[1, 1024]), (dtype, &[1024, 1])], |d, x| d.op(MatMul, x));
        assert!(ops_of(&d.check(&tiny(32, 1536))).contains(&"MatMul (merge)"), "{dtype}");
    }
}

#[test]
fn a_line_longer_than_a_tile_is_still_reduced_and_normalised() {
    let ops: [ops::Op; 4] = [
        Softmax { axis: 1, log: true }.into(),
        Softmax { axis: 1, log: false }.into(),
        Norm { axis: 1, centred: true, epsilon: 1e-5.into() }.into(),
        Reduce { kind: ReduceKind::Mean, axes: vec![0, 1] }.into(),
    ];
    for op in ops {
        one_op(&[(DType::F32, &[2, 1200])], |d, x| d.op(op, x)).check(&tiny(32, 4096));
    }
}

#[test]
fn weights_that_overflow_one_ipu_are_refused_sharded_or_streamed() {
    let (mut d, mut options) = (layers(8, 2, 48), tiny(8, 8192));
    let Err(Error::DoesNotFit(overflow)) = d.compile(&options) else { panic!("it fitted") };
    assert!(overflow.is_due_to_weights());
    let message = overflow.to_string();
    assert!(["tile ", "of IPU 0", "node \"n", "\"w"].iter().all(|part| message.contains(part)), "{message}");

    options.phases = true;
    let streamed = d.check(&options);
    assert_eq!(streamed.streamed_bytes(), 8 * (48 + 1) * 48 * 4);
    assert!(!streamed.variables().iter().any(|variable| matches!(variable.contents, Contents::Weight(..))));

    options.ipus = 3;
    let sharded = d.check(&options);
    assert_eq!(sharded.streamed_bytes(), 0);
    assert!(sharded.tiles().chunks(8).all(|ipu| ipu.iter().any(|tile| tile.weight_bytes > 0)));
}

#[test]
fn outlining_shares_the_code_of_layers() {
    let (mut d, mut options) = (layers(12, 8, 16), tiny(8, 1 << 16));
    let outlined = d.check(&options);
    options.outline = false;
    let plain = d.check(&options);
    assert!(plain.functions().is_empty() && !outlined.functions().is_empty());
    assert!(2 * outlined.steps().len() < plain.steps().len());
    assert!(outlined.tiles()[0].code_bytes < plain.tiles()[0].code_bytes);
}

#[test]
fn a_pipeline_overlaps_its_stages() {
    let (mut d, mut options) = (layers(8, 32, 32), tiny(4, 1 << 16));
    (options.ipus, options.micro_batches) = (4, 16);
    let pipelined = d.check(&options);
    options.pipeline = false;
    let serial = d.check(&options);
    assert_eq!((pipelined.stages().len(), serial.stages().len()), (4, 1));
    assert!(10 * pipelined.cycles().total() < 4 * serial.cycles().total());
    assert!(pipelined.pipeline_use() > 0.6 && serial.pipeline_use() == 0.25);

    (options.pipeline, options.micro_batches) = (true, 2);
    assert_eq!(refusal(&d, &options), "a pipeline of 4 stages needs at least as many micro-batches, not 2");
}

#[test]
fn data_may_return_to_an_ipu_unless_that_is_an_earlier_stage() {
    let (mut d, mut options) = (layers(3, 4, 8), tiny(4, 1 << 14));
    let ops = d.graph.ops_since(0);
    for (op, ipu) in [(0, 0), (5, 1), (10, 0), (14, 0)] {
        d.graph.set_placement(ops[op], Placement::default().with_virtual_graph(ipu)).unwrap();
    }
    assert!(refusal(&d, &options).contains("MatMul node \"n5\" is on device 1"));
    options.ipus = 2;
    let program = d.check(&options);
    let copies = program.steps().iter().filter(|step| step.op == "DeviceCopy").map(|step| step.ipu);
    assert_eq!(copies.collect::<Vec<_>>(), [1, 0]);
    options.micro_batches = 2;
    assert!(
        refusal(&d, &options).contains("MatMul node \"n10\" is in stage 0, but must follow Add node \"n9\"")
    );
}

#[test]
fn a_machine_that_cannot_exist_is_refused() {
    let d = layers(1, 1, 4);
    for options in [tiny(0, 1024), tiny(usize::MAX, 1024), tiny(4, 0), tiny(4, usize::MAX)] {
        assert!(matches!(d.compile(&options), Err(Error::BadOptions(_))));
    }
    assert!(matches!(d.compile(&tiny(4, 1)), Err(Error::DoesNotFit(_))));
}

#[test]
fn tensors_that_overflow_the_tiles_or_a_budget_are_made_in_pieces() {
    let mut d = one_op(&[(DType::F32, &[64, 4])], |d, x| {
        let [up, down] = [[4, 128], [128, 4]].map(|shape| d.weight(DType::F32, &shape));
        let wide = d.op(MatMul, &[x[0], up]);
        let activated = d.op(Function::Tanh, &[wide]);
        d.op(MatMul, &[activated, down])
    });
    let mut options = tiny(4, 1 << 16);
    let whole = d.check(&options);
    assert!(whole.fit_report().rewrites.is_empty() && whole.max_tile_bytes() > 16 << 10);
    assert!(!d.check(&tiny(4, 14 << 10)).fit_report().rewrites.is_empty());

    options.budget = Budget::Bytes(12 << 10);
    assert!(d.check(&options).max_tile_bytes() <= 12 << 10);
    options.budget = Budget::Min;
    let least = d.check(&options);
    assert!(least.max_tile_bytes() < whole.max_tile_bytes());
    assert!(least.cycles().total() <= 2 * whole.cycles().total());
    options.budget = Budget::Bytes(1000);
    assert!(matches!(d.compile(&options), Err(Error::OverBudget { budget: 1000, least: 1001.., .. })));
}

#[test]
fn the_parts_of_a_half_precision_sum_do_not_overflow() {
    let d = one_op(&[(DType::F16, &[4096])], |d, x| d.op(Reduce { kind: ReduceKind::Sum, axes: vec![0] }, x));
    let filled = |len: usize, value: fn(usize) -> f64| {
        let ty = ir_core::TensorType::new(DType::F16, [len]);
        Data::from_scalars(ty, (0..len).map(|index| value(index).into())).unwrap()
    };
    let input = filled(4096, |index| if index < 2048 { 1000.0 } else { -1000.0 });
    let mut simulator = Simulator::new(Arc::new(d.compile(&tiny(16, 8192)).unwrap()), 1).unwrap();
    assert_eq!(simulator.run(&[input]).unwrap(), [filled(1, |_| 0.0)]);
}
