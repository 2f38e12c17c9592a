//! The reference evaluation, against values worked out by hand and against the ops' definitions.
//!
//! Every case runs on dirty memory, must not allocate, and is repeated in place if its op allows that.

mod allocations;
mod contract;
mod seeded;
mod values;

use reference::{Error, Evaluation, Op};
use tensor::{DType, Scalar, TensorType};

const FLOATS: [DType; 4] = [DType::F16, DType::BF16, DType::F32, DType::F64];
const INTEGERS: [DType; 8] =
    [DType::I8, DType::I16, DType::I32, DType::I64, DType::U8, DType::U16, DType::U32, DType::U64];

/// A tensor in aligned memory.
#[derive(Clone)]
struct Value {
    ty: TensorType,
    words: Vec<u64>,
}

impl Value {
    fn dirty(ty: TensorType) -> Self {
        Self { words: vec![u64::MAX; ty.byte_len().div_ceil(8)], ty }
    }

    fn new(dtype: DType, shape: &[usize], numbers: &[impl Copy + Into<f64>]) -> Self {
        let mut value = Self::dirty(TensorType::new(dtype, shape));
        assert_eq!(numbers.len(), value.ty.shape.element_count());
        Scalar::fill(dtype, value.bytes_mut(), numbers.iter().map(|&number| Scalar::Float(number.into())));
        value
    }

    fn bytes(&self) -> &[u8] {
        &bytemuck::cast_slice(&self.words)[..self.ty.byte_len()]
    }

    fn bytes_mut(&mut self) -> &mut [u8] {
        &mut bytemuck::cast_slice_mut(&mut self.words)[..self.ty.byte_len()]
    }

    fn numbers(&self) -> Vec<f64> {
        Scalar::in_bytes(self.ty.dtype, self.bytes()).map(Scalar::to_f64).collect()
    }
}

fn prepare(op: impl Into<Op>, inputs: &[&Value]) -> Result<Evaluation, Error> {
    let (op, types) = (op.into(), Vec::from_iter(inputs.iter().map(|input| &input.ty)));
    let outputs = op.definition().infer(&types)?;
    Evaluation::new(op, types.into_iter().cloned().collect(), outputs)
}

fn evaluate(op: impl Into<Op>, inputs: &[&Value]) -> Result<Value, Error> {
    let evaluation = prepare(op, inputs)?;
    let mut bytes: Vec<_> = inputs.iter().map(|input| input.bytes()).collect();
    let mut scratch = Value::dirty(TensorType::new(DType::U8, [evaluation.scratch_bytes()]));
    let mut result = Value::dirty(evaluation.outputs()[0].clone());

    let before = allocations::count();
    evaluation.run(&bytes, &mut [result.bytes_mut()], scratch.bytes_mut())?;
    assert_eq!(allocations::count(), before, "{evaluation} allocates");

    if let Some(input) = evaluation.updated_input() {
        let mut updated = inputs[input].clone();
        bytes[input] = &[];
        evaluation.run(&bytes, &mut [updated.bytes_mut()], scratch.bytes_mut())?;
        assert_eq!(updated.bytes(), result.bytes(), "{evaluation} differs in place");
    }
    Ok(result)
}

/// Integers must be exact, and floats within a few roundings of their type.
#[track_caller]
fn check(op: impl Into<Op>, inputs: &[&Value], expected: &[impl Copy + Into<f64>]) {
    let op = op.into();
    let result = evaluate(op.clone(), inputs).unwrap();
    let tolerance = match result.ty.dtype {
        DType::BF16 => 1e-2,
        DType::F16 => 2e-3,
        DType::F32 => 1e-6,
        DType::F64 => 1e-12,
        _ => 0.0,
    };
    let (numbers, expected) =
        (result.numbers(), Vec::from_iter(expected.iter().map(|&number| number.into())));
    let is_close = |(a, b): (&f64, &f64)| {
        a == b
            || (a.is_nan() && b.is_nan())
            || (b.is_finite() && (a - b).abs() <= tolerance * b.abs().max(1.0))
    };
    assert!(
        numbers.len() == expected.len() && numbers.iter().zip(&expected).all(is_close),
        "{op} gives {} {numbers:?}, not {expected:?}",
        result.ty
    );
}

fn indices(shape: &[usize], numbers: &[i32]) -> Value {
    Value::new(DType::I64, shape, numbers)
}
