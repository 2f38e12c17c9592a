//! Graphs written out, and read back.

use std::collections::BTreeSet;
use std::fs::File;

use ir_core::{DType, Data, TensorType};
use onnx_io::{Bindings, Export, Imported, Model};
use ops::{Builder, Call, Function, Fused, Graph, Ir, OpKind, Registry};

use crate::{import, import_with, run};

fn read_back(model: Model) -> Imported {
    model.import(&Bindings::default(), &Registry::default()).unwrap()
}

fn round_trip(graph: &Graph) -> Imported {
    let mut bytes = Vec::new();
    Export::new(graph).unwrap_or_else(|error| panic!("{}: {error}", graph.name())).write(&mut bytes).unwrap();
    read_back(Model::from_bytes(bytes).unwrap())
}

#[track_caller]
fn assert_alike(before: &Ir, after: &Ir) {
    let ends = |graph: &Graph| {
        let inputs = graph.inputs().iter().map(|&input| (graph[input].name().to_owned(), input));
        let all = inputs.chain(graph.outputs().iter().map(|output| (output.name.clone(), output.tensor)));
        all.map(|(name, tensor)| (name, graph[tensor].ty().clone())).collect::<Vec<_>>()
    };
    let graph = before.main();
    assert_eq!(ends(graph), ends(after.main()));
    for seed in [0, 100, 200] {
        let inputs =
            (seed..).zip(graph.inputs()).map(|(seed, &input)| onnx_text::seeded(graph[input].ty(), seed));
        let inputs: Vec<_> = inputs.collect();
        let [expected, found] = [before, after].map(|ir| ops::evaluate(ir, &inputs).unwrap());
        for ((output, expected), found) in graph.outputs().iter().zip(&expected).zip(&found) {
            assert_eq!(onnx_text::difference(found, expected), None, "{} of {}", output.name, graph.name());
        }
    }
}

/// Adds the family of each op, and the name of each function.
fn note_ops(graph: &Graph, seen: &mut BTreeSet<String>) {
    for (_, node) in graph.nodes() {
        seen.extend([node.op().kind().family().to_owned(), node.op().name().to_owned()]);
        if let OpKind::Control(control) = node.op().kind() {
            control.bodies().iter().for_each(|body| note_ops(body, seen));
        }
    }
}

/// Ops that only passes make.
fn made_by_passes() -> Ir {
    let mut ir = Ir::new("passes");
    let graph = ir.main_mut();
    let [x, mask] = [DType::F32, DType::Bool]
        .map(|dtype| graph.add_input(dtype.to_string(), TensorType::new(dtype, [3, 3])).unwrap());
    let masks = vec![ops::Mask::Add, ops::Mask::Replace { when: false, fill: f64::NEG_INFINITY.into() }];
    let mut builder = Builder::new(graph);
    let y = builder
        .apply(
            ops::Attention { scale: 0.5.into(), masks, zeroed: ops::ZeroedRows::Hidden },
            &[x, x, x, x, mask],
        )
        .unwrap();
    let first = builder.insert(Function::Neg, &[y]).unwrap();
    let last = builder.insert(Function::Exp, &[builder.graph()[first].outputs()[0]]).unwrap();
    let (fused, inputs) = Fused::new(builder.graph(), &[first, last]).unwrap();
    let z = builder.apply(fused, &inputs).unwrap();
    graph.add_output("z", z).unwrap();
    let blocks = [("codes", DType::U8, &[3, 3, 8][..]), ("zero", DType::U8, &[])];
    let [codes, zero] =
        blocks.map(|(name, dtype, shape)| graph.add_input(name, TensorType::new(dtype, shape)).unwrap());
    let [rows, start] = [Data::new([1, 2], vec![1f32, 2.0]).unwrap(), Data::vector(vec![2i64])]
        .map(|value| graph.add_constant("c", value));
    let cache = graph.add_input("cache", TensorType::new(DType::F32, [1, 3])).unwrap();
    for inputs in [&[cache, rows][..], &[cache, rows, start]] {
        let longer = Builder::new(graph).apply(ops::Append { axis: 1, len: 6.into() }, inputs).unwrap();
        graph.add_output(format!("longer{}", inputs.len()), longer).unwrap();
    }
    let counted = Builder::new(graph).apply(ops::Iota(4.into()), &[]).unwrap();
    graph.add_output("counted", counted).unwrap();
    let weights = Builder::new(graph).apply(ops::BlockDequantise { bits: 4 }, &[codes, x, zero]).unwrap();
    graph.add_output("weights", weights).unwrap();
    let factor = graph.add_constant("factor", Data::scalar(3i32));
    let sums = Builder::new(graph).apply(ops::FixedPoint::Sum(vec![2]), &[codes, factor]).unwrap();
    graph.add_output("sums", sums).unwrap();

    ir
}

/// The ops of a backward pass that ONNX has nothing like.
const REFUSED: &[&str] =
    &["AttentionGradient", "NormScale", "SampleGradient", "Unpool", "WeightGradient", "MaxPoolIndices"];

#[test]
fn an_op_of_a_backward_pass_is_refused_by_name() {
    let mut graph = Graph::new("backward");
    let x = graph.add_input("x", TensorType::new(DType::F32, [1, 2, 3])).unwrap();
    let op = ops::WeightGradient { windows: vec![ops::Window::new(1)], groups: 1 };
    let y = Builder::new(&mut graph).apply(op, &[x, x]).unwrap();
    graph.add_output("y", y).unwrap();
    let refusal = Export::new(&graph).unwrap_err().to_string();
    assert!(refusal.contains("exporting WeightGradient"), "{refusal}");
}

/// The ops of lengths that vary, and of random numbers.
const VARYING: &[&str] =
    &["Drop", "Measure", "Repack", "Sizes", "SortRows", "Suppress", "TrueIndices", "Uniform"];

#[test]
fn what_varies_from_run_to_run_is_refused() {
    for (nodes, cause) in [
        ("y = NonZero(x)", "exporting \"y\", whose shape varies"),
        ("n = NonZero(x)  y = ReduceSum(n)", "exporting a length that varies"),
        ("y = RandomUniformLike(x)", "exporting a random op"),
    ] {
        let imported = import(&format!("g (float[3] x) => (y) {{ {nodes} }}"));
        let refusal = Export::new(imported.ir.main()).unwrap_err().to_string();
        assert!(refusal.contains(cause), "{refusal}");
    }
}

#[test]
fn every_core_op_has_a_way_out_and_comes_back_with_its_values() {
    let imported = onnx_text::samples().into_iter().map(|sample| {
        import_with(&sample, &Bindings::default())
            .unwrap_or_else(|error| panic!("{}: {error}", sample.graph.name))
            .ir
    });
    let mut seen: BTreeSet<_> =
        REFUSED.iter().chain(VARYING).chain(&["Call"]).map(|&name| name.to_owned()).collect();
    for ir in imported.chain([made_by_passes()]) {
        note_ops(ir.main(), &mut seen);
        assert_alike(&ir, &round_trip(ir.main()).ir);
    }
    let unseen: Vec<_> =
        OpKind::FAMILIES.iter().chain(Function::NAMES).filter(|&&name| !seen.contains(name)).collect();
    assert!(unseen.is_empty(), "add {unseen:?} to the export, and to a model in onnx-text/samples");
}

#[test]
fn outputs_keep_their_names_whatever_they_are() {
    let before = import(
        "g (float[2] x, float[2] constant) => (x, w, y, same, \"/Neg\", v) <float[2] w = {1, 2}, float[2] v = {1, 2}> {
            y = Add(x, w)  same = Identity(y)  \"/Neg\" = Neg(constant)
        }",
    );
    assert_alike(&before.ir, &round_trip(before.ir.main()).ir);
}

#[test]
fn a_weight_is_written_once_and_may_go_beside_the_model() {
    let before = import(
        "g (bool p, float[301] x) => (y) <float[301] w = {...}, float[301] v = {...}> {
            t = Add(x, w)
            y = If(p) <then_branch = a () => (m) { m = Mul(t, w) }, else_branch = b () => (s) { s = Sum(t, w, v) }>
        }",
    );
    let export = Export::new(before.ir.main()).unwrap();
    assert!(export.fits_one_file() && export.weight_bytes() == 2 * 4 * 301);

    let folder = tempfile::tempdir().unwrap();
    let [mut model, mut data] =
        ["model.onnx", "weights"].map(|name| File::create(folder.path().join(name)).unwrap());
    export.write_with_data(&mut model, "weights", &mut data).unwrap();
    assert!(model.metadata().unwrap().len() < 1000);
    assert_alike(&before.ir, &read_back(Model::open(folder.path().join("model.onnx")).unwrap()).ir);
}

#[test]
fn logarithms_near_zero_stay_exact() {
    let after = round_trip(import("g (double[3] x) => (a, b) { a = Log1p(x)  b = Expm1(x) }").ir.main());
    let outputs = run(&after, &[&[1e-30, f64::INFINITY, 0.0]]);
    assert_eq!(outputs, [[1e-30, f64::INFINITY, 0.0]; 2]);
}

#[test]
fn the_largest_of_nothing_is_the_lowest_of_its_own_type() {
    let after = round_trip(
        import("g (int8[0] x, bool[0] p) => (a, b) { a = ReduceMax(x)  b = ReduceMax(p) }").ir.main(),
    );
    assert_eq!(run(&after, &[&[], &[]]), [[-128.0], [0.0]]);
}

#[test]
fn the_operator_set_is_raised_only_for_an_op_that_needs_it() {
    let opset = |len: usize| {
        let pool = "MaxPool<kernel_shape = [1], strides = [2], ceil_mode = 1>";
        Export::new(import(&format!("g (float[1, 1, {len}] x) => (y) {{ y = {pool}(x) }}")).ir.main())
            .unwrap()
            .opset()
    };
    assert_eq!([opset(3), opset(2)], [21, 22]);
}

#[test]
fn what_onnx_cannot_say_is_refused() {
    let mut ir = Ir::new("calls");
    let callee = ir.add_graph("callee");
    let value = callee.add_constant("one", ir_core::Data::scalar(1f32));
    callee.add_output("one", value).unwrap();
    let call = Call::new(callee).unwrap();
    let y = Builder::new(ir.main_mut()).apply(call, &[]).unwrap();
    ir.main_mut().add_output("y", y).unwrap();
    assert!(Export::new(ir.main()).unwrap_err().to_string().contains("exporting Call<g1> is not supported"));
    ir.main_mut().add_input("y", TensorType::new(DType::F32, [])).unwrap();
    assert!(Export::new(ir.main()).unwrap_err().to_string().contains("a name of its own, unlike \"y\""));
}

/// The name of each op, with the types of its first and last inputs, that a model has once it is exported and read back.
fn exported_ops(text: &str) -> BTreeSet<String> {
    let before = import(text);
    let after = round_trip(before.ir.main());
    assert_alike(&before.ir, &after.ir);
    let graph = after.ir.main();
    let last_type = |inputs: &[ir_core::TensorId]| graph[inputs[inputs.len() - 1]].dtype();
    let each = graph.nodes().flat_map(|(_, node)| {
        [graph[node.inputs()[0]].dtype(), last_type(node.inputs())]
            .map(|dtype| format!("{} {dtype}", node.op().name()))
    });
    each.collect()
}

#[test]
fn no_op_is_written_in_a_type_that_onnx_runtime_lacks() {
    let cases = [
        ("uint8[1, 2, 5] x, uint8[3, 2, 2] w", "ConvInteger<pads = [1, 2]>(x, w)", "Conv f64"),
        (
            "double[2, 4, 5, 6] x, double[6, 2, 2, 3] w",
            "Conv<group = 2, strides = [2, 1], dilations = [1, 2], pads = [1, 0, 2, 1]>(x, w)",
            "Conv f64",
        ),
        (
            "double[2, 4, 3, 4] x, double[4, 3, 2, 3] w",
            "ConvTranspose<group = 2, strides = [2, 3], dilations = [2, 1], pads = [1, 0, 0, 1], output_padding = [1, 2]>(x, w)",
            "ConvTranspose f64",
        ),
        (
            "double[1, 2, 5, 4] x",
            "AveragePool<kernel_shape = [2, 3], pads = [1, 1, 0, 1]>(x)",
            "AveragePool f64",
        ),
        (
            "double[1, 2, 6] x",
            "AveragePool<kernel_shape = [3], strides = [2], pads = [1, 1], ceil_mode = 1, count_include_pad = 1>(x)",
            "AveragePool f64",
        ),
        ("float[1, 2, 6] x", "MaxPool<kernel_shape = [2], dilations = [3], pads = [2, 2]>(x)", "MaxPool f32"),
        ("bfloat16[1, 2] x", "Tile(x, two)", "Expand bf16"),
        ("int16[1, 2] x", "Pad(x, two, \"\", last)", "Pad i16"),
        ("bool[2] p, uint64[2] x", "Where(p, x, x)", "Select u64"),
        ("uint64[4] x", "ReduceSum(x)", "ReduceSum u64"),
        ("bool[4] x", "BitCast<to = 2>(x)", "BitCast bool"),
        ("uint64[4] x", "ArgMax(x)", "TopK u64"),
        (
            "float16[4] x, int64[4] at",
            "ScatterElements<reduction = \"add\">(x, at, x)",
            "ScatterElements f16",
        ),
    ];
    for (inputs, node, lacking) in cases {
        let text =
            format!("g ({inputs}) => (y) <int64[2] two = {{2, 2}}, int64[1] last = {{1}}> {{ y = {node} }}");
        let ops = exported_ops(&text);
        assert!(!ops.contains(lacking), "{ops:?}");
    }
}

#[test]
fn a_mean_of_unsigned_numbers_keeps_its_last_bits() {
    let text = "g (uint64[3] x) => (y) <uint64 by = {1000}> { mean = ReduceMean(x)  y = Mod(mean, by) }";
    let after = round_trip(import(text).ir.main());
    assert_eq!(run(&after, &[&[1.5e19, 1.5e19, 23.0]]), [[7.0]]);
}

#[test]
fn a_huge_unsigned_exponent_stays_positive() {
    let after = round_trip(import("g (float[2] x, uint64[2] n) => (y) { y = Pow(x, n) }").ir.main());
    assert_eq!(run(&after, &[&[2.0, 2.0], &[1e19, 3.0]]), [[f64::INFINITY, 8.0]]);
}

#[test]
fn powers_of_integers_keep_huge_unsigned_numbers_positive() {
    let text = "g (float[2] x, int32[3] n, int8[4] small) => (a, b, c)
        <uint64 largest = {18446744073709551615}> {
        a = Pow(largest, x)  b = Pow(largest, n)  c = Pow(small, largest)
    }";
    let outputs =
        run(&round_trip(import(text).ir.main()), &[&[-3.0, 0.5], &[-3.0, 0.0, 2.0], &[0.0, 1.0, -1.0, 2.0]]);
    assert_eq!(outputs, [&[0.0, 4_294_967_296.0][..], &[0.0, 1.0, 1.0], &[0.0, 1.0, -1.0, 0.0]]);
}

#[test]
fn the_largest_of_a_region_keeps_double_precision() {
    let text = "g (double[2, 1, 1, 4] x, double[4, 5] regions) => (y) { y = MaxRoiPool<pooled_shape = [1, 1]>(x, regions) }";
    let x = [0.1, 0.1f64.next_up(), f64::NAN, 5.0, -1e300, -2e300, 1e-300, 7.0];
    // The last region is outside the image.
    let regions = [
        [0.0, 0.0, 0.0, 1.0, 0.0],
        [1.0, 0.0, 0.0, 1.0, 0.0],
        [0.0, 1.0, 0.0, 3.0, 0.0],
        [1.0, 9.0, 0.0, 9.0, 0.0],
    ];
    let y = run(&round_trip(import(text).ir.main()), &[&x, regions.as_flattened()]).remove(0);
    assert!(y[2].is_nan());
    assert_eq!([y[0], y[1], y[3]], [x[1], -1e300, 0.0]);
    assert!(
        !exported_ops(
            &text.replace(
                ", double[4, 5] regions) => (y)",
                ") => (y) <double[1, 5] regions = {1, 0, 0, 2, 0}>"
            )
        )
        .contains("MaxRoiPool f64")
    );
}

#[test]
fn a_constant_line_of_doubles_is_normalised_to_zeros() {
    let before = import("g (double[3690] x, double[3690] scale) => (y) { y = LayerNormalization(x, scale) }");
    for imported in [&round_trip(before.ir.main()), &before] {
        assert!(run(imported, &[&[-77.7; 3690], &[1.0; 3690]])[0].iter().all(|&y| y == 0.0));
    }
}

#[test]
fn a_pool_of_integers_over_padding_alone_gives_the_lowest() {
    let text = "g (int8[1, 1, 1] x) => (y) { y = MaxPool<kernel_shape = [1], pads = [1, 0]>(x) }";
    assert_eq!(run(&round_trip(import(text).ir.main()), &[&[5.0]]), [[-128.0, 5.0]]);
}

#[test]
fn the_order_of_unsigned_numbers_is_kept() {
    let after = round_trip(
        import("g (uint64[3] x) => (a, b, c) { a = ReduceMax(x)  b = ReduceMin(x)  c = ArgMax(x) }")
            .ir
            .main(),
    );
    assert_eq!(run(&after, &[&[5.0, 1e19, 2.0]]), [[1e19], [2.0], [1.0]]);
}

#[test]
fn functions_that_onnx_runtime_lacks_in_double_precision_keep_it() {
    let sizes = [
        0.0,
        1e-200,
        1e-9,
        0.3,
        0.999_999,
        1.0,
        1.000_001,
        2.5,
        5.9,
        30.0,
        710.0,
        1e200,
        f64::INFINITY,
        f64::NAN,
    ];
    let x = [sizes, sizes.map(|size| -size)].concat();
    let names = ["Tan", "Asin", "Acos", "Atan", "Sinh", "Cosh", "Asinh", "Acosh", "Atanh", "Erf", "Gelu"];
    for name in names.into_iter().chain(["Gelu<approximate = \"tanh\">"]) {
        let before = import(&format!("g (double[{}] x) => (y) {{ y = {name}(x) }}", x.len()));
        let after = round_trip(before.ir.main());
        let [old, new] = [&before, &after].map(|imported| imported.ir.main());
        let is_kept = |(_, node): (_, &ir_core::Node<ops::Op>)| {
            old.nodes().any(|(_, own)| own.op() == node.op()) && new[node.inputs()[0]].dtype() == DType::F64
        };
        assert!(!new.nodes().any(is_kept), "{name}");
        let [expected, found] = [&before, &after].map(|imported| run(imported, &[&x]).remove(0));
        for ((x, expected), found) in x.iter().zip(expected).zip(found) {
            // GELU is a sum, which cancels far below zero.
            let slack = 1e-14 * if name.starts_with("Gelu") { x.abs() } else { expected.abs() };
            let is_near = found == expected
                || (found - expected).abs() <= slack
                || (found.is_nan() && expected.is_nan());
            assert!(is_near, "{name}({x}) is {found}, not {expected}");
        }
    }
}
