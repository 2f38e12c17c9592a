//! Files as users bring them, bad ones, and `popfit export`.

use std::fs;

use crate::desk::Desk;
use crate::models::npy;

fn integers(values: &[i64]) -> Vec<u8> {
    npy("<i8", "False", &format!("({},)", values.len()), values.iter().flat_map(|value| value.to_le_bytes()))
}

const EXTERNAL: &str = "g (int32[2] x) => (y) <
    bool[1] keep = [\"location\": \"both\", \"length\": \"1\"],
    int32[2] w = [\"location\": \"both\", \"offset\": \"1\", \"length\": \"8\"],
    int32[2] bias = [\"location\": \"./bias\"]
> { p = Mul(x, w)  s = Add(p, bias)  y = Where(keep, s, x) }";

fn with_external_data() -> Desk {
    let desk = Desk::new();
    desk.model("external.onnx", EXTERNAL);
    desk.write("both", [1, 2, 0, 0, 0, 3, 0, 0, 0]);
    desk.write("bias", [10, 0, 0, 0, 20, 0, 0, 0]);
    desk.write("x.npy", integers(&[1, 2]));
    desk
}

#[test]
fn external_data_may_be_packed_unaligned_or_a_whole_file() {
    let desk = with_external_data();
    desk.write("n=1.npy", integers(&[1, 2]));
    for input in
        ["--input x=x.npy", "--input x.npy", "--inputs x.npy", "--input n=1.npy", "--input x=n=1.npy"]
    {
        desk.prints(&format!("run external.onnx {input}"), "y: i32[2] = 12 26");
    }
    desk.refuses("run external.onnx --out bias", "would replace what is being read");
    desk.write("x.npy", integers(&[1, 1 << 31]));
    desk.refuses("run external.onnx --input x.npy", "2147483648, which does not fit i32");
}

#[test]
fn an_array_may_replace_an_initializer_that_is_an_input() {
    let desk = with_external_data();
    desk.model("default.onnx", "g (int32[2] w) => (y) <int32[2] w = {7, 8}> { y = Neg(w) }");
    desk.prints("run default.onnx", "y: i32[2] = -7 -8");
    desk.prints("run default.onnx --input w=x.npy", "y: i32[2] = -1 -2");
    assert!(desk.popfit("run default.onnx --shape w=2", 0).1.contains("seeded"));
}

#[test]
fn bf16_goes_in_and_out_as_float32() {
    let desk = Desk::new();
    desk.model("half.onnx", "g (bfloat16[1] x) => (y) { y = Neg(x) }");
    desk.write("x.npy", npy("<f4", "False", "(1,)", 1.5f32.to_le_bytes()));
    desk.popfit("run half.onnx --input x.npy --out out.npz", 0);
    let mut archive = zip::ZipArchive::new(std::io::Cursor::new(desk.read("out.npz"))).unwrap();
    assert_eq!(
        npyz::NpyFile::new(archive.by_name("y.npy").unwrap()).unwrap().into_vec::<f32>().unwrap(),
        [-1.5]
    );
}

#[test]
fn each_bad_file_is_named_and_leaves_the_output_as_it_was() {
    let desk = with_external_data();
    let external = |old: &str, new: &str| EXTERNAL.replace(old, new);
    let in_loop = "g (int32[2] x) => (y) <int64 n = {3}> {
        y = Loop(n, \"\") <body = b (i, go) => (go, element) { element = Gather(x, i) }>
    }";
    let enormous =
        "g (int32[2] x) => (y) <int64[3] s = {1000000, 1000000, 2}> { e = Expand(x, s)  y = Neg(e) }";
    let cases = [
        ("g (int32[2] x) => (y) { y = Add(x, z)  z = Neg(y) }".to_owned(), "is part of a cycle"),
        ("g (int32[2] x) => (y) { y = Add(x, ghost) }".into(), "\"ghost\", which nothing defines"),
        (
            "g (int32[2] x) => (y) <int32[2] w = {1}> { y = Add(x, w) }".into(),
            "\"w\": i32[2] takes 8 bytes, but there are 4",
        ),
        (external("./bias", "absent"), "absent: No such file"),
        (external("\"1\", \"length\"", "\"2\", \"length\""), "but \"both\" has only 9"),
        (external("./bias", "absent"), "tensor \"bias\""),
        (external("./bias", "pointer"), "it is a Git LFS pointer"),
        (
            "<opset_import: [\"com.microsoft\": 1]> g (int32[2] x) => (y) { y = com.microsoft.BeamSearch(x) }"
                .into(),
            "the model from before they ran",
        ),
        (external("./bias", "../bias"), "outside the model's folder"),
        (in_loop.into(), "Loop node \"y\": Gather node \"element\": index 2 is out of range"),
        (enormous.into(), "tensor \"e\" needs 8000000000000 bytes, and the limit is 68719476736; "),
    ];
    desk.write("pointer", "version https://git-lfs.github.com/spec/v1");
    desk.write("out.npz", "precious");
    desk.write("x.npy", npy("<i4", "False", "(2,)", [0; 8]));
    for (text, cause) in cases {
        desk.model("bad.onnx", &text);
        desk.refuses("run bad.onnx --input x.npy --out out.npz", cause);
        assert_eq!(desk.read("out.npz"), b"precious");
    }
}

#[test]
fn a_header_of_nested_brackets_is_refused_unparsed() {
    let desk = Desk::new();
    desk.write("deep.npy", npy("<f4", "False", &"[".repeat(50), []));
    desk.refuses("run model.onnx --input deep.npy", "does not hold plain numbers");
}

#[test]
fn memory_has_a_limit_that_can_be_moved() {
    let desk = Desk::new();
    desk.refuses("run model.onnx --dim batch=1000000000", "input \"pixels\" needs 256000000000 bytes");
    desk.refuses(
        "run model.onnx --dim batch=1 --max-memory 33000",
        "the limit of 33000 bytes cannot be met; the least is",
    );
    desk.refuses("run model.onnx --inputs samples.npz --max-memory 1KB", "and the limit is 1000");
    desk.popfit("run model.onnx --dim batch=1 --max-memory 200MiB", 0);
}

#[test]
fn an_export_runs_as_its_model_does() {
    let desk = Desk::new();
    let outputs =
        |file: &str| desk.json(&format!("run {file} --inputs samples.npz --threads 1"))["outputs"].clone();
    assert_eq!(
        desk.json("export model.onnx --dim batch=10 --out one.onnx")["data_file"],
        serde_json::Value::Null
    );
    assert_eq!(desk.json("export one.onnx --out two.onnx --external-data")["data_file"], "two.onnx.data");
    assert_eq!([outputs("one.onnx"), outputs("two.onnx")], [(); 2].map(|()| outputs("model.onnx")));
    assert!(desk.read("two.onnx").len() < desk.read("two.onnx.data").len() / 4);

    fs::rename(desk.0.path().join("two.onnx"), desk.0.path().join("moved.onnx")).unwrap();
    desk.refuses("export moved.onnx --out two.onnx --external-data", "would replace what is being read");
    desk.refuses("export model.onnx --out three.onnx", "the dimension \"batch\"");
    fs::create_dir(desk.0.path().join("three.onnx.data")).unwrap();
    desk.refuses("export one.onnx --out three.onnx --external-data", "cannot write three.onnx.data");
    assert!(!desk.0.path().join("three.onnx").exists());
}
