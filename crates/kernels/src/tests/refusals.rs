use crate::*;

fn refusal<T: std::fmt::Debug>(result: Result<T, Error>) -> String {
    result.unwrap_err().to_string()
}

#[test]
fn bad_specs_are_named() {
    let machine = &Machine::detect();
    let (square, image) = (|| View::contiguous([4, 4]), || View::contiguous([1, 16, 4, 4]));
    let plan = |spec: Spec, inputs: &[View], output: View| spec.plan(inputs, &output, machine);
    let copy = |input, output| plan(Spec::Copy, &[input], output);
    let matmul = |b| plan(MatMul::default().into(), &[square(), b], square());
    let conv =
        |input, window| plan(Conv::new(window).into(), &[input, View::contiguous([16, 16, 1, 1])], image());
    let elementwise =
        |expression| plan(Elementwise { expression, on_integers: false }.into(), &[square()], square());
    let wide_pool =
        Pooling { kind: PoolingKind::Max, size: [999; 2], window: Window::new([1; 2], [1; 2], [499; 2]) };
    let plane = || View::contiguous([1, 1, 1000, 1000]);
    let mut reads_too_far = Expression::new();
    reads_too_far.input(1);
    let mut hoards = Expression::new();
    let x = hoards.input(0);
    let values: Vec<_> = (0..20).map(|_| hoards.unary(Unary::Exp, x)).collect();
    values.into_iter().reduce(|a, b| hoards.binary(Binary::Add, a, b));
    let cases = [
        (copy(View::new([4], [-1]), square()), "before the start"),
        (copy(View::new([4], []), square()), "one stride per axis"),
        (copy(View::contiguous([usize::MAX, 9]), square()), "too large"),
        (copy(View::contiguous([3]), square()), "cannot broadcast [3] to [4, 4]"),
        (copy(square(), View::new([4, 4], [0, 1])), "an output cannot be broadcast"),
        (matmul(View::contiguous([3, 4])), "cannot multiply"),
        (matmul(View::new([4, 4], [8, 2])), "unsupported strides"),
        (conv(image(), Window::default()), "contiguous channels"),
        (
            conv(View::new([1, 16, 4, 4], [0, 1, 64, 16]), Window::new([0, 1], [1, 1], [0, 0])),
            "window's sizes",
        ),
        (plan(wide_pool.into(), &[plane()], plane()), "too large for its padding"),
        (
            plan(MaxPoolIndices { size: [0, 3], window: Window::default() }.into(), &[plane()], plane()),
            "window's sizes",
        ),
        (plan(MatMul::default().into(), &[square()], square()), "takes 2 inputs, not 1"),
        (plan(Softmax::default().into(), &[View::new([4, 4], [1, 4])], square()), "must be contiguous"),
        (elementwise(reads_too_far), "reads input 1 of 1"),
        (elementwise(hoards), "more than 16 values"),
    ];
    for (result, cause) in cases {
        let message = refusal(result);
        assert!(message.contains(cause), "{message}");
    }
}

#[test]
fn short_buffers_are_refused_before_anything_is_written() {
    let kernel =
        Spec::Copy.plan(&[View::contiguous([4])], &View::contiguous([4]), &Machine::detect()).unwrap();
    let (input, mut output) = ([1.0f32; 3], [0.0f32; 4]);
    let mut run = |inputs: &[RawBuffer<'_>]| {
        // SAFETY: the buffers are separate, live arrays.
        refusal(unsafe {
            kernel.run(
                &ThreadPool::new(1),
                inputs,
                RawBuffer::new_mut(&mut output),
                RawBuffer::new::<u8>(&[]),
            )
        })
    };
    assert_eq!(run(&[RawBuffer::new(&input)]), "an input has 12 bytes but needs 16");
    assert_eq!(run(&[]), "the kernel takes 1 inputs, not 0");
    assert_eq!(output, [0.0; 4]);
}

#[test]
fn levels_parse_as_they_print() {
    for level in Level::ALL {
        assert_eq!(level.to_string().parse(), Ok(level));
    }
    assert!(refusal("mmx".parse::<Level>()).ends_with("portable"));
}
