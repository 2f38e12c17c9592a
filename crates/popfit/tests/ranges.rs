//! One plan for a range of shapes, lengths that depend on data, states that grow, and random ops.

use popfit::{Budget, Data, Error, Instance, Model, Options, TensorType};

fn model(text: &str) -> Model {
    Model::from_bytes(onnx_text::parse(text).encode()).unwrap()
}

fn up_to(high: usize) -> Options {
    Options::default().dim_range("n", 1..=high)
}

fn start(text: &str, options: &Options) -> Instance<'static> {
    model(text).compile(options).unwrap().instance().unwrap()
}

#[track_caller]
fn assert_fails<T>(outcome: Result<T, Error>, cause: &str) {
    let message = outcome.map(drop).unwrap_err().to_string();
    assert!(message.contains(cause), "{message}");
}

/// At each length of `n`, one plan for them all gives what the interpreter gives for that fixed shape.
#[track_caller]
fn assert_like_fixed(text: &str, low: usize) {
    let (model, options) = (model(text), Options::default().dim_range("n", low..=11));
    let compiled = model.compile(&options).unwrap_or_else(|error| panic!("{error}: {text}"));
    let mut instance = compiled.instance().unwrap();
    for n in (low..=11).rev() {
        let value = |(name, ty): (&str, &TensorType)| {
            (name.into(), onnx_text::seeded(&TensorType::new(ty.dtype, ty.shape.at(&|_| n as i64)), 1))
        };
        let inputs: Vec<(String, Data)> = compiled.inputs().map(value).collect();
        inputs.iter().for_each(|(name, value)| instance.set_input_data(name, value).unwrap());
        instance.run().unwrap_or_else(|error| panic!("{error}: {text} at {n}"));
        let interpreted = model.evaluate(&options, &inputs).unwrap();
        for ((name, expected), (_, own)) in
            model.evaluate(&Options::default().dim("n", n), &inputs).unwrap().iter().zip(interpreted)
        {
            assert_eq!(
                onnx_text::difference(&instance.output_data(name).unwrap(), expected),
                None,
                "{text} at {n}"
            );
            assert_eq!(onnx_text::difference(&own, expected), None, "{text} at {n}, interpreted");
        }
    }
}

#[test]
fn shape_arithmetic_stays_symbolic() {
    let constants = "int64[1] zero = {0}, int64[1] one = {1}, int64[1] two = {2}, int64[1] three = {3}, int64[1] last = {-1},
        int64[1] far = {-99}, int64 start = {0}, int64 step = {2}, float[16, 4] table = {...}, int64[6] pads = {0, 2, 0, 0, 1, 1}";
    for (low, nodes) in [
        (1, "s = Shape<start = 1, end = 2>(x)  t = Concat<axis = 0>(s, last, two)  y = Reshape(x, t)"),
        (1, "s = Shape<start = 1, end = 2>(x)  p = Slice(table, zero, s)  y = Add(x, p)"),
        (0, "y = Slice(x, one, last, one)"),
        (1, "y = Slice(x, last, far, one, last)"),
        (0, "s = Size(x)  r = Range(start, s, step)  y = Cast<to = 1>(r)"),
        (0, "c = Concat<axis = 1>(x, x)  y = Concat<axis = 1>(c, x)"),
        (0, "y = Pad(x, pads)"),
        (3, "y = Pad<mode = \"reflect\">(x, pads)"),
        (1, "s = Shape(x)  ones = ConstantOfShape<value = float[1] {1}>(s)  t = Trilu(ones)  y = Mul(x, t)"),
        (1, "r = Concat<axis = 0>(one, two, three)  y = Tile(x, r)"),
        (1, "f = Flatten<axis = 2>(x)  y = Softmax<axis = 0>(f)"),
        (2, "y, i = TopK<axis = 1>(x, two)"),
        (1, "y = CumSum<reverse = 1>(x, one)"),
        (1, "y = Einsum<equation = \"bik,bjk->bij\">(x, x)"),
        (1, "s = Concat<axis = 0>(two, three, three)  y = CenterCropPad(x, s)"),
    ] {
        assert_like_fixed(&format!("m (float[2, n, 4] x) => (y) <{constants}> {{ {nodes} }}"), low);
    }
}

#[test]
fn windows_and_resizes_follow_the_size() {
    let constants = "float[3, 2, 3, 3] w = {...}, float[2, 3, 3, 3] up = {...}, float[2] s = {...}, float[4] twice = {1, 1, 2, 2},
        float[4] odd = {1, 1, 0.7, 1.6}, int64[4] sizes = {1, 2, 5, 4}";
    for nodes in [
        "y = Conv<strides = [2, 3], auto_pad = \"SAME_UPPER\">(x, w)",
        "y = ConvTranspose<strides = [2, 2], pads = [1, 0, 1, 1]>(x, up)",
        "y = MaxPool<kernel_shape = [2, 2], strides = [2, 2], ceil_mode = 1>(x)",
        "y = AveragePool<kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1], ceil_mode = 1, count_include_pad = 1>(x)",
        "c = Conv<pads = [1, 1, 1, 1]>(x, w)  g = GlobalAveragePool(c)  y = Mul(c, g)",
        "y = InstanceNormalization(x, s, s)",
        "y = Resize(x, , twice)",
        "y = Resize<mode = \"linear\">(x, , twice)",
        "y = Resize<mode = \"cubic\", exclude_outside = 1>(x, , odd)",
        "y = Resize<nearest_mode = \"floor\", coordinate_transformation_mode = \"asymmetric\">(x, , odd)",
        "y = Resize<mode = \"linear\", coordinate_transformation_mode = \"align_corners\", keep_aspect_ratio_policy = \"stretch\">(x, , , sizes)",
        "p = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(x)  h = Shape(x)  y = Resize<mode = \"linear\">(p, , , h)",
    ] {
        assert_like_fixed(&format!("m (float[1, 2, n, n] x) => (y) <{constants}> {{ {nodes} }}"), 2);
    }
}

#[test]
fn recurrences_and_transforms_run_for_as_many_steps_as_there_are() {
    let constants = "float[2, 12, 1] w = {...}, float[2, 12, 3] r = {...}, int64 hop = {2}, int64 frame = {3}, float[2, 1, 3] k = {...}";
    for (input, nodes) in [
        ("n, 2, 1", "y, h = LSTM<hidden_size = 3, direction = \"bidirectional\">(x, w, r)"),
        ("2, n, 1", "y = STFT(x, hop, , frame)  h = Abs(y)"),
        ("2, n", "y = STFT(x, hop, , frame)  h = Abs(y)"),
        ("n, 6, 1", "y = DFT(x)  h = Abs(y)"),
        ("1, 2, n", "y, h = CausalConvWithState(x, k)"),
        (
            "2, n, 4",
            "y, h = LinearAttention<q_num_heads = 2, kv_num_heads = 2, update_rule = \"linear\">(x, x, x)",
        ),
    ] {
        assert_like_fixed(&format!("m (float[{input}] x) => (y, h) <{constants}> {{ {nodes} }}"), 3);
    }
}

#[test]
fn a_size_that_the_model_cannot_take_is_an_error_that_loses_nothing() {
    let text = "m (float[n] x, float[n] z) => (y) <int64[2] pairs = {-1, 2}> { s = Add(x, z)  y = Reshape(s, pairs) }";
    let mut instance = start(text, &up_to(8));
    assert_fails(instance.set_input("x", &[0f32; 9]), "n must be from 1 to 8");
    instance.set_input("x", &[1f32; 3]).and_then(|()| instance.set_input("z", &[2f32; 4])).unwrap();
    assert_fails(instance.run(), "input \"z\" has the shape [4], but n is 3 in input \"x\"");
    instance.set_input("z", &[2f32; 3]).unwrap();
    assert_fails(instance.run(), "cannot take these shapes");
    instance
        .set_input("x", &[1f32; 4])
        .and_then(|()| instance.set_input("z", &[2f32; 4]))
        .and_then(|()| instance.run())
        .unwrap();
    assert_eq!(
        (&instance.output_shape("y").unwrap()[..], instance.output::<f32>("y").unwrap()),
        (&[2, 2][..], &[3.0; 4][..])
    );
    assert_fails(
        model("m (float[n, n] x) => (y) { y = Det(x) }").compile(&up_to(3)),
        "cannot vary from run to run",
    );
}

#[test]
fn unnamed_axes_have_ranges_of_their_own() {
    let mut instance = start(
        "m (float[a, a] x) => (y) { y = Transpose(x) }",
        &Options::default().shape_range("x", [1..=4, 1..=5]),
    );
    assert_fails(instance.set_input("x", &[0f32; 6]), "give its shape");
    instance
        .set_input_shaped("x", &[2, 3], &[1f32, 2.0, 3.0, 4.0, 5.0, 6.0])
        .and_then(|()| instance.run())
        .unwrap();
    assert_eq!(instance.output::<f32>("y").unwrap(), [1.0, 4.0, 2.0, 5.0, 3.0, 6.0]);
    instance
        .input_mut_shaped::<f32>("x", &[2, 2])
        .unwrap()
        .iter_mut()
        .zip(1..)
        .for_each(|(place, number)| *place = number as f32);
    instance.run().unwrap();
    assert_eq!(instance.output::<f32>("y").unwrap(), [1.0, 3.0, 2.0, 4.0]);
}

#[test]
fn a_sum_of_durations_needs_a_maximum_and_is_never_cut_short() {
    let text = "m (int64[100] durations) => (frames) <int64 zero = {0}, int64 one = {1}>
        { total = ReduceSum<keepdims = 0>(durations)  frames = Range(zero, total, one) }";
    assert_fails(model(text).compile(&Options::default()), "has no bound");
    let mut instance = start(text, &Options::default().max_length(200));
    instance.set_input("durations", &[2i64; 100]).and_then(|()| instance.run()).unwrap();
    assert!(instance.output::<i64>("frames").unwrap().iter().copied().eq(0..200));
    assert_fails(
        instance.set_input("durations", &[3i64; 100]).and_then(|()| instance.run()),
        "\"frames\" would be 300 long, which is over the maximum length of 200",
    );
}

#[test]
fn a_length_may_be_the_sum_of_many_that_are_measured() {
    let nodes: String = (0..20).map(|at| format!("t{at} = Constant<value = float {{{at}}}>()  g{at} = Greater(x, t{at})  p{at} = Compress(x, g{at})  ")).collect();
    let parts = (0..20).map(|at| format!("p{at}")).collect::<Vec<_>>().join(", ");
    let text = format!("m (float[2, 40] rows) => (count, padded) <int64[1] first = {{0}}, int64[4] pads = {{0, 1, 0, 0}}, int64[1] last = {{1}}>
        {{ x = ReduceMax<keepdims = 0>(rows, first)  {nodes}  all = Concat<axis = 0>({parts})  count = Size(all)
           column = Unsqueeze(all, last)  padded = Pad(column, pads) }}");
    let mut instance = start(&text, &Options::default());
    let mut rows = [0f32; 80];
    rows[..2].copy_from_slice(&[1.5, 0.5]);
    instance.set_input("rows", &rows).and_then(|()| instance.run()).unwrap();
    assert_eq!(instance.output::<i64>("count").unwrap(), [3]);
    assert_eq!(instance.output::<f32>("padded").unwrap(), [0.0, 1.5, 0.0, 0.5, 0.0, 1.5]);
}

#[test]
fn a_loop_that_ends_on_a_condition_stacks_what_it_made() {
    let text = "m (float x) => (last, halves) <bool yes = {1}> {
        last, halves = Loop<body = b (int64 i, bool go, float v) => (on, next, row) <float two = {2}>
            { next = Div(v, two)  on = Greater(next, two)  row = Identity(next) }>(, yes, x) }";
    let mut instance = start(text, &Options::default().max_length(4));
    instance.set_input("x", &[16f32]).and_then(|()| instance.run()).unwrap();
    assert_eq!(instance.output::<f32>("halves").unwrap(), [8.0, 4.0, 2.0]);
    assert_fails(instance.set_input("x", &[64f32]).and_then(|()| instance.run()), "maximum length of 4");
}

#[test]
fn a_cache_grows_in_place() {
    let text = "m (float[2, n, 8] new, float[2, p, 8] past) => (total, present)
        { present = Concat<axis = 1>(past, new)  total = ReduceSum<keepdims = 0>(present) }";
    let compiled = model(text).compile(&up_to(4).dim_range("p", 0..=1000).state("present", "past")).unwrap();
    assert!(compiled.arena_bytes() < 2 * 1004 * 8 * 4 + 2048);
    assert!(compiled.explain().steps.iter().all(|step| step.op != "Copy"));
    let mut instance = compiled.instance().unwrap();
    let add = |instance: &mut Instance<'_>, rows: usize, number: f32| {
        instance.set_input("new", &vec![number; 16 * rows]).and_then(|()| instance.run())?;
        Ok(instance.output::<f32>("total")?[0])
    };
    assert_eq!([add(&mut instance, 2, 1.0).unwrap(), add(&mut instance, 1, 3.0).unwrap()], [32.0, 80.0]);
    let rows = [1f32, 1.0, 3.0, 1.0, 1.0, 3.0].map(|number| [number; 8]).concat();
    assert_eq!(instance.output_data("present").unwrap(), Data::new([2, 3, 8], rows).unwrap());
    assert_fails((0..251).try_for_each(|_| add(&mut instance, 4, 0.0).map(drop)), "p must be from 0 to 1000");
    instance.reset_states();
    assert_eq!(add(&mut instance, 1, 1.0).unwrap(), 16.0);
}

#[test]
fn random_values_are_fresh_in_each_run_and_repeat_with_the_seed() {
    let text = "m (float[n, 500] x) => (normal, uniform, coins, classes) <float[1, 3] logits = {0, -100, 1.0986123}> {
        normal = RandomNormalLike<mean = 3.0, scale = 2.0>(x)  uniform = RandomUniform<shape = [20000], low = 1.0, high = 2.0>()
        coins = Bernoulli(x)  classes = Multinomial<sample_size = 20000>(logits) }";
    let runs = |options: Options| {
        let mut instance = start(text, &options.dim_range("n", 1..=64));
        [(); 2].map(|()| {
            instance.set_input("x", &[0.25f32; 20_000]).and_then(|()| instance.run()).unwrap();
            ["normal", "uniform", "coins", "classes"].map(|name| instance.output_data(name).unwrap())
        })
    };
    let [first, second] = runs(Options::default().threads(1));
    assert!(first.iter().zip(&second).all(|(a, b)| a != b));
    for (value, (mean, variance)) in
        first.iter().zip([(3.0, 4.0), (1.5, 1.0 / 12.0), (0.25, 3.0 / 16.0), (1.5, 0.75)])
    {
        let moment =
            |power: i32| value.scalars().map(|own| (own.to_f64() - mean).powi(power)).sum::<f64>() / 20_000.0;
        assert!(
            moment(1).abs() < 0.03 * f64::sqrt(variance) && (moment(2) / variance - 1.0).abs() < 0.04,
            "{mean}"
        );
    }
    assert_ne!(runs(Options::default().seed(1))[0], first);
    assert_eq!(runs(Options::default().threads(3).budget(Budget::Min)), [first, second]);
}

#[test]
fn a_squeeze_of_every_axis_refuses_a_run_that_would_lose_one_more() {
    let mut instance = start("m (float[n, 1, 2] x) => (y) { y = Squeeze(x) }", &up_to(4));
    instance.set_input("x", &[1f32; 6]).unwrap();
    instance.run().unwrap();
    assert_eq!(instance.output_shape("y").unwrap()[..], [3, 2]);
    instance.set_input("x", &[1f32; 2]).unwrap();
    assert_fails(instance.run(), "it needs n != 1");
}

#[test]
fn regions_are_pooled_from_images_and_boxes_that_vary() {
    let text = "m (float[1, 2, n, n] x, float[n, 4] boxes) => (y) {
        s = Shape<end = 1>(boxes)  first = ConstantOfShape<value = int64[1] {0}>(s)
        y = RoiAlign<output_height = 2, output_width = 3>(x, boxes, first) }";
    assert_like_fixed(text, 1);
}
