//! Faults that users have met in other runtimes, and the project's own small models.

use ops::Scalar;
use popfit::{Data, Model, Options, SimdLevel};

fn model(text: &str) -> Model {
    Model::from_bytes(onnx_text::parse(text).encode()).unwrap()
}

/// The outputs of the compiled model, which must be the interpreter's.
#[track_caller]
fn outputs(model: &Model, options: &Options, inputs: &[(String, Data)]) -> Vec<Data> {
    let mut instance = model.compile(options).unwrap().instance().unwrap();
    inputs.iter().for_each(|(name, value)| instance.set_input_data(name, value).unwrap());
    instance.run().unwrap();
    let compare = |(name, expected): (String, Data)| {
        let found = instance.output_data(&name).unwrap();
        assert_eq!(onnx_text::difference(&found, &expected), None, "{name} of {model:?}");
        found
    };
    model.evaluate(options, inputs).unwrap().into_iter().map(compare).collect()
}

#[track_caller]
fn check(text: &str, inputs: &[&[i32]], expected: &[&[i32]]) {
    let (model, options) = (model(text), Options::default());
    let types = model.inputs().iter().zip(model.input_types(&options).unwrap());
    let inputs = types.zip(inputs).map(|((input, ty), elements)| {
        (
            input.name.clone(),
            Data::from_scalars(ty, elements.iter().map(|&element| f64::from(element).into())).unwrap(),
        )
    });
    let elements = |data: &Data| data.scalars().map(Scalar::to_f64).collect::<Vec<_>>();
    let found: Vec<_> = outputs(&model, &options, &inputs.collect::<Vec<_>>()).iter().map(elements).collect();
    let expected: Vec<Vec<f64>> =
        expected.iter().map(|list| list.iter().map(|&element| element.into()).collect()).collect();
    assert_eq!(found, expected);
}

#[test]
fn every_sample_compiles_to_the_interpreter_s_values() {
    for sample in onnx_text::samples() {
        let model = Model::from_bytes(sample.encode()).unwrap();
        for (seed, level) in (0..).zip(SimdLevel::available()) {
            let options = Options::default().simd(level).threads(1);
            let types = model.inputs().iter().zip(model.input_types(&options).unwrap());
            let inputs = (10 * seed..)
                .zip(types)
                .map(|(seed, (input, ty))| (input.name.clone(), onnx_text::seeded(&ty, seed)));
            assert_eq!(
                outputs(&model, &options, &inputs.collect::<Vec<_>>()).len(),
                sample.graph.outputs.len()
            );
        }
    }
}

#[test]
fn an_output_may_be_an_input_or_a_weight_that_its_last_reader_could_overwrite() {
    let text = "g (float[2] x, float unread) => (x, w, y, unread) <float[2] w = {5, 6}> { a = Abs(x)  b = Neg(w)  y = Mul(a, b) }";
    check(text, &[&[-1, 2], &[9]], &[&[-1, 2], &[5, 6], &[-5, -12], &[9]]);
}

#[test]
fn one_value_may_leave_under_several_names_or_twice_under_one() {
    let text = "g (float[2] x) => (y, twin, y, column, z) { y = Abs(x)  twin = Identity(y)  column = Flatten(y)  z = Neg(twin) }";
    check(text, &[&[-1, 2]], &[&[1, 2], &[1, 2], &[1, 2], &[-1, -2]]);
}

#[test]
fn a_view_is_not_overwritten_while_its_twin_is_needed() {
    let text = "g (float[2] x) => (y) {
        t = Abs(x)  a = Flatten(t)  b = Flatten(t)  sum = Add(a, b)  both = Concat<axis = 1>(sum, b)  y = Mul(both, both)
    }";
    check(text, &[&[-1, 3]], &[&[4, 1, 36, 9]]);
}

#[test]
fn nothing_is_written_through_a_broadcast() {
    let text = "g (float[2] row, float[2, 2] x) => (y, z) <int64[2] s = {2, 2}> {
        t = Neg(row)  wide = Expand(t, s)  y = Sub(wide, x)  u = Abs(row)  tall = Expand(u, s)  z = Neg(tall)
    }";
    check(text, &[&[1, -2], &[10, 20, 30, 40]], &[&[-11, -18, -31, -38], &[-1, -2, -1, -2]]);
}

#[test]
fn a_slice_may_run_backwards_between_any_bounds() {
    let (lowest, highest) = (i64::MIN, i64::MAX);
    let cases: [(i64, i64, i64, &[i32]); 5] = [
        (-1, lowest, -1, &[5, 4, 3, 2, 1]),
        (highest, -highest, -2, &[5, 3, 1]),
        (3, 0, -2, &[4, 2]),
        (1, 3, -1, &[]),
        (highest, lowest, lowest, &[5]),
    ];
    for (start, end, step, expected) in cases {
        let weights =
            format!("int64[1] from = {{{start}}}, int64[1] to = {{{end}}}, int64[1] by = {{{step}}}");
        let text =
            format!("g (float[5] x) => (y) <{weights}> {{ t = Abs(x)  y = Slice(t, from, to, \"\", by) }}");
        check(&text, &[&[1, 2, 3, 4, 5]], &[expected]);
    }
}

#[test]
fn padded_zeros_count_in_a_pool() {
    let text = "g (float[1, 1, 1, 3] x) => (largest, mean) <int64[8] pads = {0, 0, 0, 1, 0, 0, 0, 0}> {
        p = Pad(x, pads)
        largest = MaxPool<kernel_shape = [1, 2], strides = [1, 2]>(p)  mean = AveragePool<kernel_shape = [1, 2], strides = [1, 2]>(p)
    }";
    check(text, &[&[-2, -3, -5]], &[&[0, -3], &[-1, -4]]);
}

#[test]
fn only_a_swap_of_the_last_two_axes_transposes_a_matrix() {
    let text = "g (float[2, 2, 2] x) => (a, b, c) <float[2, 1] w = {1, 10}> {
        same = Transpose<perm = [0, 1, 2]>(x)  a = MatMul(same, w)
        outer = Transpose<perm = [1, 0, 2]>(x)  b = MatMul(outer, w)
        all = Transpose(x)  c = MatMul(all, w)
    }";
    check(text, &[&[1, 2, 3, 4, 5, 6, 7, 8]], &[&[21, 43, 65, 87], &[21, 65, 43, 87], &[51, 73, 62, 84]]);
}

#[test]
fn tensors_may_be_empty() {
    let text = "g (float[2, 0] past, float[2, 1] x) => (joined, none, product, sum) <float[0, 2] w = {}> {
        joined = Concat<axis = 1>(past, x, past)  none = Add(x, past)  product = MatMul(past, w)  sum = ReduceSum(none)
    }";
    check(text, &[&[], &[1, 2]], &[&[1, 2], &[], &[0, 0, 0, 0], &[0]]);
}

#[test]
fn an_empty_name_holds_an_input_s_place() {
    let text = "g (float[1, 2] x) => (y) <float top = {3}, int64[2] pads = {1, 0}, int64[1] axes = {1}, int64[2] sizes = {1, 6}> {
        low = Clip(x, \"\", top)  wider = Pad(low, pads, \"\", axes)  y = Resize(wider, \"\", \"\", sizes)
    }";
    check(text, &[&[-1, 7]], &[&[0, 0, -1, -1, 3, 3]]);
}

#[test]
fn what_only_a_branch_reads_lasts_until_it_has() {
    let text = "g (bool p, float[2] x) => (y) {
        t = Neg(x)  u = Abs(t)  q = Not(p)
        first = If(p) <then_branch = a () => (s) { s = Add(t, u) }, else_branch = b () => (u) {}>
        second = If(q) <then_branch = c () => (first) {}, else_branch = d () => (m) { m = Mul(t, u) }>
        y = Add(first, second)
    }";
    check(text, &[&[1], &[2, -3]], &[&[-4, 15]]);
    check(text, &[&[0], &[2, -3]], &[&[4, 6]]);
}

#[test]
fn nodes_may_come_in_any_order_and_names_be_anything() {
    let text = "g (float \"a/b:0\", float a_b_0) => (\"Y\", y, \"ü 2\") {
        \"Y\" = Add(\"0\", y)  y = Neg(\"a/b:0\")  \"ü 2\" = Abs(y)  \"0\" = Mul(a_b_0, a_b_0)
    }";
    check(text, &[&[2], &[3]], &[&[7], &[-2], &[2]]);
}

#[test]
fn an_initializer_that_is_an_input_is_a_default() {
    let model = model(
        "g (float[2] w, float[2] x, float[n] v) => (y) <float[2] w = {1, 2}, float[2] v = {10, 20}> { y = Sum(w, x, v) }",
    );
    let (x, v) = (("x".to_owned(), Data::vector(vec![100f32, 200.0])), Data::vector(vec![5f32]));
    assert_eq!(
        outputs(&model, &Options::default(), std::slice::from_ref(&x)),
        [Data::vector(vec![111f32, 222.0])]
    );
    let replaced = outputs(&model, &Options::default().shape("v", [1]), &[x, ("v".into(), v)]);
    assert_eq!(replaced, [Data::vector(vec![106f32, 207.0])]);
}

#[test]
fn an_input_is_not_set_by_looking_at_it() {
    let mut instance = model("g (float[2] x) => (y) { y = Neg(x) }")
        .compile(&Options::default())
        .unwrap()
        .instance()
        .unwrap();
    assert_eq!(instance.input_mut::<f32>("x").unwrap().shape(), [2]);
    assert!(matches!(instance.run(), Err(popfit::Error::InputNotSet(_))));
    instance.input_mut::<f32>("x").unwrap().fill(1.0);
    instance.run().unwrap();
    assert_eq!(instance.output::<f32>("y").unwrap(), [-1.0; 2]);
}
