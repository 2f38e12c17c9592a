//! Imports of small models, which are built from the message types.

use ir_core::{Data, f16};
use ops::Registry;
use prost::Message;

use crate::{Bindings, Imported, Model, proto};

const FLOAT: i32 = 1;
const INT64: i32 = 7;

/// Each of `dims` is a number, a name, or empty.
fn input(name: &str, elem_type: i32, dims: &[&str]) -> proto::ValueInfo {
    let dim = dims.iter().map(|dim| match dim.parse() {
        Ok(len) => proto::Dimension { value: Some(len), param: String::new() },
        Err(_) => proto::Dimension { value: None, param: dim.to_string() },
    });
    let tensor = proto::TensorType { elem_type, shape: Some(proto::Shape { dim: dim.collect() }) };
    proto::ValueInfo { name: name.into(), ty: Some(proto::Type { tensor: Some(tensor) }) }
}

/// From text such as `y = Add x w`.
fn node(text: &str) -> proto::Node {
    let words: Vec<String> = text.split(' ').map(String::from).collect();
    proto::Node {
        output: words[..1].into(),
        op_type: words[2].clone(),
        input: words[3..].into(),
        ..Default::default()
    }
}

fn weight(name: &str, values: &[f32]) -> proto::Tensor {
    let raw: Vec<u8> = values.iter().flat_map(|value| value.to_le_bytes()).collect();
    proto::Tensor {
        name: name.into(),
        dims: vec![values.len() as i64],
        data_type: FLOAT,
        raw_data: raw.into(),
        ..Default::default()
    }
}

/// A model whose output is `y`.
fn model(inputs: Vec<proto::ValueInfo>, weights: Vec<proto::Tensor>, nodes: &[&str]) -> proto::Model {
    let output = vec![proto::ValueInfo { name: "y".into(), ty: None }];
    let node = nodes.iter().map(|text| node(text)).collect();
    let graph = proto::Graph { node, input: inputs, output, initializer: weights, ..Default::default() };
    let opset = |domain: &str, version| proto::OperatorSet { domain: domain.into(), version };
    proto::Model {
        graph: Some(graph),
        opset_import: vec![opset("", 18), opset("ai.graphcore", 1)],
        ..Default::default()
    }
}

fn pair() -> Vec<proto::ValueInfo> {
    vec![input("x", FLOAT, &["2"])]
}

fn import(model: &proto::Model, bindings: Bindings) -> Result<Imported, String> {
    Model::from_bytes(model.encode_to_vec())
        .and_then(|model| model.import(&bindings, &Registry::default()))
        .map_err(|error| error.to_string())
}

fn refusal(model: &proto::Model) -> String {
    import(model, Bindings::default()).unwrap_err()
}

fn on_one_two(imported: &Imported) -> Data {
    ops::verify(&imported.ir).unwrap();
    ops::evaluate(&imported.ir, &[Data::vector(vec![1f32, 2.0])]).unwrap().remove(0)
}

#[test]
fn nodes_may_be_unsorted_dead_or_read_weights_listed_as_inputs() {
    let inputs = vec![input("x", FLOAT, &["2"]), input("w", FLOAT, &["2"])];
    let model =
        model(inputs, vec![weight("w", &[10.0, 20.0])], &["y = Neg s", "unused = Unheard x", "s = Add x w"]);
    assert_eq!(on_one_two(&import(&model, Bindings::default()).unwrap()), Data::vector(vec![-11f32, -22.0]));
}

#[test]
fn shape_arithmetic_is_folded_and_dimensions_spread_between_inputs() {
    let inputs = vec![input("a", FLOAT, &["n", "3"]), input("b", FLOAT, &["3", "n"])];
    let model = model(inputs, vec![], &["s = Shape b", "y = Reshape a s"]);
    for bindings in [Bindings::default().dim("n", 2), Bindings::default().shape("a", [2, 3])] {
        let text = import(&model, bindings).unwrap().ir.to_string();
        assert!(text.contains("%y: f32[3,2] = Reshape<[3,2]>(%a)") && !text.contains("Shape"), "{text}");
    }
}

#[test]
fn bad_bindings_are_named() {
    let model = model(vec![input("x", FLOAT, &["n", "", "3"])], vec![], &["y = Neg x"]);
    let refusal = |bindings| import(&model, bindings).unwrap_err();
    let new = Bindings::default;
    assert_eq!(refusal(new()), "the model needs sizes for the dimension \"n\" of \"x\", axis 1 of \"x\"");
    assert_eq!(refusal(new().shape("z", [1])), "the model has no input \"z\"; it has \"x\": f32[n,?,3]");
    assert_eq!(refusal(new().shape("x", [1, 1, 4])), "input \"x\": f32[n,?,3] was given the shape [1,1,4]");
    assert!(refusal(new().dim("m", 1)).starts_with("no input has a dimension \"m\""));
    assert!(refusal(new().dim("n", 2).shape("x", [1, 1, 3])).ends_with("but \"n\" the size 2"));
    assert!(refusal(new().value("x", Data::scalar(1i64))).ends_with("a value of type i64[]"));
    assert!(refusal(new().shape("x", [1 << 40, 1 << 40, 3])).contains("too large"));
}

#[test]
fn an_input_that_decides_a_shape_is_bound_and_data_never_is() {
    let with_target = |dims: &[&str], nodes: &[&str]| {
        model([pair(), vec![input("t", INT64, dims)]].concat(), vec![], nodes)
    };
    let model = with_target(&["2"], &["s = Abs t", "y = Reshape x s"]);
    assert!(refusal(&model).contains("takes a shape from the input t"));
    let target = Data::vector(vec![-2i64, 1]);
    let imported = import(
        &model,
        Bindings::default().value("t", target.clone()).value("x", Data::vector(vec![0f32; 2])),
    )
    .unwrap();
    assert_eq!(imported.bound, [("t".to_owned(), target)]);
    assert_eq!(on_one_two(&imported), Data::new([2, 1], vec![1f32, 2.0]).unwrap());

    let model = with_target(&["1", "2"], &["s = Squeeze t", "y = Reshape x s"]);
    let message = import(&model, Bindings::default().value("t", Data::new([1, 2], vec![2i64, 1]).unwrap()))
        .unwrap_err();
    assert_eq!(
        message,
        "the Reshape that makes \"y\": its input \"shape\" is a length that depends on data, and has no bound"
    );
}

#[test]
fn every_missing_op_is_named_once() {
    let model = model(pair(), vec![], &["a = Warp x", "b = Blend a", "y = Warp b"]);
    assert_eq!(
        refusal(&model),
        "the model uses ops that are not supported: Blend (opset 18), Warp (opset 18)"
    );
}

#[test]
fn malformed_graphs_are_named() {
    assert!(refusal(&model(pair(), vec![], &["a = Add x y", "y = Neg a"])).contains("part of a cycle"));
    assert!(refusal(&model(pair(), vec![], &["y = Neg y"])).contains("part of a cycle"));
    assert!(
        refusal(&model(pair(), vec![], &["y = Add x ghost"])).contains("\"ghost\", which nothing defines")
    );
    assert!(refusal(&model(pair(), vec![weight("y", &[1.0])], &["y = Neg x"])).contains("defined twice"));
    assert!(refusal(&model(pair(), vec![], &["y = Neg x", "y = Abs x"])).contains("defined twice"));
    let short = proto::Tensor { dims: vec![2], ..weight("w", &[1.0]) };
    assert_eq!(
        refusal(&model(pair(), vec![short], &["y = Add x w"])),
        "the Add that makes \"y\": tensor \"w\": f32[2] takes 8 bytes, but there are 4"
    );
    let mut future = model(pair(), vec![], &["y = Neg x"]);
    future.opset_import[0].version = 999;
    assert!(refusal(&future).starts_with("opset 999"));
}

#[test]
fn no_prefix_of_a_model_is_taken_for_one() {
    let mut whole = model(pair(), vec![weight("w", &[1.0, 2.0])], &["y = Add x w"]);
    whole.opset_import.truncate(1);
    let bytes = whole.encode_to_vec();
    for len in 0..bytes.len() {
        assert!(
            Model::from_bytes(bytes[..len].to_vec())
                .unwrap_err()
                .to_string()
                .contains("is not an ONNX model"),
            "{len}"
        );
    }
    for (text, cause) in [
        ("", "empty"),
        ("<!DOCTYPE html>", "web page"),
        ("version https://git-lfs.github.com/spec/v1", "Git LFS"),
    ] {
        assert!(Model::from_bytes(text).unwrap_err().to_string().contains(cause));
    }
}

#[test]
fn listed_halves_are_read_by_their_bits() {
    let half =
        proto::Tensor { name: "y".into(), data_type: 10, int32_data: vec![0xc000], ..Default::default() };
    assert_eq!(
        on_one_two(&import(&model(pair(), vec![half], &[]), Bindings::default()).unwrap()),
        Data::scalar(f16::from_f32(-2.0))
    );
}

#[test]
fn placement_and_dynamic_ops_come_from_their_attributes() {
    let index = proto::Tensor {
        name: "i".into(),
        data_type: 12,
        dims: vec![1],
        uint64_data: vec![1],
        ..Default::default()
    };
    let mut model = model(pair(), vec![index], &["y = DynamicZero x i"]);
    let node = &mut model.graph.as_mut().unwrap().node[0];
    let attribute = |name: &str, kind, value| proto::Attribute {
        name: name.into(),
        kind,
        i: Some(value),
        ints: vec![value],
        ..Default::default()
    };
    let (one, many) = (proto::Attribute::INT, proto::Attribute::INTS);
    node.domain = "ai.graphcore".into();
    node.attribute = vec![
        attribute("axes", many, 0),
        attribute("sizes", many, 1),
        attribute("noOverlap", one, 1),
        attribute("__ipu_number", one, 3),
    ];
    let imported = import(&model, Bindings::default()).unwrap();
    assert!(
        imported.ir.to_string().contains("DynamicZero<axes [0], sizes [1], no overlap>(%x, %i) @ device 3")
    );
    assert_eq!(on_one_two(&imported), Data::vector(vec![1f32, 0.0]));

    model.graph.as_mut().unwrap().node[0].attribute[3].i = Some(-1);
    let refusal = import(&model, Bindings::default()).unwrap_err().to_string();
    assert!(refusal.contains("__ipu_number must be an integer from 0"), "{refusal}");
}

#[test]
fn external_data_is_read_only_from_inside_the_folder() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(
        folder.path().join("weights"),
        [&[0xff][..], &weight("", &[10.0, 20.0]).raw_data].concat(),
    )
    .unwrap();
    let open = |location: &str, offset: &str| {
        let external_data = [("location", location), ("offset", offset)]
            .map(|(key, value)| proto::Entry { key: key.into(), value: value.into() });
        let tensor = proto::Tensor {
            dims: vec![2],
            data_location: proto::Tensor::EXTERNAL,
            external_data: external_data.into(),
            ..weight("w", &[])
        };
        let path = folder.path().join("model.onnx");
        std::fs::write(&path, model(pair(), vec![tensor], &["y = Add x w"]).encode_to_vec()).unwrap();
        Model::open(path)
            .and_then(|model| model.import(&Bindings::default(), &Registry::default()))
            .map_err(|error| error.to_string())
    };
    let imported = open("weights", "1").unwrap();
    imported.ir.main().tensors().filter_map(|(_, tensor)| tensor.constant()).for_each(Data::evict);
    assert_eq!(on_one_two(&imported), Data::vector(vec![11f32, 22.0]));
    assert!(open("weights", "2").unwrap_err().contains("has only 9"));
    assert!(open("absent", "0").unwrap_err().contains("absent"));
    for outside in ["../weights", folder.path().join("weights").to_str().unwrap()] {
        assert!(open(outside, "1").unwrap_err().contains("outside the model's folder"));
    }
}
