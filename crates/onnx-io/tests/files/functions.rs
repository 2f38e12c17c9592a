//! Ops that a model defines itself.

use crate::{import, refuses, run};

const LEAK: &str = "Leak <slope: float = 0.5, axis> (x, top) => (y) {
    t = LeakyRelu<alpha: float = @slope>(x)  f = Flatten<axis: int = @axis>(t)  y = Clip(f, \"\", top)
}";

#[test]
fn attributes_and_inputs_may_be_given_left_out_or_passed_on() {
    let imported = import(&format!(
        "g (float[2] x) => (a, b, c) <float top = {{1}}> {{
            a = local.Leak(x)  b = local.Leak<slope = 0.25>(x, top)  c = local.Outer<leak = 2.0>(x)
        }}
        {LEAK}
        Outer <leak> (x) => (y, x) {{ y = local.Leak<slope: float = @leak>(x, \"\") }}"
    ));
    assert_eq!(run(&imported, &[&[-4.0, 4.0]]), [[-2.0, 4.0], [-1.0, 1.0], [-8.0, 4.0]]);
}

#[test]
fn a_function_has_its_own_operator_set_and_its_subgraphs_see_its_attributes() {
    let imported = import(
        "g (bool p, float[2] x) => (y) { y = mine.Cap<top = 1.0>(p, x) }
        <domain: \"mine\", opset_import: [\"\": 9]> Cap <top> (p, x) => (y) {
            y = If(p) <then_branch = a () => (c) { c = Clip<max: float = @top>(x) }, else_branch = b () => (x) {}>
        }",
    );
    assert_eq!(run(&imported, &[&[1.0], &[-4.0, 4.0]]), [[-4.0, 1.0]]);
}

#[test]
fn bad_calls_are_named() {
    let calling = |call: &str, functions: &str| format!("g (float[2] x) => (y) {{ {call} }} {functions}");
    refuses(&calling("y = local.Leak<slop = 1.0>(x)", LEAK), "attribute \"slop\" is not supported");
    refuses(&calling("y = local.Leak(x, x, x)", LEAK), "has only 2 inputs and 1 outputs");
    refuses(
        &calling("y = local.Leak<axis = 7>(x)", LEAK),
        "the Leak that makes \"y\": the Flatten that makes \"f\"",
    );
    refuses(&calling("y = local.F(x)", "F (a) => (b) { b = Add(a, x) }"), "\"x\", which nothing defines");
    refuses(&calling("y = local.F(x)", "F (a) => (b) { b = Warp(a) }"), "not supported: Warp");
    refuses(
        &calling("y = local.F(x)", "F (a) => (b) { b = local.G(a) }  G (a) => (b) { b = local.F(a) }"),
        "function \"F\" calls itself",
    );
}
