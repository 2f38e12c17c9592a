//! Files that ask for too much, or hold what nothing uses.

use onnx_io::Model;

use crate::{import, refuses, run};

fn nested_branches(depth: usize) -> String {
    let inner = (0..depth).fold("y = Neg(x)".to_owned(), |inner, _| {
        format!("y = If(p) <then_branch = a () => (y) {{ {inner} }}, else_branch = b () => (x) {{}}>")
    });
    format!("g (bool p, float[1] x) => (y) {{ {inner} }}")
}

/// Each function calls the next `calls` times.
fn nested_functions(depth: usize, calls: usize) -> String {
    let function = |level: usize| {
        let nodes = (0..calls).map(|call| format!("x{} = local.F{}(x{call}) ", call + 1, level + 1));
        format!("F{level} (x0) => (x{calls}) {{ {} }}", nodes.collect::<String>())
    };
    let functions: String = (1..depth).map(function).collect();
    format!("g (float[1] x) => (y) {{ y = local.F1(x) }} {functions} F{depth} (x) => (y) {{ y = Neg(x) }}")
}

#[test]
fn nesting_has_a_limit() {
    assert_eq!(run(&import(&nested_branches(24)), &[&[1.0], &[2.0]]), [[-2.0]]);
    assert_eq!(run(&import(&nested_functions(24, 1)), &[&[2.0]]), [[-2.0]]);
    for text in [nested_branches(25), nested_branches(60), nested_functions(25, 1), nested_functions(5000, 1)]
    {
        refuses(&text, "over 24 levels of subgraphs and functions");
    }
}

#[test]
fn nodes_are_counted_before_they_are_made() {
    refuses(&nested_functions(20, 9), "over 1048576 nodes");
    // A graph of nothing but empty nodes, whose length is 2 << 21.
    let bytes = [&[0x3a, 0x80, 0x80, 0x80, 2][..], &[0x0a, 0].repeat(1 << 21)].concat();
    assert!(Model::from_bytes(bytes).unwrap_err().to_string().contains("over 1048576 nodes"));
}

#[test]
fn sizes_that_overflow_are_named() {
    refuses(
        "g () => (w) <float[4294967296, 4294967296] w = {1}> {}",
        "tensor \"w\": f32[4294967296,4294967296] is too large",
    );
    refuses("g () => (w) <float[-1] w = {1}> {}", "tensor \"w\" has a negative length");
    refuses(&format!("g (float[{}1] x) => (x) {{}}", "1, ".repeat(16)), "17 axes, and the limit is 16");
    refuses(
        "g (float x) => (y) <int64[2] s = {4294967296, 4294967296}> { y = Expand(x, s) }",
        "the Expand that makes \"y\": f32[4294967296,4294967296] is too large",
    );
}

#[test]
fn a_weight_matters_only_if_it_is_used() {
    let weights = "<string[1] words = {}, float[9] short = {1}, float away = [\"location\": \"absent\"]>";
    assert_eq!(run(&import(&format!("g (float x) => (y) {weights} {{ y = Neg(x) }}")), &[&[1.0]]), [[-1.0]]);
    refuses(
        &format!("g () => (words) {weights} {{}}"),
        "tensor \"words\": the element type string is not supported",
    );
}

#[test]
fn an_output_s_declared_type_binds_but_its_shape_does_not() {
    refuses(
        "g (float[2] x) => (int64[2] y) { y = Neg(x) }",
        "output \"y\" is declared as i64, but is f32[2]",
    );
    assert_eq!(run(&import("g (float[2] x) => (float[1] y) { y = Neg(x) }"), &[&[1.0, 2.0]]), [[-1.0, -2.0]]);
}

#[cfg(unix)]
#[test]
fn a_link_leads_to_external_data_only_where_the_model_is() {
    use std::fs;
    use std::os::unix::fs::symlink;

    let root = tempfile::tempdir().unwrap();
    let at = |path: &str| root.path().join(path);
    let model = onnx_text::parse("g () => (w) <float w = [\"location\": \"data\"]> {}").encode();
    ["store", "cached", "unpacked"].into_iter().for_each(|folder| fs::create_dir(at(folder)).unwrap());
    fs::write(at("store/weights"), 2f32.to_le_bytes()).unwrap();
    fs::write(at("store/graph"), &model).unwrap();
    fs::write(at("unpacked/model.onnx"), &model).unwrap();
    symlink("../store/graph", at("cached/model.onnx")).unwrap();
    symlink("../store/weights", at("cached/data")).unwrap();
    symlink("../store/weights", at("unpacked/data")).unwrap();

    let cached = Model::open(at("cached/model.onnx")).unwrap();
    assert_eq!(run(&cached.import(&Default::default(), &Default::default()).unwrap(), &[]), [[2.0]]);
    assert!(
        Model::open(at("unpacked/model.onnx"))
            .unwrap_err()
            .to_string()
            .contains("outside the model's folder")
    );
}
