//! What other tools leave in a file.

use ir_core::Data;
use onnx_io::{Bindings, Export, Model};
use ops::Registry;

use crate::{import, refuses, run};

#[test]
fn private_attributes_of_any_kind_are_passed_over() {
    let imported = import(
        "g (float[2] x) => (y) {
            a = Relu<__origin = \"block.0\", __line = 12, __words = string[1] {...}>(x)
            b = Neg<__traced = t () => (r) { r = Warp(nowhere) }>(a)
            y = local.Leak<__line = 13, __slope = 0.5>(b)
        }
        Leak <__slope> (x) => (y) { y = LeakyRelu<alpha: float = @__slope>(x) }",
    );
    assert_eq!(run(&imported, &[&[-4.0, 4.0]]), [[0.0, -2.0]]);
    refuses("g (float[2] x) => (y) { y = Neg<_line = 12>(x) }", "attribute \"_line\" is not supported");
}

#[test]
fn of_a_domain_that_is_imported_twice_the_highest_version_binds() {
    // Before opset 13, Softmax is over all the axes from the second on.
    for opsets in ["\"\": 11, \"ai.onnx\": 13", "\"ai.onnx\": 13, \"\": 11", "\"\": 9, \"\": 13, \"\": 11"] {
        let main = format!("<opset_import: [{opsets}]> g (float[1, 2, 2] x) => (y) {{ y = Softmax(x) }}");
        let function = format!(
            "g (float[1, 2, 2] x) => (y) {{ y = local.F(x) }} <opset_import: [{opsets}]> F (x) => (y) {{ y = Softmax(x) }}"
        );
        for text in [main, function] {
            assert_eq!(run(&import(&text), &[&[0.0; 4]]), [[0.5; 4]], "{text}");
        }
    }
}

/// Bytes that are not UTF-8, and the characters that might be taken to stand for them.
const NAMES: [&[u8; 4]; 5] =
    [b"caf\xe9", b"caf\xe8", b"c\xef\xbf\xbd", b"\xf4\x8f\xbf\xa9", b"\xf4\x8f\xbf_"];

fn with_names(text: &str) -> Vec<u8> {
    let mut bytes = onnx_text::parse(text).encode();
    while let Some(at) = bytes.windows(3).position(|own| own == b"odd") {
        let name = NAMES[usize::from(bytes[at + 3] - b'0')];
        bytes[at..at + 4].copy_from_slice(name);
    }
    bytes
}

#[test]
fn names_that_are_not_utf_8_stay_apart_and_keep_their_bytes() {
    let file = |weight: f32| {
        with_names(&format!(
            "odd0 (float[odd1] odd0) => (odd4) <float[1] odd1 = {{{weight:?}}}, float[1] odd2 = {{20}}>
             {{ odd3 = Sub(odd0, odd1)  odd4 = Concat<axis = 0>(odd3, odd2, odd1) }}"
        ))
    };
    let model = Model::from_bytes(file(1.0)).unwrap();
    let imported =
        model.import(&Bindings::default().shape(&model.inputs()[0].name, [1]), &Registry::default()).unwrap();
    assert_eq!(run(&imported, &[&[5.0]]), [[4.0, 20.0, 1.0]]);

    let (weights, value, mut bytes) = (model.initializers().unwrap(), Data::scalar(2f32), Vec::new());
    model.revised([(&*weights[0].name, value.bytes())], "").unwrap().write(&mut bytes).unwrap();
    assert_eq!(bytes, file(2.0));

    bytes.clear();
    Export::new(imported.ir.main()).unwrap().write(&mut bytes).unwrap();
    assert!([NAMES[0], NAMES[4]].iter().all(|name| bytes.windows(4).any(|own| own == *name)));
}

#[cfg(target_os = "linux")]
#[test]
fn external_data_may_have_such_a_name() {
    use std::os::unix::ffi::OsStrExt;

    let folder = tempfile::tempdir().unwrap();
    let [model, data] = [b"onnx", NAMES[0]].map(|name| folder.path().join(std::ffi::OsStr::from_bytes(name)));
    std::fs::write(&model, with_names("g () => (y) <float[1] w = [location: odd0]> { y = Neg(w) }")).unwrap();
    std::fs::write(data, 3f32.to_le_bytes()).unwrap();
    let imported = Model::open(model).unwrap().import(&Bindings::default(), &Registry::default()).unwrap();
    assert_eq!(run(&imported, &[]), [[-3.0]]);
}
