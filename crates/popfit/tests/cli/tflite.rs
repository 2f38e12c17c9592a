//! TensorFlow Lite's files, in each command and on each target.

use std::path::Path;

use popfit::{Data, TensorType, npz};

use crate::desk::{Desk, tflite_models};

fn arrays(path: &Path) -> Vec<(String, Data)> {
    npz::read_npz(path, usize::MAX).unwrap()
}

/// Runs the recorded inputs one after another, and holds the outputs against those that TensorFlow Lite Micro gave.
#[track_caller]
fn check(desk: &Desk, name: &str, command: &str) {
    let (expected, inputs): (Vec<_>, Vec<_>) = arrays(&tflite_models().join(name).with_extension("npz"))
        .into_iter()
        .partition(|(key, _)| key.starts_with("expected"));
    let chunks: String =
        inputs.iter().map(|(key, stack)| format!(" --chunk={key}=0:{}", stack.ty().shape[1])).collect();
    let joined = Vec::from_iter(inputs.into_iter().map(|(key, stack)| {
        let TensorType { dtype, shape } = stack.ty();
        let lens = [&[shape[0] * shape[1]], &shape[2..]].concat();
        (key, Data::from_bytes(TensorType::new(*dtype, &lens[..]), stack.bytes().to_vec()).unwrap())
    }));
    npz::write_npz(&desk.path("in.npz"), &joined).unwrap();
    desk.popfit(&format!("{command} --inputs in.npz --out out.npz{chunks}"), 0);
    let found = arrays(&desk.path("out.npz"));
    assert!(found.len() >= expected.len());
    for ((output, found), (_, expected)) in found.iter().zip(&expected) {
        let limit = if found.ty().dtype.is_float() { 1e-4 } else { 1.0 };
        let is_near =
            found.scalars().zip(expected.scalars()).all(|(a, b)| (a.to_f64() - b.to_f64()).abs() <= limit);
        assert!(is_near && found.bytes().len() == expected.bytes().len(), "{output} of {name}: {command}");
    }
}

fn names() -> impl Iterator<Item = String> {
    let files =
        tflite_models().read_dir().unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap());
    files.filter_map(|file| file.strip_suffix(".tflite").map(String::from))
}

#[test]
fn every_operator_has_its_values_on_every_target() {
    for name in names() {
        let desk = Desk::new().with_tflite(&name);
        for target in ["host", "mcu", "ipu-mk2 --tiles 4"] {
            check(&desk, &name, &format!("run model.tflite --target {target}"));
        }
    }
}

#[test]
fn a_saved_program_keeps_the_rounding_and_the_states() {
    for name in ["convolutions-int8", "lstm-int8"] {
        let desk = Desk::new().with_tflite(name);
        desk.popfit("compile model.tflite --out model.popfit", 0);
        check(&desk, name, "run model.popfit");
    }
}

#[test]
fn an_export_to_onnx_keeps_the_rounding() {
    for name in
        names().filter(|name| !["lstm", "svdf", "streaming"].iter().any(|kind| name.starts_with(kind)))
    {
        let desk = Desk::new().with_tflite(&name);
        desk.popfit("export model.tflite --out exported.onnx", 0);
        check(&desk, &name, "run exported.onnx");
    }
}

#[test]
fn the_contents_and_not_the_name_tell_the_format() {
    let desk = Desk::new().with_tflite("products-int8");
    desk.write("MODEL.BIN", desk.read("model.tflite"));
    assert_eq!(desk.json("plan MODEL.BIN")["arena_bytes"], desk.json("plan model.tflite")["arena_bytes"]);
    desk.write("cut.tflite", &desk.read("model.tflite")[..100]);
    desk.refuses("plan cut.tflite", "cut.tflite");
    desk.refuses("train model.tflite --data samples.npz --out new.onnx", "TensorFlow Lite");
}
