use ir_core::{Layout, OpId, Placement};
use ops::{Graph, Ir, OpKind};
use transforms::{Layouts, State, Storage, StorageOptions, Target, TransformBuilder};

use crate::{assert_same_values, parse};

/// Takes any strides, except that a softmax needs row-major operands.
pub(crate) struct Toy;

impl Target for Toy {
    fn scratch_bytes(&self, graph: &Graph, op: OpId, layouts: &Layouts) -> Option<usize> {
        let is_dense = layouts.inputs.iter().chain(&layouts.outputs).all(|layout| layout.is_dense());
        (is_dense || !matches!(graph[op].op().kind(), OpKind::Softmax(_))).then_some(0)
    }
}

/// The ops that do work, in order, and the peak in elements. An output `y_h` is kept as a state in the input `h`.
fn planned(before: &Ir) -> (String, u64) {
    let (mut after, mut options) = (before.clone(), StorageOptions::default());
    let input = |name: &str| {
        before.main().inputs().iter().copied().find(|&input| before.main()[input].name() == name)
    };
    let outputs = before.main().outputs().iter();
    options.states = outputs
        .filter_map(|output| Some(State::new(&output.name, input(output.name.strip_prefix("y_")?)?)))
        .collect();
    let storage = Storage::plan(after.main_mut(), &Toy, &options).unwrap();
    assert_same_values(before, &after);
    let graph = after.main();
    for output in graph.outputs() {
        let state = output.name.strip_prefix("y_").and_then(input);
        assert!(storage.location(output.tensor).unwrap().layout.is_dense());
        assert!(state.is_none_or(|state| storage.location(state) == storage.location(output.tensor)));
    }
    let ops = storage
        .order()
        .iter()
        .map(|&op| graph[op].op())
        .filter(|op| op.in_place() != Some(ops::InPlace::View));
    let ops: Vec<_> =
        ops.map(|op| format!("{}{}", op.name(), if op.in_place().is_some() { "!" } else { "" })).collect();
    (ops.join(" "), storage.peak_bytes() as u64 / 4)
}

/// `!` marks an op that overwrites an input.
#[track_caller]
fn check(text: &str, steps: &str, peak: u64) {
    assert_eq!(planned(&parse(text)), (steps.to_owned(), peak));
}

#[test]
fn a_chain_runs_in_one_buffer() {
    check(
        "x = input 4,6; a = Neg x; r = Reshape a [3,8]; s = Softmax r; y = Exp s",
        "Neg! Softmax! Exp!",
        24,
    );
}

#[test]
fn readers_of_the_old_value_go_first_or_the_overwrite_is_dropped() {
    check("x = input 8; y1 = Exp x; t = Slice x [0] [2]; y2 = Neg t", "Neg Exp!", 10);
    check("x = input 8; a = Exp x; y = Add a x", "Exp Add!", 16);
    check("x = input 8; y1 = Neg x; y2 = Exp y1", "Neg! Exp", 16);
    check("x = input 3,3; t = Transpose x; y = Add x t", "Add", 18);
}

#[test]
fn broadcasts_and_weights_are_never_overwritten() {
    check("x = input 1,4; e = Expand x [3,4]; y = Neg e", "Neg", 16);
    check("w = weight 70,70; y = Neg w", "Neg", 4900);
}

#[test]
fn even_and_odd_columns_are_overwritten_apart() {
    let halves =
        "x = input 2,8; e = Slice x [0] [8] [1] [2]; o = Slice x [1] [8] [1] [2]; a = Neg e; b = Exp o";
    let (steps, peak) = planned(&parse(&format!("{halves}; s = Add a b; y = ReduceSum s")));
    assert_eq!((steps.matches('!').count(), peak), (3, 17));
}

#[test]
fn a_producer_writes_in_the_order_that_its_reader_needs() {
    check("x = input 2,3; a = Neg x; t = Transpose a; y = Softmax t", "Neg Softmax!", 12);
    check("x = input 2,3; t = Transpose x; y = Softmax t", "Copy Softmax!", 12);
}

#[test]
fn producers_write_into_a_concatenation_or_a_pad() {
    check("x = input 2,3; a = Neg x; b = Exp x; y = Concat a b axis=1", "Neg Exp", 18);
    check("x = input 2,3; a = Neg x; y = Concat a a axis=1", "Neg Copy", 15);
    check("x = input 2,3; a = Softmax x; y = Pad a [0,1,0,0]", "Softmax! Copy Copy", 14);
    check("past = input 2,7; new = input 2,1; y = Concat past new axis=1", "Copy", 18);
}

#[test]
fn a_small_slice_does_not_pin_its_buffer() {
    check("x = input 100; s = Slice x [0] [2]; e = Expand s [50,2]; y = Neg e", "Copy Neg", 102);
}

#[test]
fn a_requested_overwrite_wins_unless_it_would_change_a_value() {
    let with = |old_value_is_returned: bool| {
        let mut ir = parse("x = input 4; b = weight 4; y = Exp x");
        let mut builder = TransformBuilder::new(&mut ir);
        let [x, b] = ["x", "b"].map(|name| builder.tensor(name).unwrap());
        let sum = builder.add_in_place(x, b, "sum").unwrap();
        [sum]
            .into_iter()
            .chain(old_value_is_returned.then_some(x))
            .for_each(|output| builder.output(output).unwrap());
        planned(&ir).0
    };
    assert_eq!(with(false), "Exp Add!");
    assert!(!with(true).contains('!'));
}

#[test]
fn a_part_that_is_made_long_before_the_others_is_copied_if_that_lowers_the_peak() {
    let graph = |wide, axis| {
        format!(
            "x = input 4,2; a = Neg x; e = Expand a [{wide},4,2]; w = Exp e; r = ReduceSum w [0] keepdims=0; b = Concat r r r axis={axis}; c = Exp b; y = Concat a c axis={axis}"
        )
    };
    let first_step = |wide, axis| planned(&parse(&graph(wide, axis))).0[..4].to_owned();
    assert_eq!(first_step(20, 1), "Neg!");
    assert_eq!(first_step(1, 1), "Neg ");
    // A part that lies in one stretch holds no more than that.
    assert_eq!((first_step(20, 0), planned(&parse(&graph(20, 0))).1), ("Neg ".into(), 176));
}

#[test]
fn a_state_is_updated_where_it_lies_or_else_copied_there_last() {
    check("d = input 8; h = input 8; s = Add d h; y_h = Tanh s", "Add! Tanh!", 16);
    check("h = input 2,2; y_h = MatMul h h", "MatMul Copy", 8);
    check("h = input 4; y_h = Neg h; y = Add y_h h", "Neg Add Copy", 12);
    check("a = input 4; b = input 4; y_a = Identity b; y_b = Identity a", "Copy Copy Copy Copy", 16);
}

#[test]
fn a_state_must_have_its_output_s_type() {
    let mut ir = parse("h = input 4; y = ReduceSum h");
    let mut options = StorageOptions::default();
    options.states.push(State::new("y", ir.main().inputs()[0]));
    let message = Storage::plan(ir.main_mut(), &Toy, &options).unwrap_err().to_string();
    assert_eq!(
        message,
        "output \"y\" cannot be kept as a state in \"h\": the output is f32[1], and the input f32[4]"
    );
}

#[test]
fn each_new_buffer_has_its_reason() {
    let mut ir = parse("x = input 2,2; a = Exp x; b = Add a x; y = MatMul b b");
    let storage = Storage::plan(ir.main_mut(), &Toy, &StorageOptions::default()).unwrap();
    let reasons: Vec<_> = ir.main().tensors().map(|(id, _)| storage.why_unshared(ir.main(), id)).collect();
    assert_eq!(
        reasons[1].as_deref(),
        Some("it cannot overwrite \"x\": the Add that makes \"b\" still needs it")
    );
    assert_eq!(reasons.iter().map(Option::is_some).collect::<Vec<_>>(), [false, true, false, true]);
}

/// Needs results to start at a multiple of four elements, and may ask for nonsense.
struct Picky {
    preferred: Option<Layouts>,
}

impl Target for Picky {
    fn preferred_layouts(&self, graph: &Graph, op: OpId, _: &[Layout]) -> Result<Layouts, ir_core::Error> {
        self.preferred.clone().map_or_else(|| Layouts::dense(graph, op), Ok)
    }

    fn scratch_bytes(&self, graph: &Graph, op: OpId, layouts: &Layouts) -> Option<usize> {
        (graph[op].op().name() == "Copy" || layouts.outputs[0].offset().is_multiple_of(4)).then_some(0)
    }
}

#[test]
fn the_target_is_asked_about_offsets_and_its_answers_are_checked() {
    let plan = |preferred| {
        let mut ir = parse("x = input 3; a = Relu x; b = Neg x; y = Concat a b axis=0");
        Storage::plan(ir.main_mut(), &Picky { preferred }, &StorageOptions::default()).map(|_| ir.to_string())
    };
    assert!(plan(None).unwrap().contains("Copy(%b)"));
    let [right, wrong] = [3, 99].map(|len| vec![Layout::dense([len])]);
    for (inputs, outputs) in
        [(right.clone(), vec![]), (right.clone(), wrong), ([&right[..], &right].concat(), right)]
    {
        assert!(matches!(plan(Some(Layouts::new(inputs, outputs))), Err(transforms::Error::Unrunnable(_))));
    }
}

#[test]
fn an_overwrite_never_contradicts_the_phases() {
    let mut ir = parse("x = input 4; z = input 4; w = Relu x; y1 = Neg w; late = Neg z; y2 = Add late x");
    let ops = ir.main().topological_order();
    for (op, phase) in [(ops[1], 0), (ops[2], 1)] {
        ir.main_mut().set_placement(op, Placement::default().with_execution_phase(phase)).unwrap();
    }
    assert!(planned(&ir).0.starts_with("Relu Neg!"));
}

#[test]
fn a_constraint_on_an_op_that_a_pass_removed_is_refused() {
    let (mut ir, mut options) =
        (parse("x = input 4; same = Mul x 1; y1 = Exp same; y2 = Neg x"), StorageOptions::default());
    let ops = ir.main().topological_order();
    options.constraints.insert(ir.main(), ops[0], ops[2]).unwrap();
    transforms::simplify(ir.main_mut()).unwrap();
    assert_eq!(
        Storage::plan(ir.main_mut(), &Toy, &options).unwrap_err().to_string(),
        "op0 is not in this graph"
    );
}

/// Runs `Neg` only into rows that are at most four elements apart.
struct NarrowRows;

impl Target for NarrowRows {
    fn scratch_bytes(&self, graph: &Graph, op: OpId, layouts: &Layouts) -> Option<usize> {
        (graph[op].op().name() != "Neg" || layouts.outputs[0].strides()[0] <= 4).then_some(0)
    }
}

#[test]
fn a_part_is_copied_if_only_the_outer_concatenation_is_too_wide_for_its_producer() {
    let before = parse(
        "x = input 3,2; a = Neg x; b = Exp x; c = Tanh x; inner = Concat a b axis=1; y = Concat inner c axis=1",
    );
    let mut after = before.clone();
    let storage = Storage::plan(after.main_mut(), &NarrowRows, &StorageOptions::default()).unwrap();
    assert_same_values(&before, &after);
    let steps = storage.steps().iter().map(|&op| after.main()[op].op().kind());
    assert_eq!(steps.filter(|&kind| *kind == OpKind::View(ops::View::Copy)).count(), 1);
}
