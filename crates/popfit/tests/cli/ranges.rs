//! Ranges, maximum lengths, seeds and chunks.

use crate::desk::Desk;

#[test]
fn values_give_only_the_size_of_the_run() {
    let desk = Desk::new();
    desk.model("m.onnx", "m (float[n] x) => (y) { y = Concat<axis = 0>(x, x) }");
    for range in ["--dim n=1..3", "--shape x=1..3"] {
        desk.prints(
            &format!("run m.onnx {range} --input x=[1,2]"),
            "y: f32[4] = 1.0000 2.0000 1.0000 2.0000",
        );
        desk.refuses(&format!("run m.onnx {range} --input x=[1,2,3,4]"), "n must be from 1 to 3");
    }
    assert_eq!(desk.json("run m.onnx --dim n=1..3")["outputs"][0]["shape"][0], 6);
    desk.refuses("plan m.onnx --dim n=3..1", "ends before it starts");
    desk.refuses("plan m.onnx --dim n=1..3 --target ipu-mk2", "an IPU needs fixed shapes");
}

#[test]
fn a_length_without_a_bound_names_its_flag() {
    let desk = Desk::new();
    desk.model("m.onnx", "m (float[1, 1] x) => (y) <float zero = {0}, float one = {1}> { n = Squeeze(x)  y = Range(zero, n, one) }");
    desk.refuses("run m.onnx --input x=[[3]]", "--max-length");
    desk.prints("run m.onnx --input x=[[3]] --max-length 3", "y: f32[3] = 0.0000 1.0000 2.0000");
    for mode in ["", " --reference"] {
        desk.refuses(
            &format!("run m.onnx --input x=[[4]] --max-length 3{mode}"),
            "\"y\" would be 4 long, which is over the maximum length of 3; raise --max-length",
        );
    }
}

#[test]
fn the_seed_and_the_run_decide_random_values() {
    let desk = Desk::new();
    desk.model("m.onnx", "m () => (y) { y = RandomUniform<shape = [1]>() }");
    let drawn = |flags: &str| desk.json(&format!("run m.onnx {flags}"))["outputs"][0]["mean"].clone();
    assert_eq!(drawn("--seed 5 --steps 2"), drawn("--seed 5 --steps 2 --reference"));
    assert_eq!(drawn("--seed 5"), drawn("--seed 5 --target ipu-mk2"));
    assert_ne!(drawn("--seed 5 --steps 2"), drawn("--seed 5"));
    assert_ne!(drawn("--seed 6"), drawn("--seed 5"));
}

#[test]
fn chunks_carry_the_states_and_stack_the_outputs() {
    let desk = Desk::new();
    desk.model(
        "m.onnx",
        "m (float[1, 2] x, float[1, 1] before) => (after) { s = ReduceSum(x)  after = Add(before, s) }",
    );
    for mode in ["", " --reference"] {
        let (stdout, stderr) = desk.popfit(
            &format!("run m.onnx --input x=[[1,2,3,4,5]] --state after=before --chunk x=1:2{mode}"),
            0,
        );
        assert!(stdout.starts_with("after: f32[3,1,1] = 3.0000 10.0000 15.0000"), "{stdout}");
        assert!(stderr.contains("filled up with 1 zeros"), "{stderr}");
    }
    desk.refuses("run m.onnx --input x=[[1,2]] --chunk x=2:2", "has no axis 2");
    desk.refuses("run m.onnx --input x=[[1,2]] --chunk y=1:2", "\"y\"");
}
