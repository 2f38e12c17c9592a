use ir_core::Data;
use ops::Attribute::{self, Float, Int, Ints, Text};
use ops::{Builder, Ir, OpName, Registry, Request, Scalar};

use crate::{counting, floats, ints};

/// Builds a standard op, with its first input a graph input and the others constants, and evaluates it.
pub(crate) fn outputs(
    name: &str,
    version: u32,
    inputs: &[Data],
    attributes: &[(&str, Attribute)],
    count: usize,
) -> Result<Vec<Data>, String> {
    let mut ir = Ir::new("test");
    let graph = ir.main_mut();
    let mut tensors = vec![graph.add_input("x", inputs[0].ty().clone()).unwrap()];
    tensors.extend(inputs[1..].iter().map(|value| graph.add_constant("c", value.clone())));
    let request = Request::new(OpName::new("", name, version), tensors).with_outputs(count);
    let request =
        attributes.iter().fold(request, |request, (name, value)| request.with(*name, value.clone()));
    let results =
        Registry::default().build(&mut Builder::new(graph), &request).map_err(|error| error.to_string())?;
    results
        .iter()
        .enumerate()
        .for_each(|(index, &result)| graph.add_output(index.to_string(), result).unwrap());
    ops::verify(&ir).unwrap();
    ops::evaluate(&ir, &inputs[..1]).map_err(|error| error.to_string())
}

#[track_caller]
pub(crate) fn check(
    name: &str,
    version: u32,
    inputs: &[Data],
    attributes: &[(&str, Attribute)],
    expected: Data,
) {
    let result = outputs(name, version, inputs, attributes, 1).unwrap().remove(0);
    assert_eq!(result.ty(), expected.ty(), "{name}");
    let [got, wanted] =
        [&result, &expected].map(|data| data.scalars().map(Scalar::to_f64).collect::<Vec<_>>());
    assert!(
        got.iter().zip(&wanted).all(|(a, b)| (a - b).abs() < 1e-4 || (a.is_nan() && b.is_nan())),
        "{name}: {got:?}, not {wanted:?}"
    );
}

#[track_caller]
pub(crate) fn refused(
    name: &str,
    version: u32,
    inputs: &[Data],
    attributes: &[(&str, Attribute)],
    cause: &str,
) {
    let message = outputs(name, version, inputs, attributes, 1).unwrap_err();
    assert!(message.contains(cause), "{name}: {message}");
}

#[test]
fn elementwise() {
    let x = || floats([4], &[-2.0, 0.0, 1.0, f32::NAN]);
    let gives = |values: [f32; 3]| floats([4], &[values[0], values[1], values[2], f32::NAN]);
    check("Relu", 14, &[x()], &[], gives([0.0, 0.0, 1.0]));
    check("LeakyRelu", 16, &[x()], &[("alpha", Float(0.1))], gives([-0.2, 0.0, 1.0]));
    check("HardSwish", 14, &[x()], &[], gives([-1.0 / 3.0, 0.0, 2.0 / 3.0]));
    check("Gelu", 20, &[x()], &[], gives([-0.04550, 0.0, 0.84134]));
    check("Gelu", 20, &[x()], &[("approximate", Text("tanh".into()))], gives([-0.04540, 0.0, 0.84119]));
    check("Clip", 6, &[x()], &[("min", Float(-1.0))], gives([-1.0, 0.0, 1.0]));
    check("Clip", 13, &[x(), Data::scalar(2f32), Data::scalar(0.5f32)], &[], gives([0.5; 3]));
    check("Max", 13, &[x(), Data::scalar(0.5f32), Data::scalar(-1f32)], &[], gives([0.5, 0.5, 1.0]));
    check("Sub", 14, &[counting([2, 1]), counting([2])], &[], floats([2, 2], &[0.0, -1.0, 1.0, 0.0]));
    check("Div", 14, &[ints(&[-7, 7]), ints(&[2])], &[], ints(&[-3, 3]));
    check("Pow", 15, &[ints(&[2, -1]), ints(&[10, -3])], &[], ints(&[1024, -1]));
    check("Add", 14, &[Data::vector(vec![250u8]), Data::scalar(10u8)], &[], Data::vector(vec![4u8]));
    check("Cast", 13, &[floats([2], &[-1.9, 2.9])], &[("to", Int(7))], ints(&[-1, 2]));
    check("Mod", 13, &[ints(&[-7, 7, 6]), ints(&[3, -3, -3])], &[], ints(&[2, -2, 0]));
    check("Mod", 13, &[ints(&[-7, 7]), ints(&[3, -3])], &[("fmod", Int(1))], ints(&[-1, 1]));
    check("Mod", 28, &[floats([2], &[-7.5, 7.5]), Data::scalar(2f32)], &[], floats([2], &[0.5, 1.5]));
    refused("Div", 14, &[ints(&[1]), ints(&[0])], &[], "divided by zero");
}

#[test]
fn large_integers_stay_exact() {
    let sum = outputs("Add", 14, &[ints(&[i64::MAX - 2]), ints(&[1])], &[], 1).unwrap();
    assert_eq!(sum, [ints(&[i64::MAX - 1])]);
}

#[test]
fn rearranging() {
    let x = || counting([2, 3]);
    check("Transpose", 13, &[x()], &[], floats([3, 2], &[1.0, 4.0, 2.0, 5.0, 3.0, 6.0]));
    check("Reshape", 14, &[x(), ints(&[0, -1, 1])], &[], counting([2, 3, 1]));
    check("Unsqueeze", 11, &[x()], &[("axes", Ints(vec![-1, 0]))], counting([1, 2, 3, 1]));
    check(
        "Slice",
        13,
        &[x(), ints(&[-1]), ints(&[i64::MIN]), ints(&[1]), ints(&[-2])],
        &[],
        floats([2, 2], &[3.0, 1.0, 6.0, 4.0]),
    );
    check("Slice", 9, &[x()], &[("starts", Ints(vec![5])), ("ends", Ints(vec![9]))], floats([0, 3], &[]));
    check("Gather", 13, &[x(), ints(&[-1, 0])], &[("axis", Int(1))], floats([2, 2], &[3.0, 1.0, 6.0, 4.0]));
    check(
        "Concat",
        13,
        &[counting([2, 1]), counting([2, 1])],
        &[("axis", Int(-1))],
        floats([2, 2], &[1.0, 1.0, 2.0, 2.0]),
    );
    check("Expand", 13, &[counting([2, 1]), ints(&[1, 2])], &[], floats([2, 2], &[1.0, 1.0, 2.0, 2.0]));
    check(
        "Pad",
        13,
        &[x(), ints(&[0, 1, -1, -1]), Data::scalar(9f32)],
        &[],
        floats([1, 3], &[9.0, 1.0, 2.0]),
    );
    check("Shape", 15, &[x()], &[("start", Int(-1))], ints(&[3]));
    let parts = outputs("Split", 18, &[counting([5])], &[("num_outputs", Int(2))], 2).unwrap();
    assert_eq!(parts, [counting([3]), floats([2], &[4.0, 5.0])]);
}

#[test]
fn scatters() {
    let rows = |indices: &[i64]| Data::new([indices.len(), 1], indices.to_vec()).unwrap();
    check(
        "ScatterND",
        18,
        &[counting([3, 2]), rows(&[-1]), counting([1, 2])],
        &[],
        floats([3, 2], &[1.0, 2.0, 3.0, 4.0, 1.0, 2.0]),
    );
    let adding = [("reduction", Text("add".into()))];
    check("ScatterND", 18, &[counting([2]), rows(&[1, 1]), counting([2])], &adding, floats([2], &[1.0, 5.0]));
    refused("ScatterND", 18, &[counting([2]), rows(&[2]), counting([1])], &[], "index 2 is out of range");
    let cache = |starts: &[i64]| [counting([2, 3]), floats([2, 2], &[-1.0, -2.0, -3.0, -4.0]), ints(starts)];
    check(
        "TensorScatter",
        24,
        &cache(&[1, 0]),
        &[("axis", Int(1))],
        floats([2, 3], &[1.0, -1.0, -2.0, -3.0, -4.0, 6.0]),
    );
    let circular = [("axis", Int(1)), ("mode", Text("circular".into()))];
    check(
        "TensorScatter",
        24,
        &cache(&[2, 3]),
        &circular,
        floats([2, 3], &[-2.0, 2.0, -1.0, -3.0, -4.0, 6.0]),
    );
    refused("TensorScatter", 24, &cache(&[0, 2]), &[("axis", Int(1))], "2 rows from 2 on are out of range");
}

#[test]
fn products_and_windows() {
    let image = || counting([1, 1, 3, 3]);
    let pairs = |name, value| (name, Ints(vec![value; 2]));
    check("MatMul", 13, &[counting([2]), counting([2, 2, 1])], &[], floats([2, 1], &[5.0, 11.0]));
    let gemm = [("transB", Int(1)), ("alpha", Float(2.0)), ("beta", Float(0.5))];
    check(
        "Gemm",
        13,
        &[counting([1, 2]), counting([2, 2]), counting([2])],
        &gemm,
        floats([1, 2], &[10.5, 23.0]),
    );
    check(
        "Conv",
        11,
        &[image(), counting([1, 1, 2, 2]), counting([1])],
        &[],
        floats([1, 1, 2, 2], &[38.0, 48.0, 68.0, 78.0]),
    );
    let same = [("auto_pad", Text("SAME_LOWER".into())), pairs("strides", 2)];
    check(
        "Conv",
        11,
        &[image(), counting([1, 1, 2, 2])],
        &same,
        floats([1, 1, 2, 2], &[4.0, 18.0, 36.0, 77.0]),
    );
    check(
        "Conv",
        11,
        &[counting([1, 2, 1]), counting([2, 1, 1])],
        &[("group", Int(2))],
        floats([1, 2, 1], &[1.0, 4.0]),
    );
    let spread = [("strides", Ints(vec![2])), ("pads", Ints(vec![1, 0])), ("output_padding", Ints(vec![1]))];
    check(
        "ConvTranspose",
        11,
        &[counting([1, 1, 2]), counting([1, 1, 3])],
        &spread,
        floats([1, 1, 5], &[2.0, 5.0, 4.0, 6.0, 0.0]),
    );
    let ceiled = [pairs("kernel_shape", 2), pairs("strides", 2), ("ceil_mode", Int(1))];
    check("MaxPool", 12, &[image()], &ceiled, floats([1, 1, 2, 2], &[5.0, 6.0, 8.0, 9.0]));
    check("AveragePool", 11, &[image()], &ceiled, floats([1, 1, 2, 2], &[3.0, 4.5, 7.5, 9.0]));
    let padded = [("kernel_shape", Ints(vec![2])), ("pads", Ints(vec![1, 0])), ("count_include_pad", Int(1))];
    check("AveragePool", 11, &[counting([1, 1, 2])], &padded, floats([1, 1, 2], &[0.5, 1.5]));
}

#[test]
fn reductions_and_norms() {
    let x = || floats([2, 2], &[1.0, 3.0, 8.0, 4.0]);
    check(
        "ReduceMean",
        11,
        &[x()],
        &[("axes", Ints(vec![0])), ("keepdims", Int(0))],
        floats([2], &[4.5, 3.5]),
    );
    check("ReduceSum", 13, &[x()], &[], floats([1, 1], &[16.0]));
    check("ReduceSum", 13, &[x()], &[("noop_with_empty_axes", Int(1))], x());
    check("ArgMax", 13, &[floats([3], &[5.0, 1.0, 5.0])], &[("select_last_index", Int(1))], ints(&[2]));
    check(
        "LayerNormalization",
        17,
        &[x(), counting([2]), counting([2])],
        &[],
        floats([2, 2], &[0.0, 4.0, 2.0, 0.0]),
    );
    let statistics = [x(), counting([2]), counting([2]), counting([2]), floats([2], &[1.0, 4.0])];
    check(
        "BatchNormalization",
        15,
        &statistics,
        &[("epsilon", Float(0.0))],
        floats([2, 2], &[1.0, 3.0, 8.0, 4.0]),
    );
    // Before version 13, softmax merges every axis from its own on.
    check("Softmax", 11, &[floats([1, 2, 2], &[0.0; 4])], &[], floats([1, 2, 2], &[0.25; 4]));
    check("Softmax", 13, &[floats([1, 2, 2], &[1000.0; 4])], &[], floats([1, 2, 2], &[0.5; 4]));
}

#[test]
fn nothing_is_ignored() {
    let x = || counting([1, 1, 2]);
    refused("Relu", 14, &[x()], &[("slope", Float(1.0))], "attribute \"slope\" is not supported");
    refused("Unsqueeze", 13, &[x(), ints(&[0])], &[("axes", Ints(vec![1]))], "attribute \"axes\"");
    refused("Flatten", 13, &[x(), x()], &[], "input 1 is not supported");
    refused("Flatten", 13, &[x()], &[("axis", Float(1.0))], "must be an integer");
    refused("Pad", 13, &[x(), ints(&[0; 6])], &[("mode", Text("mirror".into()))], "\"mirror\"");
    refused("Gelu", 19, &[x()], &[], "Gelu (opset 19) is not supported");
    let indices = outputs("AveragePool", 12, &[x()], &[("kernel_shape", Ints(vec![2]))], 2);
    assert_eq!(indices.unwrap_err(), "output 1 is not supported");
}

#[test]
fn bad_shapes_name_their_cause() {
    let x = || counting([2, 3]);
    refused("Add", 14, &[x(), counting([2])], &[], "[2,3] and [2] do not broadcast");
    refused("Add", 14, &[x(), ints(&[1])], &[], "different element types");
    refused("MatMul", 13, &[x(), x()], &[], "has 3 columns");
    refused("Reshape", 14, &[x(), ints(&[4, -1])], &[], "cannot be reshaped to [4, -1]");
    refused("Transpose", 13, &[x()], &[("perm", Ints(vec![0, 0]))], "does not name each axis once");
    refused("Transpose", 13, &[x()], &[("perm", Ints(vec![0, 2]))], "does not name each axis once");
    refused("Transpose", 13, &[x()], &[("perm", Ints(vec![0, 2, 1]))], "does not suit");
    refused("Gather", 13, &[x(), ints(&[2])], &[], "index 2 is out of range");
    let endless = [("kernel_shape", Ints(vec![1 << 30])), ("auto_pad", Text("SAME_UPPER".into()))];
    refused("MaxPool", 12, &[counting([1, 1, 4])], &endless, "far larger");
    refused("Expand", 13, &[x(), ints(&[1 << 40, 1 << 40, 2, 3])], &[], "too large");
    refused("Conv", 11, &[counting([1, 1, 2]), counting([1, 1, 3])], &[], "does not fit");
    refused(
        "Conv",
        11,
        &[counting([1, 1, 2]), counting([1, 1, 1])],
        &[("strides", Ints(vec![0]))],
        "must be positive",
    );
}
