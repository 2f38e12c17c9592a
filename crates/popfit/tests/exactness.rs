//! What is exact in a model stays exact, whichever rewrites and kernels it meets.

use ops::Scalar;
use popfit::{Budget, Data, Model, Options, SimdLevel};

/// The last output of a model, which must be the same at every level and under the least budget.
#[track_caller]
fn last_output(text: &str, options: Options, inputs: &[&[f64]]) -> Vec<f64> {
    let model = Model::from_bytes(onnx_text::parse(text).encode()).unwrap();
    let run = |options: Options| {
        let compiled = model.compile(&options).unwrap();
        let mut instance = compiled.instance().unwrap();
        for ((name, ty), values) in compiled.inputs().zip(inputs) {
            let elements = values.iter().cycle().map(|&value| Scalar::Float(value));
            instance.set_input_data(name, &Data::from_scalars(ty.clone(), elements).unwrap()).unwrap();
        }
        instance.run().unwrap();
        let last: Data = instance.output_data(compiled.outputs().last().unwrap().0).unwrap();
        last.scalars().map(Scalar::to_f64).collect::<Vec<_>>()
    };
    let least = run(options.clone().budget(Budget::Min));
    for level in SimdLevel::available() {
        assert_same(&run(options.clone().simd(level)), &least);
    }
    least
}

/// The expected values repeat to fill the result, as the inputs do.
#[track_caller]
fn assert_same(found: &[f64], expected: &[f64]) {
    assert!(found.len() >= expected.len());
    for (index, (found, expected)) in found.iter().zip(expected.iter().cycle()).enumerate() {
        assert!(
            found == expected || (found.is_nan() && expected.is_nan()),
            "element {index} is {found}, not {expected}"
        );
    }
}

#[track_caller]
fn check(text: &str, inputs: &[&[f64]], expected: &[f64]) {
    assert_same(&last_output(text, Options::default(), inputs), expected);
}

#[track_caller]
fn check_gradient(text: &str, inputs: &[&[f64]], expected: &[f64]) {
    assert_same(&last_output(text, Options::default().gradients(), inputs), expected);
}

const INFINITY: f64 = f64::INFINITY;

#[test]
fn whole_powers_are_whole() {
    let text = "m (float[4] x, float[4] n) => (y) { y = Pow(x, n) }";
    check(text, &[&[2.0, 10.0, -3.0, 81.0], &[15.0, 7.0, 13.0, 0.75]], &[32_768.0, 1e7, -1_594_323.0, 27.0]);
}

#[test]
fn a_power_of_one_half_is_no_root_at_minus_zero_or_infinity() {
    let x = [-0.0, -INFINITY, 4.0, -4.0];
    check(
        "m (float[4] x) => (y) <float n = {0.5}> { y = Pow(x, n) }",
        &[&x],
        &[0.0, INFINITY, 2.0, f64::NAN],
    );
    check(
        "m (float[4] x) => (y) <float n = {-0.5}> { y = Pow(x, n) }",
        &[&x],
        &[INFINITY, 0.0, 0.5, f64::NAN],
    );
}

#[test]
fn a_scale_is_applied_after_what_cancels() {
    let product =
        "m (float[9, 8] x) => (y) <float one = {1.0}, int64[2] shape = {8, 3}, float offset = {-800000.0},
        float[3] scale = {0.1, 0.3, 0.7}> { w = Expand(one, shape)  p = MatMul(x, w) ";
    check(&format!("{product} d = Add(p, offset)  y = Mul(d, scale) }}"), &[&[100_000.0]], &[0.0]);
    let cancelling = [3.0, 7.0, 100_001.0, -100_011.0, 0.0, 0.0, 0.0, 0.0];
    check(&format!("{product} y = Mul(p, scale) }}"), &[&cancelling], &[0.0]);
}

#[test]
fn a_mask_is_added_to_scores_before_they_are_scaled() {
    let text = "m (float[3, 1] q, float[1, 2] k, float[2, 1] v, float[2] mask) => (y) <float scale = {0.1}> {
        s = MatMul(q, k)  moved = Add(s, mask)  scaled = Mul(moved, scale)  p = Softmax(scaled)  y = MatMul(p, v) }";
    check(text, &[&[1.0], &[8_000_007.0, 1_000_003.0], &[0.0, 2.0], &[-8_000_000.0, -999_996.0]], &[1.0]);
}

#[test]
fn means_that_are_whole_stay_so() {
    check("m (float[1, 4, 64] x) => (y) { y = AveragePool<kernel_shape = [41]>(x) }", &[&[1.0]], &[1.0]);
    // No row's mean is whole, but each window's is.
    let rows: Vec<f64> =
        [1.0, 9.0, 3.0, 11.0, 6.0, 2.0, 17.0].iter().flat_map(|&sum| [sum, 0., 0., 0., 0., 0., 0.]).collect();
    check("m (float[1, 2, 14, 7] x) => (y) { y = AveragePool<kernel_shape = [7, 7]>(x) }", &[&rows], &[1.0]);
    check(
        "m (float[1, 2, 7, 1, 7] x) => (y) { y = AveragePool<kernel_shape = [7, 1, 7]>(x) }",
        &[&rows],
        &[1.0],
    );
    let mut window = [0.0; 41];
    window[0] = 1.0;
    check("m (float[1, 2, 82] x) => (y) { y = LpPool<kernel_shape = [41], p = 1>(x) }", &[&window], &[1.0]);
    let gradient = "m (float[1, 2, 41] x) => (y) { y = AveragePool<kernel_shape = [41]>(x) }";
    check_gradient(gradient, &[&[0.0], &[41.0]], &[1.0]);
}

#[test]
fn a_mean_that_a_budget_cuts_into_parts_is_divided_once() {
    for rows in [410, 1001, 1237] {
        let text = format!(
            "m (float[{rows}, 1] x, float[1, 96] w) => (y) <int64[1] first = {{0}}> {{
                p = MatMul(x, w)  y = ReduceMean(p, first) }}"
        );
        check(&text, &[&[1.0], &[1.0, 3.0, 7.0]], &[1.0, 3.0, 7.0]);
    }
}

#[test]
fn the_norm_of_a_constant_is_its_bias() {
    let constants = "<float one = {1.0}, float bias = {0.5}, int64[1] len = {384}>";
    let rows: Vec<f64> = [0.1, 3.3, -77.7, 1000.1].iter().flat_map(|&value| [value; 384]).collect();
    let layer =
        "s = Expand(one, len)  b = Expand(bias, len)  y = LayerNormalization<epsilon = 1e-12>(x, s, b)";
    check(&format!("m (float[4, 384] x) => (y) {constants} {{ {layer} }}"), &[&rows], &[0.5]);
    let image = "m (float[1, 4, 16, 24] x) => (y) <float[4] s = {1, 1, 1, 1}, float[4] b = {2, 2, 2, 2}> {
        p = MaxPool<kernel_shape = [2, 2]>(x)  y = InstanceNormalization<epsilon = 1e-12>(p, s, b) }";
    check(image, &[&rows], &[2.0]);
}

#[test]
fn a_norm_divides_by_its_spread() {
    let text = "m (float[2, 8] x) => (y) <float[8] s = {1, 1, 1, 1, 1, 1, 1, 1}> { y = LayerNormalization<epsilon = 0.0>(x, s) }";
    check(text, &[&[41.0, -41.0]], &[1.0, -1.0]);
}

#[test]
fn a_cast_to_half_precision_rounds() {
    let text = "m (float[2] x) => (y) { p = Softmax(x)  half = Cast<to = 10>(p)  y = Cast<to = 1>(half) }";
    check(text, &[&[0.0, -30.0]], &[1.0, 0.0]);
    let text = "m (float[1, 2] x, float16[2, 1] v) => (y) { p = Softmax(x)  half = Cast<to = 10>(p)  y = MatMul(half, v) }";
    check(text, &[&[0.0, -18.0], &[0.0, 60_000.0]], &[0.0]);
}

#[test]
fn remainders_by_large_divisors_do_not_overflow() {
    let (divisor, big) = (3.0 * 2f64.powi(61), 2f64.powi(62));
    let text = |sign| {
        format!("m (int64[3] x) => (y) <int64 by = {{{sign}6917529027641081856}}> {{ y = Mod(x, by) }}")
    };
    check(&text(""), &[&[5.0, big, -big]], &[5.0, big, divisor - big]);
    check(&text("-"), &[&[-5.0, big, -big]], &[-5.0, big - divisor, -big]);
}

#[test]
fn attributes_and_counts_are_not_rounded_to_half_precision() {
    let alpha = 2f64.powi(-26);
    let text = format!("m (float16[1, 4] x, float16[4, 1] w) => (y) {{ y = Gemm<alpha = {alpha:e}>(x, w) }}");
    check(&text, &[&[1024.0], &[2048.0]], &[0.125]);
    let mean = "m (float16[81920] x) => (y) { y = ReduceMean(x) }";
    check_gradient(mean, &[&[1.0], &[40_960.0]], &[0.5]);
}

#[test]
fn the_norm_of_zeros_has_no_gradient() {
    let text = "m (float[2, 2] x) => (y) <int64[1] last = {1}> { y = ReduceL2(x, last) }";
    check_gradient(text, &[&[0.0, 0.0, 0.0, -2.0], &[1.0]], &[0.0, 0.0, 0.0, -1.0]);
    check_gradient("m (float[1, 1, 4] x) => (y) { y = GlobalLpPool<p = 3>(x) }", &[&[0.0], &[1.0]], &[0.0]);
}

#[test]
fn attention_gives_zeros_only_where_every_key_is_hidden() {
    for queries in [2, 6] {
        let inputs = format!(
            "float[1, 1, {queries}, 1] q, float[1, 1, 41, 1] k, float[1, 1, 41, 1] v, bool[{queries}, 1] seen"
        );
        let text = format!("m ({inputs}) => (y) {{ y = Attention(q, k, v, seen) }}");
        check(&text, &[&[f64::NAN, 1.0], &[1.0], &[1.0], &[1.0, 0.0]], &[f64::NAN, 0.0]);
        check(&text, &[&[1.0], &[1.0], &[1.0], &[1.0]], &[1.0]);
        // A model that asks for it has every NaN replaced.
        let guarded = format!(
            "m ({inputs}) => (y) <float zero = {{0.0}}> {{ t = Transpose<perm = [0, 1, 3, 2]>(k)  s = MatMul(q, t)
                p = Softmax(s)  lost = IsNaN(p)  safe = Where(lost, zero, p)  y = MatMul(safe, v) }}"
        );
        check(&guarded, &[&[f64::NAN], &[1.0], &[1.0], &[1.0]], &[0.0]);
    }
}

#[test]
fn the_gradient_of_weights_keeps_whole_numbers() {
    let text = "m (float[3, 16, 14, 14] x, float[16, 16, 3, 3] w) => (y) { y = Conv(x, w) }";
    check_gradient(text, &[&[7.0], &[1.0], &[3.0]], &[21.0 * 3.0 * 144.0]);
}

#[test]
fn functions_are_exact_at_zero() {
    for (function, value) in
        [("Cos", 1.0), ("Sin", 0.0), ("Exp", 1.0), ("Sigmoid", 0.5), ("Tanh", 0.0), ("Erf", 0.0)]
    {
        check(&format!("m (float[3] x) => (y) {{ y = {function}(x) }}"), &[&[0.0]], &[value]);
    }
}

#[test]
fn sines_reach_their_peaks() {
    let quarters = [1.0, -1.0, 3.0, 5.0].map(|count| count * std::f64::consts::FRAC_PI_2);
    check("m (float[4] x) => (y) { y = Sin(x) }", &[&quarters], &[1.0, -1.0, -1.0, 1.0]);
}

#[test]
fn a_pool_of_bytes_over_padding_alone_gives_the_lowest() {
    let text = "m (int8[1, 1, 1] x) => (y) { y = MaxPool<kernel_shape = [1], pads = [1, 0]>(x) }";
    check(text, &[&[5.0]], &[-128.0, 5.0]);
    check(&text.replace("int8", "bool"), &[&[1.0]], &[0.0, 1.0]);
}

#[test]
fn a_scale_that_keeps_scores_in_range_stays_before_the_product() {
    let text = "m (float[3, 1] q, float[1, 2] k, float[2, 1] v) => (y) <float scale = {1e-20}> {
        small = Mul(q, scale)  s = MatMul(small, k)  p = Softmax(s)  y = MatMul(p, v) }";
    check(text, &[&[1e20], &[1e20, -1e20], &[3.0, 5.0]], &[3.0]);
}

#[test]
fn weights_that_winograd_cannot_use_keep_their_size() {
    let weight_bytes = |weights: &str| {
        let text = format!(
            "m (float[1, 16, 64, 64] x) => (y) <float[16, 16, 3, 3] w = {{...}}> {{ u = {weights}(w)  y = Conv(x, u) }}"
        );
        let model = Model::from_bytes(onnx_text::parse(&text).encode()).unwrap();
        model.compile(&Options::default()).unwrap().weight_bytes()
    };
    let own = 16 * 16 * 9 * 4;
    assert!(weight_bytes("Neg") > own);
    assert_eq!([weight_bytes("Relu"), weight_bytes("Sign")], [own; 2]);
}
