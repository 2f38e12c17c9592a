//! Layers of common models.

use kernels::*;
use tensor::DType;

/// A kernel with a name and the number of its inputs.
pub(crate) struct Case {
    pub(crate) name: String,
    pub(crate) kernel: Kernel,
    pub(crate) inputs: usize,
}

fn channels_last(channels: usize, side: usize) -> View {
    View::new([1, channels, side, side], [0, 1, (side * channels) as isize, channels as isize])
}

/// A spec with the views of its inputs and its output.
type Call = (Spec, Vec<View>, View);

fn bias_then(activation: impl Fn(&mut Expression, Value) -> Value) -> Expression {
    let mut expression = Expression::new();
    let (sum, addend) = (expression.input(0), expression.input(1));
    let biased = expression.binary(Binary::Add, sum, addend);
    activation(&mut expression, biased);
    expression
}

fn matmul([m, k, n]: [usize; 3], variant: &str) -> Call {
    let b =
        if variant == "transposed" { View::new([k, n], [1, k as isize]) } else { View::contiguous([k, n]) };
    let spec = MatMul {
        constant_b: variant != "run-time",
        always_pack: variant == "packed",
        has_zero_points: false,
        epilogue: bias_then(
            |expression, x| if variant == "gelu" { expression.unary(Unary::Gelu, x) } else { x },
        ),
    };
    (spec.into(), vec![View::contiguous([m, k]), b, View::contiguous([n])], View::contiguous([m, n]))
}

fn conv([side, inputs, outputs, taps, stride]: [usize; 5], variant: &str) -> Call {
    let (groups, transposed) = (if variant == "depthwise" { inputs } else { 1 }, variant == "transposed");
    let input = if inputs == 3 { View::contiguous([1, 3, side, side]) } else { channels_last(inputs, side) };
    let channels = if transposed { [inputs, outputs] } else { [outputs, inputs / groups] };
    let output = channels_last(outputs, if transposed { side * stride } else { side / stride });
    let spec = Conv {
        groups,
        transposed,
        prologue: (variant == "prologue").then(|| [0.0.into(), f32::INFINITY.into()]),
        epilogue: bias_then(|expression, x| expression.clamp(x, 0.0, 6.0)),
        ..Conv::new(Window::new([stride; 2], [1, 1], [if taps == stride { 0 } else { taps / 2 }; 2]))
    };
    let mut views = vec![input, View::contiguous([channels, [taps; 2]].concat())];
    views.extend(spec.prologue.iter().flatten().map(|_| View::contiguous([inputs])));
    views.push(View::contiguous([outputs, 1, 1]));
    (spec.into(), views, output)
}

fn attention([queries, keys, width]: [usize; 3], variant: &str) -> Call {
    let heads = |rows| View::new([12, rows, width], [width as isize, 12 * width as isize, 1]);
    let cached = |rows| if queries == 1 { View::contiguous([12, rows, width]) } else { heads(rows) };
    let visible = (variant == "causal").then(|| (0..queries).map(|query| 0..query + 1).collect());
    let mut spec = Attention { visible, ..Attention::default() };
    let mut views = vec![heads(queries), cached(keys), cached(keys)];
    if variant == "masked" {
        spec.scores = bias_then(|_, x| x);
        views.push(View::contiguous([keys]));
    }
    (spec.into(), views, heads(queries))
}

/// A factor and a bias for each channel, and then a quantiser.
fn requantising(channels: &[usize]) -> (Expression, [View; 2]) {
    let mut expression = Expression::new();
    let [sum, factor, bias] = [0, 1, 2].map(|input| expression.input(input));
    let scaled = expression.binary(Binary::Mul, sum, factor);
    let [x, scale, zero] =
        [expression.binary(Binary::Add, scaled, bias), expression.constant(0.1), expression.constant(3.0)];
    expression.quantise(x, scale, zero, DType::U8);
    (expression, [(); 2].map(|()| View::contiguous(channels)))
}

fn bytes(dims: &[usize]) -> View {
    View::contiguous(dims).with_element(DType::U8)
}

fn integer_matmul([m, k, n]: [usize; 3]) -> Call {
    let (epilogue, parameters) = requantising(&[n]);
    let spec = IntegerMatMul { constant_b: true, is_symmetric: true, quantises_a: false, epilogue };
    (
        spec.into(),
        [bytes(&[m, k]), bytes(&[k, n]), bytes(&[]), bytes(&[])].into_iter().chain(parameters).collect(),
        bytes(&[m, n]),
    )
}

fn integer_conv([side, inputs, outputs, taps, groups]: [usize; 5]) -> Call {
    let ((epilogue, parameters), window) =
        (requantising(&[outputs, 1, 1]), Window::new([1, 1], [1, 1], [taps / 2; 2]));
    let spec = IntegerConv { window, groups, constant_weights: true, is_symmetric: true, epilogue };
    let [input, output] =
        [inputs, outputs].map(|channels| channels_last(channels, side).with_element(DType::U8));
    let operands = [input, bytes(&[outputs, inputs / groups, taps, taps]), bytes(&[]), bytes(&[])];
    (spec.into(), operands.into_iter().chain(parameters).collect(), output)
}

fn block_matmul([m, k, n]: [usize; 3], rounds_input: bool) -> Call {
    let operands =
        vec![View::contiguous([m, k]), bytes(&[n, k / 32, 16]), View::contiguous([n, k / 32]), bytes(&[])];
    (
        BlockMatMul { bits: 4, rounds_input, epilogue: Expression::new() }.into(),
        operands,
        View::contiguous([m, n]),
    )
}

pub(crate) fn all(machine: &Machine) -> Vec<Case> {
    let mut cases = Vec::new();
    let mut add = |name: String, (spec, inputs, output): Call| {
        let kernel = spec.plan(&inputs, &output, machine).expect("a valid spec");
        cases.push(Case { name: name.trim().to_owned(), kernel, inputs: inputs.len() });
    };
    for (size, variant) in [
        ([128, 384, 1536], ""),
        ([128, 384, 1536], "gelu"),
        ([197, 768, 3072], ""),
        ([197, 3072, 768], ""),
        ([256, 512, 512], "run-time"),
        ([1, 768, 3072], ""),
        ([1, 3072, 768], ""),
        ([1, 768, 3072], "transposed"),
        ([1, 768, 3072], "packed"),
    ] {
        add(format!("matmul {size:?} {variant}"), matmul(size, variant));
    }
    for (size, variant) in [
        ([224, 3, 64, 7, 2], ""),
        ([224, 3, 32, 3, 2], ""),
        ([112, 16, 96, 1, 1], ""),
        ([56, 144, 24, 1, 1], ""),
        ([256, 16, 2, 1, 1], ""),
        ([56, 64, 256, 1, 1], ""),
        ([7, 2048, 512, 1, 1], ""),
        ([256, 16, 16, 3, 1], ""),
        ([128, 32, 32, 3, 1], ""),
        ([56, 64, 64, 3, 1], ""),
        ([56, 128, 32, 3, 1], ""),
        ([28, 128, 128, 3, 1], ""),
        ([14, 128, 32, 3, 1], ""),
        ([14, 256, 256, 3, 1], ""),
        ([7, 512, 512, 3, 1], ""),
        ([28, 128, 256, 3, 2], ""),
        ([128, 32, 16, 2, 2], "transposed"),
        ([56, 128, 128, 1, 1], "prologue"),
        ([14, 768, 128, 1, 1], "prologue"),
        ([112, 32, 32, 3, 1], "depthwise"),
        ([112, 96, 96, 3, 2], "depthwise"),
        ([56, 144, 144, 3, 1], "depthwise"),
        ([14, 384, 384, 3, 1], "depthwise"),
        ([28, 192, 192, 7, 1], "depthwise"),
    ] {
        add(format!("conv {size:?} {variant}"), conv(size, variant));
    }
    for (size, variant) in
        [([128, 128, 32], "masked"), ([197, 197, 64], ""), ([512, 512, 64], "causal"), ([1, 512, 64], "")]
    {
        add(format!("attention {size:?} {variant}"), attention(size, variant));
    }
    // The weights that one row is multiplied by are too large for any cache.
    for size in [[128, 384, 1536], [1, 4096, 32768]] {
        add(format!("integer matmul {size:?}"), integer_matmul(size));
        add(format!("block matmul {size:?}"), block_matmul(size, false));
        add(format!("block matmul {size:?} rounded"), block_matmul(size, true));
    }
    for size in [[28, 128, 128, 3, 1], [56, 24, 144, 1, 1], [56, 144, 144, 3, 144]] {
        add(format!("integer conv {size:?}"), integer_conv(size));
    }
    let (large, pooling) = (
        [4096, 4096],
        Pooling { kind: PoolingKind::Max, size: [3, 3], window: Window::new([2, 2], [1, 1], [1, 1]) },
    );
    let [image, pooled] = [1024, 512].map(|side| channels_last(64, side).with_element(DType::U8));
    add("scan: byte max pool".into(), (pooling.clone().into(), vec![image], pooled));
    add("scan: lookup".into(), (Lookup.into(), vec![bytes(&[256]), bytes(&[1 << 26])], bytes(&[1 << 26])));
    let indices = View::contiguous([4096, 1]).with_element(DType::I64);
    add("scan: arg max".into(), (ArgMax { axis: 1 }.into(), vec![View::contiguous(large)], indices));
    add(
        "scan: cumulative sum".into(),
        (CumSum { axis: 1 }.into(), vec![View::contiguous(large)], View::contiguous(large)),
    );
    let tokens = || View::contiguous([197, 768]);
    add("norm".into(), (Norm { epsilon: 1e-5.into(), ..Norm::default() }.into(), vec![tokens()], tokens()));
    add("softmax".into(), (Softmax::default().into(), vec![tokens()], tokens()));
    add("transpose".into(), (Spec::Copy, vec![View::new([197, 768], [1, 197])], tokens()));
    add("max pool".into(), (pooling.into(), vec![channels_last(64, 112)], channels_last(64, 56)));
    cases
}

/// A buffer that is large enough for any operand of any case.
pub(crate) fn buffer() -> Pages {
    let mut pages = Pages::zeroed(136 << 20).expect("enough memory");
    for (index, bytes) in pages.chunks_exact_mut(4).enumerate() {
        bytes.copy_from_slice(&((index % 61) as f32 / 64.0 - 0.45).to_ne_bytes());
    }
    pages
}
