//! Slices of fixed length whose offsets come at run time.

use ir_core::Data;
use onnx_io::Bindings;
use onnx_text::parse;

use crate::{import, import_with, run};

const DIGITS: [f64; 10] = [0.0, 1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0, 8.0, 9.0];

fn window(distance: i64, step: i64) -> String {
    format!(
        "g (float[10] x, int64[1] start) => (y) <int64[1] distance = {{{distance}}}, int64[1] step = {{{step}}}>
         {{ end = Add(start, distance)  y = Slice(x, start, end, \"\", step) }}"
    )
}

#[test]
fn it_gives_what_constant_bounds_give_or_else_an_error() {
    let x = Data::vector(DIGITS.map(|digit| digit as f32).into());
    for (distance, step) in [(4, 1), (10, 1), (5, 2), (6, 3), (2, 20), (-4, -1), (-10, -1), (-5, -3)] {
        let text = window(distance, step);
        let (moving, len) = (import(&text), distance.unsigned_abs().div_ceil(step.unsigned_abs()) as usize);
        for start in (-24..24).chain([i64::MIN, i64::MAX]).map(|start| Data::vector(vec![start])) {
            let fixed =
                import_with(&parse(&text), &Bindings::default().value("start", start.clone())).unwrap();
            let expected = ops::evaluate(&fixed.ir, std::slice::from_ref(&x)).unwrap();
            match ops::evaluate(&moving.ir, &[x.clone(), start]) {
                Ok(found) => assert_eq!(found, expected),
                Err(error) => {
                    assert!(expected[0].ty().shape[0] != len && error.to_string().contains("out of range"))
                }
            }
        }
    }
    assert_eq!(run(&import(&window(3, 1)), &[&DIGITS, &[-5.0]]), [[5.0, 6.0, 7.0]]);
}

#[test]
fn a_given_offset_is_compiled_in_unless_it_varies() {
    let (model, bindings) =
        (parse(&window(4, 1)), Bindings::default().value("start", Data::vector(vec![8i64])));
    assert_eq!(run(&import_with(&model, &bindings).unwrap(), &[&DIGITS]), [[8.0, 9.0]]);
    assert_eq!(
        run(&import_with(&model, &bindings.varying("start")).unwrap(), &[&DIGITS, &[1.0]]),
        [DIGITS[1..5].to_vec()]
    );
}

#[test]
fn the_length_is_seen_through_the_arithmetic_that_exporters_write() {
    let constants =
        "int64 one = {1}, int64 two = {2}, float real = {2}, int64[1] zero = {0}, int64[1] far = {99},
                     int64[1] last = {1}, int64[2] size = {1, 2}";
    let cases = [
        (
            "i = Cast<to = 7>(t)  j = Add(i, two)  s = Unsqueeze(i, zero)  e = Unsqueeze(j, zero)  y = Slice(x, s, e, last)",
            &[1.0, 2.0, 6.0, 7.0][..],
        ),
        (
            "i = Cast<to = 7>(t)  j = Add(one, i)  a = Mul(i, two)  b = Mul(two, j)  s = Unsqueeze(a, zero)
             e = Unsqueeze(b, zero)  y = Slice(x, s, e, last)",
            &[2.0, 3.0, 7.0, 8.0],
        ),
        (
            "u = Floor(t)  v = Floor(t)  w = Add(v, real)  i = Cast<to = 6>(u)  j = Cast<to = 6>(w)
             s = Unsqueeze(i, zero)  e = Unsqueeze(j, zero)  y = Slice(x, s, e, last)",
            &[1.0, 2.0, 6.0, 7.0],
        ),
        (
            "i = Cast<to = 7>(t)  j = Unsqueeze(i, zero)  k = Add(j, two)  s = Concat<axis = 0>(last, j)
             e = Concat<axis = 0>(far, k)  y = Slice(x, s, e)",
            &[6.0, 7.0],
        ),
        (
            "i = Cast<to = 7>(t)  s = Expand(i, size)  r = Squeeze(s)  e = Add(r, size)  y = Slice(x, r, e)",
            &[6.0, 7.0],
        ),
    ];
    for (nodes, expected) in cases {
        let imported = import(&format!("g (float[2, 5] x, float t) => (y) <{constants}> {{ {nodes} }}"));
        assert_eq!(run(&imported, &[&DIGITS, &[1.5]]), [expected], "{nodes}");
    }
}

#[test]
fn a_loop_may_slice_at_its_counter() {
    let summing = |trips: &str, given: &str| {
        import(&format!(
            "g (float[10] x {given}) => (y) <int64 three = {{3}}, int64[1] four = {{4}}, int64[1] zero = {{0}}, float[1] none = {{0}}> {{
                y = Loop({trips}, \"\", none) <body = b (int64 i, bool c, sum) => (c, next) {{
                    s = Mul(i, four)  e = Add(s, four)  part = Slice(x, s, e)  own = ReduceSum(part)  next = Add(sum, own)
                }}>
            }}"
        ))
    };
    assert_eq!(run(&summing("n", ", int64 n"), &[&DIGITS, &[2.0]]), [[28.0]]);
    // With a known number of trips, the last may be cut short.
    assert_eq!(run(&summing("three", ""), &[&DIGITS]), [[45.0]]);
}

#[test]
fn a_length_may_depend_on_data() {
    let slicing = |end: &str| {
        format!("g (float[10] x) => (y) <int64[1] n = {{11}}> {{ s = ArgMax(x)  {end}  y = Slice(x, s, e) }}")
    };
    let x = [5.0, 4.0, 6.0, 9.0, 7.0, 8.0, 2.0, 1.0, 3.0, 4.0];
    for (end, kept) in [
        ("e = Add(s, s)", 3..6),
        ("e = ArgMin(x)", 3..7),
        ("e = Identity(n)", 3..10),
        ("e = Add(s, n)", 3..10),
        ("e = Sub(s, n)", 3..3),
    ] {
        assert_eq!(run(&import(&slicing(end)), &[&x]), [&x[kept]], "{end}");
    }
}
