//! Options as people type them, and refusals that say what to change.

use crate::desk::Desk;
use crate::models::npy;
use crate::train::TRAIN;

#[test]
fn an_input_may_be_typed_out() {
    let desk = Desk::new();
    for (ty, typed, shown) in [
        ("int64", "x=16000", "i64[] = 16000"),
        ("int64[1]", "x=1.6e4", "i64[1] = 16000"),
        ("int64", "9007199254740993", "i64[] = 9007199254740993"),
        ("float", "x=-.5", "f32[] = -0.5000"),
        ("float16[1]", "x=2", "f16[1] = 2.0000"),
        ("bool", "x=True", "bool[] = 1"),
        ("bool[2]", "x=0,true", "bool[2] = 0 1"),
        ("int32[n]", "x=[1,2,3]", "i32[3] = 1 2 3"),
        ("int32[n]", "x=(7,)", "i32[1] = 7"),
        ("int32[n]", "x=[]", "i32[0] = "),
        ("int32[batch, seq]", "x=1,2,3", "i32[1,3] = 1 2 3"),
        ("int32[batch, 2]", "x=1,2,3,4", "i32[2,2] = 1 2 3 4"),
        ("int32[batch, seq]", "x=1,2 --dim seq=1", "i32[2,1] = 1 2"),
        ("int32[batch, seq]", "x=[[1],[2]]", "i32[2,1] = 1 2"),
    ] {
        desk.model("same.onnx", &format!("g ({ty} x) => (y) {{ y = Identity(x) }}"));
        desk.prints(&format!("run same.onnx --input {typed}"), &format!("y: {shown}"));
    }
    desk.model("bytes.onnx", "g (uint8[2] x) => (y) { y = Identity(x) }");
    for (typed, cause) in [
        ("x=1,256", "256 does not fit u8"),
        ("x=1,-1", "-1 does not fit u8"),
        ("x=1,0.5", "0.5 does not fit u8"),
        ("x=1,2,3", "takes 2 numbers, not 3"),
        ("z=1", "no input \"z\""),
        ("x=absent.npy", "cannot read absent.npy"),
    ] {
        desk.refuses(&format!("run bytes.onnx --input {typed}"), cause);
    }
    assert!(desk.popfit("run bytes.onnx --input x=[[1,2],[3]]", 2).1.contains("equal lengths"));

    // A file goes before a number of the same name.
    desk.write("7", npy("|u1", "False", "(2,)", [3, 4]));
    desk.prints("run bytes.onnx --input x=7", "y: u8[2] = 3 4");
}

#[test]
fn commas_separate_what_could_be_repeated() {
    let desk = crate::train::desk();
    desk.model("two.onnx", "g (int32[batch] a, int32[seq] b) => (y, z) { y = Neg(a)  z = Add(b, b) }");
    desk.write("a.npy", npy("<i4", "False", "(1,)", [5, 0, 0, 0]));
    for sizes in [
        "--dim batch=1,seq=2",
        "--shape a=1,b=2",
        "--shape a=[1],b=(2,)",
        "--input a=a.npy,b=1,2",
        "--input b=[1,2],a=a.npy",
    ] {
        let report = desk.json(&format!("run two.onnx {sizes}"));
        assert_eq!(
            [0, 1].map(|output| report["outputs"][output]["shape"].to_string()),
            ["[1]", "[2]"],
            "{sizes}"
        );
    }
    desk.prints("run two.onnx --input a=5,b=1,2 --state y=a,z=b --steps 3", "z: i32[2] = 8 16");
    desk.refuses("run two.onnx --dim batch=1,seq=2,batch=3", "two sizes");
    desk.model("comma.onnx", "g (int32[2] \"a,b\") => (y) { y = Neg(\"a,b\") }");
    desk.prints("run comma.onnx --input a,b=1,2 --shape a,b=2", "y: i32[2] = -1 -2");
    assert_eq!(
        desk.json(&format!("{TRAIN} --freeze hidden.*,output.bias"))["trained"].to_string(),
        "[\"output.weight\"]"
    );
}

#[test]
fn words_may_have_any_case_and_joints() {
    let desk = crate::train::desk();
    let losses = |rest: &str| desk.json(&format!("{TRAIN} --steps 3 {rest}"))["losses"].clone();
    for (typed, canonical) in [
        ("--optimizer AdamW --betas (0.8,0.9) --loss CrossEntropy", "--optimizer adamw --betas 0.8,0.9"),
        ("--optimizer SGD --schedule Cosine --loss cross_entropy --target HOST", "--schedule cosine"),
        ("--target IPU_Mk2 --tiles 8", "--target ipu-mk2 --tiles 8"),
    ] {
        assert_eq!(losses(typed), losses(canonical));
    }
    assert!(desk.popfit(&format!("{TRAIN} --optimizer adam"), 2).1.contains("sgd, adamw"));
    desk.write("buffers", "id\tlower\tupper\tsize\na\t0\t1\t8\n");
    assert_eq!(desk.json("pack buffers --out packed --separator TAB --seconds 2s")["height"], 8);
}

#[test]
fn a_refusal_at_a_limit_names_the_limit() {
    let desk = Desk::new();
    let cases = [
        (
            "g (float[1] x) => (y) <int64 n = {4097}> { y = Loop(n, \"\", x) <body = b (i, go, so_far) => (go, more) {
                more = Concat<axis = 0>(so_far, x) }> }",
            "over 4096 trips, which is the limit",
        ),
        ("g (float[65] x, int64[65] sizes) => (y) { y = Split(x, sizes) }", "the limit of 64 elements"),
        ("g (float[1, 1, 4] x) => (y) { y = MaxPool<kernel_shape = [2], strides = [2000000000]>(x) }", "the limit is 1073741824"),
    ];
    for (text, cause) in cases {
        desk.model("large.onnx", text);
        desk.refuses("plan large.onnx", cause);
    }
    desk.write("long.npy", [b"\x93NUMPY\x01\x00", &20_000u16.to_le_bytes()[..], &[b' '; 20_000]].concat());
    desk.refuses("run model.onnx --input long.npy", "and the limit is 9990");
}

#[test]
fn a_refusal_about_a_dimension_names_its_input() {
    let desk = Desk::new();
    desk.model("open.onnx", "g (float[unk__12] a, float[-1] b) => (y) { y = Add(a, b) }");
    desk.refuses("run open.onnx", "the dimension \"unk__12\" of \"a\", axis 0 of \"b\"");
}
