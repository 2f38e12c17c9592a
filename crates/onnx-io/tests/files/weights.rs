//! Finding a model's weights, and writing it back with new ones.

use std::fs;

use ir_core::Data;
use onnx_io::{Bindings, Model, RevisedModel, Role};
use onnx_text::Values;

use super::run;

fn roles(weights: &str, nodes: &str, functions: &str) -> Vec<Role> {
    let text = format!("test (float[2, 2] x) => (y) <{weights}> {{ {nodes} }} {functions}");
    let model = Model::from_bytes(onnx_text::parse(&text).encode()).unwrap();
    model.initializers().unwrap().iter().map(|tensor| tensor.role).collect()
}

#[test]
fn constants_are_told_from_weights_by_their_readers_and_values() {
    use Role::*;
    let cases: [(&str, &str, &[Role]); 15] = [
        (
            "float[1, 2, 2] a = {...}, float[1, 1, 2] h = {0, 0}",
            "y = RNN(x, a, a, \"\", \"\", h)",
            &[Weight, Setting],
        ),
        ("float[2] a = {1, 1}, float[2] b = {0, 0}", "m = Mul(x, a)  y = Add(m, b)", &[Weight, Weight]),
        ("float[2, 2] a = {1, 0, 0, 1}", "t = Transpose(a)  y = MatMul(x, t)", &[Weight]),
        ("float[2, 1] a = {...}, float[1] b = {3}", "m = MatMul(x, a)  y = Add(b, m)", &[Weight, Weight]),
        ("float[1] a = {0.25}", "y = PRelu(x, a)", &[Weight]),
        ("float a = {2}, float[1] b = {3}", "m = Mul(x, a)  y = Add(m, b)", &[Scalar, Scalar]),
        ("float[2, 2] a = {1, 0, 1, 1}", "y = Mul(x, a)", &[Mask]),
        ("float[2, 2] a = {0, -1e4, 0, 0}", "y = Add(x, a)", &[Mask]),
        ("float[2, 2] a = {...}", "y = Less(x, a)", &[Mask]),
        ("float[2] a = {...}, float[2] b = {...}", "c = Sub(x, a)  y = Div(c, b)", &[Statistic, Statistic]),
        ("float[2] bn.running_var = {...}", "y = Mul(x, bn.running_var)", &[Statistic]),
        (
            "float[2] a = {1, 1}, float[2] b = {...}",
            "c = Identity(a)  y = BatchNormalization(x, a, b, x, c)",
            &[Statistic, Weight],
        ),
        ("float[2] a = {1, 2}", "c = Concat<axis = 0>(a)  y = Resize(x, \"\", c)", &[Setting]),
        (
            "float[2] a = {1, 1}, int64[2] s = {2, 2}",
            "r = Reshape(x, s)  n = InstanceNormalization(r, a, a)  y = Reshape(n, s)",
            &[Setting],
        ),
        ("float[2] a = {...}, float[2] unused = {...}", "y = Exp(a)", &[Weight]),
    ];
    for (weights, nodes, expected) in cases {
        assert_eq!(roles(weights, nodes, ""), expected, "{nodes}");
    }
    let function = "<domain: \"own\", opset_import: [\"\": 20]> Power (base, exponent) => (result) { result = Pow(base, exponent) }";
    assert_eq!(
        roles("float[2] a = {...}, float[2] b = {...}", "y = own.Power(a, b)", function),
        [Weight, Setting]
    );
}

#[test]
fn what_an_exporter_merged_or_untied_is_found() {
    let text = "test (float[2, 2] x) => (y)
        <float[2] ones = {1, 1}, float[2] tied = {1, 2}, float[2, 3] a = {1, 2, 3, 4, 5, 6},
         float[3, 2] b = {1, 2, 3, 4, 5, 6}, float[3, 2] c = {1, 4, 2, 5, 3, 6}> {
        m = Mul(x, ones)  n = Mul(m, ones)  o = Add(n, tied)  p = Add(o, tied)
        q = MatMul(p, a)  r = MatMul(q, b)  s = MatMul(q, c)  y = Add(r, s)
    }";
    let found = Model::from_bytes(onnx_text::parse(text).encode()).unwrap().initializers().unwrap();
    let found: Vec<_> = found.iter().map(|own| (own.is_merged, own.transpose_of.as_deref())).collect();
    assert_eq!(found, [(true, None), (false, None), (false, None), (false, None), (false, Some("a"))]);
}

fn field(number: u8, contents: &[u8]) -> Vec<u8> {
    [&[number << 3 | 2, contents.len().try_into().unwrap()], contents].concat()
}

fn written(revision: &RevisedModel<'_>) -> Vec<u8> {
    let mut bytes = Vec::new();
    revision.write(&mut bytes).unwrap();
    bytes
}

/// A second graph field is merged into the first. The model, the graph and the tensor each get a doc string, which
/// the importer does not declare.
fn with_weight(dtype: u8, elements: &[u8]) -> Vec<u8> {
    let tensor = [&[8, 2, 16, dtype][..], elements, &field(8, b"w"), &field(12, b"tensor")].concat();
    let graph = [field(5, &tensor), field(10, b"graph")].concat();
    [onnx_text::parse("test () => (y) { y = Neg(w) }").encode(), field(7, &graph), field(6, b"model")]
        .concat()
}

#[test]
fn only_the_elements_change_wherever_they_are_listed() {
    let [old, new] = [[1.0f32, 2.0], [3.0, 4.0]].map(|pair| Data::vector(pair.into()));
    let unpacked =
        |value: &Data| value.bytes().chunks(4).flat_map(|one| [&[4 << 3 | 5], one].concat()).collect();
    let cases: [(_, Vec<u8>, &[u8], _); 5] = [
        (1, field(9, old.bytes()), new.bytes(), field(9, new.bytes())),
        (1, field(4, old.bytes()), new.bytes(), field(4, new.bytes())),
        (1, unpacked(&old), new.bytes(), field(4, new.bytes())),
        (11, field(10, &[0; 16]), &[7; 16], field(10, &[7; 16])),
        (10, field(5, &[0, 0]), &[0x00, 0x3c, 1, 0], field(5, &[0x80, 0x78, 1])),
    ];
    for (dtype, before, value, after) in cases {
        let model = Model::from_bytes(with_weight(dtype, &before)).unwrap();
        assert_eq!(written(&model.revised([], "").unwrap()), with_weight(dtype, &before));
        assert_eq!(written(&model.revised([("w", value)], "").unwrap()), with_weight(dtype, &after));
        assert!(
            model.revised([("w", &value[1..])], "").is_err() && model.revised([("v", value)], "").is_err()
        );
    }
}

#[test]
fn external_data_all_moves_to_one_new_file() {
    let mut text = onnx_text::parse(
        "test () => (y) <float[2] trained = {...}, float[2] twin = {...}, float[2] unused = {...}>
         { c = Constant<value = float[2] {0, 0}>()  y = Concat<axis = 0>(trained, twin, c) }",
    );
    let at = |file: &str, offset: &str| {
        Values::External(
            [("location", file), ("offset", offset)].map(|(key, value)| (key.into(), value.into())).into(),
        )
    };
    for ((_, tensor), file) in text.graph.weights.iter_mut().zip(["first", "first", "second"]) {
        tensor.values = at(file, "0");
    }
    let onnx_text::Attribute::Tensor(constant) = &mut text.graph.nodes[0].attributes[0].1 else { panic!() };
    constant.values = at("first", "8");
    let (old, new) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    fs::write(old.path().join("model.onnx"), text.encode()).unwrap();
    fs::write(old.path().join("first"), Data::vector(vec![1f32, 2.0, 3.0, 4.0]).bytes()).unwrap();
    let (model, value) = (Model::open(old.path().join("model.onnx")).unwrap(), Data::vector(vec![8f32, 9.0]));
    assert!(model.revised([], "data").unwrap_err().to_string().contains("second"));

    fs::write(old.path().join("second"), b"not lost").unwrap();
    let (revision, mut data) = (model.revised([("trained", value.bytes())], "data").unwrap(), Vec::new());
    revision.write_data(&mut data).unwrap();
    assert!(data.ends_with(b"not lost"));
    fs::write(new.path().join("data"), data).unwrap();
    fs::write(new.path().join("model.onnx"), written(&revision)).unwrap();
    let revised = Model::open(new.path().join("model.onnx")).unwrap();
    let imported = revised.import(&Bindings::default(), &Default::default()).unwrap();
    assert_eq!(run(&imported, &[]), [[8.0, 9.0, 1.0, 2.0, 3.0, 4.0]]);
}
