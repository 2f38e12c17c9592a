use crate::*;

fn refusal<T: std::fmt::Debug>(result: Result<T, Error>) -> String {
    result.unwrap_err().to_string()
}

#[test]
fn bad_specs_are_named() {
    let machine = &Machine::detect();
    let (square, image) = (|| View::contiguous([4, 4]), || View::contiguous([1, 16, 4, 4]));
    let copy = |input, output| StridedCopy::new(input, output).build(machine);
    let conv =
        |input, window| Conv::new(input, View::contiguous([16, 16, 1, 1]), image(), window).build(machine);
    let plane = || View::contiguous([1, 1, 1000, 1000]);
    let mut reads_too_far = Program::new();
    reads_too_far.input(1);
    let mut hoards = Program::new();
    let x = hoards.input(0);
    let values: Vec<_> = (0..20).map(|_| hoards.unary(Unary::Exp, x)).collect();
    values.into_iter().reduce(|a, b| hoards.binary(Binary::Add, a, b));
    let cases = [
        (copy(View::new([4], [-1]), square()), "before the start"),
        (copy(View::new([4], []), square()), "one stride per axis"),
        (copy(View::contiguous([usize::MAX, 9]), square()), "too large"),
        (copy(View::contiguous([3]), square()), "cannot broadcast [3] to [4, 4]"),
        (copy(square(), View::new([4, 4], [0, 1])), "an output cannot be broadcast"),
        (MatMul::new(square(), View::contiguous([3, 4]), square()).build(machine), "cannot multiply"),
        (MatMul::new(square(), View::new([4, 4], [8, 2]), square()).build(machine), "unsupported strides"),
        (conv(image(), Window::default()), "contiguous channels"),
        (
            conv(View::new([1, 16, 4, 4], [0, 1, 64, 16]), Window::new([0, 1], [1, 1], [0, 0])),
            "window's sizes",
        ),
        (
            Pooling::new(PoolingKind::Max, plane(), plane(), [999; 2], Window::new([1; 2], [1; 2], [499; 2]))
                .build(machine),
            "too large for its padding",
        ),
        (MaxPoolIndices::new(plane(), plane(), [0, 3], Window::default()).build(machine), "window's sizes"),
        (Softmax::new(View::new([4, 4], [1, 4]), square()).build(machine), "must be contiguous"),
        (Elementwise::new(reads_too_far, vec![square()], square()).build(machine), "reads input 1 of 1"),
        (Elementwise::new(hoards, vec![square()], square()).build(machine), "more than 16 values"),
    ];
    for (result, cause) in cases {
        let message = refusal(result);
        assert!(message.contains(cause), "{message}");
    }
}

#[test]
fn short_buffers_are_refused_before_anything_is_written() {
    let kernel =
        StridedCopy::new(View::contiguous([4]), View::contiguous([4])).build(&Machine::detect()).unwrap();
    let (input, mut output) = ([1.0f32; 3], [0.0f32; 4]);
    let mut run = |inputs: &[Handle<'_>]| {
        // SAFETY: the handles come from separate, live arrays.
        refusal(unsafe {
            kernel.run(&Pool::new(1), inputs, Handle::new_mut(&mut output), Handle::new::<u8>(&[]))
        })
    };
    assert_eq!(run(&[Handle::new(&input)]), "an input has 12 bytes but needs 16");
    assert_eq!(run(&[]), "the kernel takes 1 inputs, not 0");
    assert_eq!(output, [0.0; 4]);
}

#[test]
fn levels_parse_as_they_print() {
    for level in Level::available() {
        assert_eq!(level.to_string().parse(), Ok(level));
    }
    assert!(refusal("mmx".parse::<Level>()).ends_with("portable"));
}
