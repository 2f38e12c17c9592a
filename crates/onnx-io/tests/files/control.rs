//! If, Loop and Scan.

use ir_core::Data;
use onnx_io::Bindings;
use onnx_text::parse;

use crate::{controls, flag, import, import_with, refuses, run};

#[test]
fn a_branch_is_chosen_at_run_time_and_sees_every_graph_around_it() {
    let imported = import(
        "g (bool p, bool q, float[2] x) => (y) {
            y = If(p) <
                then_branch = a () => (r) {
                    u = Add(t, t)
                    r = If(q) <then_branch = c () => (s) { s = Mul(u, x) }, else_branch = d () => (t) {}>
                },
                else_branch = b () => (t) <float[2] t = {7, 8}> {}>
            t = Neg(x)
        }",
    );
    for (p, q, y) in [(1.0, 1.0, [-2.0, -8.0]), (1.0, 0.0, [-1.0, -2.0]), (0.0, 1.0, [7.0, 8.0])] {
        assert_eq!(run(&imported, &[&[p], &[q], &[1.0, 2.0]]), [y]);
    }
}

#[test]
fn a_known_condition_leaves_the_other_branch_unread() {
    let imported = import(
        "g (float[1, 2] x) => (y) <int64[1] one = {1}, int64[1] five = {5}> {
            len = Shape<end = 1>(x)  is_one = Equal(len, one)
            y = If(is_one) <
                then_branch = a () => (s) { s = Squeeze(x) },
                else_branch = b () => (u) { r = Reshape(x, five)  u = Unheard(r) }>
        }",
    );
    assert_eq!((controls(&imported), run(&imported, &[&[1.0, 2.0]])), (0, vec![vec![1.0, 2.0]]));
}

#[test]
fn branches_may_give_two_shapes() {
    let branches = "<then_branch = a () => (x) {}, else_branch = b () => (c) { c = Concat<axis = 0>(x, x) }>";
    let by_input = format!("g (bool p, float[1, 1] x) => (y) {{ y = If(p) {branches} }}");
    refuses(&by_input, "takes a shape from the input p");
    let imported = import_with(&parse(&by_input), &Bindings::default().value("p", flag(false))).unwrap();
    assert_eq!(run(&imported, &[&[3.0]]), [[3.0, 3.0]]);
    let by_data = import(&format!("g (float[1, 1] x) => (y) {{ p = IsNaN(x)  y = If(p) {branches} }}"));
    assert_eq!(run(&by_data, &[&[3.0]]), [[3.0, 3.0]]);
    assert_eq!(run(&by_data, &[&[f64::NAN]])[0].len(), 1);
}

#[test]
fn a_shape_in_a_body_comes_from_outer_constants_and_inputs() {
    let text = "g (bool p, float[2, 2] x, int64[1] t) => (y) <int64[1] one = {1}> {
        y = If(p) <
            then_branch = a () => (r) { s = Concat<axis = 0>(one, t)  r = Reshape(x, s) },
            else_branch = b () => (f) { n = Neg(x)  f = Flatten<axis = 0>(n) }>
    }";
    refuses(text, "takes a shape from the input t,");
    let imported =
        import_with(&parse(text), &Bindings::default().value("t", Data::vector(vec![4i64]))).unwrap();
    assert_eq!(run(&imported, &[&[0.0], &[1.0, 2.0, 3.0, 4.0]]), [[-1.0, -2.0, -3.0, -4.0]]);
}

/// Doubles `x` while it is under 20, and stacks what each trip began with.
fn doubling(inputs: &str, outputs: &str, start: &str) -> String {
    format!(
        "g ({inputs}) => ({}) <float top = {{20}}, int64 many = {{9223372036854775807}}, bool yes = {{1}}, float three = {{3}}> {{
            {outputs} = Loop({start}) <body = b (int64 i, bool go, v) => (more, w, v) {{ w = Add(v, v)  more = Less(w, top) }}>
        }}",
        outputs
    )
}

#[test]
fn a_loop_stops_at_its_count_or_its_condition_at_run_time() {
    let imported = import(&doubling("int64 n, bool go, float x", "y", "n, go, x"));
    for (n, go, y) in [(9.0, 1.0, 24.0), (2.0, 1.0, 12.0), (0.0, 1.0, 3.0), (-1.0, 1.0, 3.0), (9.0, 0.0, 3.0)]
    {
        assert_eq!(run(&imported, &[&[n], &[go], &[3.0]]), [[y]]);
    }
    for start in ["\"\", yes, x", "many, \"\", x"] {
        assert_eq!(run(&import(&doubling("float x", "y", start)), &[&[3.0]]), [[24.0]]);
    }
}

#[test]
fn stacking_needs_the_trips_counted_or_bounded() {
    let counted = import(&doubling("", "y, all", "many, yes, three"));
    assert_eq!((controls(&counted), run(&counted, &[])), (1, vec![vec![24.0], vec![3.0, 6.0, 12.0]]));
    refuses(
        &doubling("float[1, 1] x", "y, all", "many, yes, x"),
        "the Loop that makes \"y\": its number of trips is a length that depends on data, and has no bound",
    );
    let bounded = import_with(
        &parse(&doubling("float[1, 1] x", "y, all", "many, yes, x")),
        &Bindings::default().max_length(9),
    );
    assert_eq!(run(&bounded.unwrap(), &[&[5.0]]), [vec![20.0], vec![5.0, 10.0]]);
    refuses(&doubling("int64 n", "y, all", "n, yes, three"), "takes a shape from the input n");
}

#[test]
fn a_loop_of_no_trips_stacks_nothing() {
    let imported = import(
        "g (float[2] x) => (y, all) <int64 n = {0}> { y, all = Loop(n, \"\", x) <body = b (int64[1] i, bool[1] go, v) => (go, w, i) { w = Neg(v) }> }",
    );
    assert_eq!(run(&imported, &[&[1.0, 2.0]]), [vec![1.0, 2.0], vec![]]);
    assert!(imported.ir.to_string().contains("%all: i64[0,1]"));
}

#[test]
fn a_loop_whose_shapes_change_is_unrolled() {
    let text = |trips: &str| {
        format!(
            "g (float[3] x) => (y) <int64 n = {{{trips}}}, float[0] none = {{}}, int64[1] zero = {{0}}> {{
                y = Loop(n, \"\", none) <body = b (int64[1] i, bool go, so_far) => (go, longer) {{
                    first = Slice(x, zero, i)  longer = Concat<axis = 0>(so_far, first)
                }}>
            }}"
        )
    };
    assert_eq!(run(&import(&text("4")), &[&[1.0, 2.0, 3.0]]), [[1.0, 1.0, 2.0, 1.0, 2.0, 3.0]]);
    refuses(&text("1000000"), "it must be unrolled, but makes over 4096 trips");
}

#[test]
fn bad_loops_are_named() {
    let with = |start: &str, body: &str| {
        format!("g (float x) => (y) <int64 n = {{2}}> {{ y = Loop({start}) <body = b {body}> }}")
    };
    refuses(&with("\"\", \"\", x", "(i, go, v) => (go, w) { w = Neg(v) }"), "it would never end");
    refuses(&with("n, \"\", x", "(i, go) => (go, x) {}"), "its subgraph takes 2 inputs, not 3");
    refuses(&with("n, \"\", x", "(i, go, v) => (go) {}"), "too few outputs");
    refuses(&with("n, \"\", x", "(i, go, v) => (v, v) {}"), "is f32[], not one bool");
    refuses(&with("x, \"\", x", "(i, go, v) => (go, v) {}"), "its trip count is f32[], not one i64");
    refuses(&with("n, \"\", x", "(i, go, v) => (go, ghost) {}"), "\"ghost\", which nothing defines");
    refuses(&with("n, \"\", x", "(i, go, v) => (go, y) {}"), "part of a cycle");
}

#[test]
fn a_stack_that_nothing_reads_lets_a_loop_end_on_data() {
    let text = doubling("float[1, 1] x", "y, all", "many, yes, x").replacen("(y, all)", "(y)", 1);
    assert_eq!(run(&import(&text), &[&[3.0]]), [[24.0]]);
}

#[test]
fn floats_that_a_condition_depends_on_are_not_compiled_in() {
    let model = parse(&doubling("float x", "y, all", "many, yes, x"));
    let refusal = import_with(&model, &Bindings::default().value("x", Data::scalar(3f32))).unwrap_err();
    assert!(refusal.contains("depends on data"), "{refusal}");
}

#[test]
fn a_float_may_give_a_loop_its_count_and_so_its_condition() {
    let text = "g (float len) => (all) {
        n = Cast<to = 7>(len)  starts = Cast<to = 9>(len)  all = Loop(n, starts) <body = b (i, go) => (go, i) {}>
    }";
    let imported = import_with(&parse(text), &Bindings::default().value("len", Data::scalar(3f32))).unwrap();
    assert_eq!(run(&imported, &[]), [[0.0, 1.0, 2.0]]);
}

#[test]
fn a_branch_that_would_fail_does_no_harm_until_it_is_taken() {
    let imported = import(
        "g (bool p, float x) => (y) <float[2] table = {1, 2}, int64 far = {5}> {
            y = If(p) <then_branch = a () => (s) { s = Gather(table, far) }, else_branch = b () => (x) {}>
        }",
    );
    assert_eq!(run(&imported, &[&[0.0], &[3.0]]), [[3.0]]);
    assert!(ops::evaluate(&imported.ir, &[flag(true), Data::scalar(3f32)]).is_err());
}

#[test]
fn a_fault_deep_in_loops_is_named_before_any_limit_is_reached() {
    let nested = (0..22).rev().fold("w22 = MatMul(v22, v22)".to_owned(), |inner, level| {
        let next = level + 1;
        format!("w{level} = Loop(n, \"\", v{level}) <body = b (i{level}, go{level}, v{next}) => (go{level}, w{next}) {{ {inner} }}>")
    });
    refuses(
        &format!("g (float[2, 3] v0) => (w0) <int64 n = {{2}}> {{ {nested} }}"),
        "the MatMul that makes \"w22\"",
    );
}

#[test]
fn a_scan_takes_any_axis_either_way() {
    let imported = import(
        "g (float[2, 3] x) => (last, sums) <float[2] zero = {0, 0}> {
            last, sums = Scan(zero, x) <
                num_scan_inputs = 1, scan_input_axes = [-1], scan_input_directions = [1], scan_output_axes = [1], scan_output_directions = [1],
                body = b (old, column) => (new, new) { new = Add(old, column) }>
        }",
    );
    let expected = [vec![6.0, 15.0], vec![6.0, 5.0, 3.0, 15.0, 11.0, 6.0]];
    assert_eq!(
        (controls(&imported), run(&imported, &[&[1.0, 2.0, 3.0, 4.0, 5.0, 6.0]])),
        (1, expected.into())
    );
    refuses(
        "g (float[2] x, float[3] z) => (y) { y = Scan(x, z) <num_scan_inputs = 2, body = b (p, q) => (p) {}> }",
        "sequences of the lengths [2, 3]",
    );
}

#[test]
fn the_oldest_scan_has_a_length_for_each_example() {
    let imported = import(
        "<opset_import: [\"\": 8]> g (float[2] h, float[2, 3] x) => (last, sums) <int64[2] lens = {3, 2}> {
            last, sums = Scan(lens, h, x) <num_scan_inputs = 1, directions = [1], body = b (old, a) => (new, new) { new = Add(old, a) }>
        }",
    );
    let outputs = run(&imported, &[&[0.0, 10.0], &[1.0, 2.0, 3.0, 4.0, 5.0, 6.0]]);
    assert_eq!(outputs, [vec![6.0, 19.0], vec![3.0, 5.0, 6.0, 15.0, 19.0, 0.0]]);
}
