//! Training through the library.

mod batch_norms;
mod checkpoints;
mod divergence;
mod formulas;
mod half_precision;
mod ipus;
mod memory;
mod refusals;

use popfit::{Batch, Error, Loss, Model, Optimizer, Options, Trainer, Training};

/// Two layers, the second with its weights transposed.
const SMALL: &str = "small (float[batch, 2] x) => (y)
    <float[2, 3] w = {0.5, -0.3, 0.8, 0.1, 0.9, -0.6}, float[3] b = {0.1, -0.2, 0.3},
     float[3, 3] v = {0.4, -0.7, 0.2, -0.5, 0.3, 0.6, 0.9, 0.1, -0.8}>
    { sums = Gemm(x, w, b)  hidden = Tanh(sums)  y = Gemm<transB = 1>(hidden, v) }";
const X: [f32; 8] = [1.0, 2.0, -1.0, 0.5, 0.3, -0.8, 2.0, -1.0];
const LABELS: [i64; 4] = [0, 2, 1, 1];

fn model(text: &str) -> Model {
    Model::from_bytes(onnx_text::parse(text).encode()).unwrap()
}

/// The small model, with further nodes that make `y` of its logits, `z`.
fn ending_in(nodes: &str) -> Model {
    model(&SMALL.replace("y = Gemm", "z = Gemm").replace("v) }", &format!("v)  {nodes} }}")))
}

fn batches_of(examples: usize) -> Options {
    Options::default().dim("batch", examples).threads(2)
}

fn classifying(optimizer: Optimizer) -> Training {
    Training::new(Loss::CrossEntropy, optimizer)
}

fn small(training: &Training) -> Trainer {
    model(SMALL).trainer(&batches_of(4), training).unwrap()
}

fn labelled(labels: &[i64]) -> impl FnMut(&mut Batch<'_>) -> Result<(), Error> {
    move |batch| batch.set_input("x", &X).and_then(|()| batch.set_input("labels", labels))
}

#[track_caller]
fn losses(trainer: &mut Trainer, steps: usize) -> Vec<f32> {
    (0..steps).map(|_| trainer.step(0.1, labelled(&LABELS)).unwrap()).collect()
}

fn weight(trainer: &Trainer, name: &str) -> Vec<f32> {
    trainer.weight(name).unwrap().scalars().map(|element| element.to_f64() as f32).collect()
}

#[track_caller]
fn assert_close(found: &[f32], expected: &[f32]) {
    let is_close = |(found, expected): (&f32, &f32)| (found - expected).abs() < 2e-5 * (1.0 + expected.abs());
    assert!(
        found.len() == expected.len() && found.iter().zip(expected).all(is_close),
        "{found:?} {expected:?}"
    );
}

#[track_caller]
fn assert_refused<T: std::fmt::Debug>(outcome: Result<T, Error>, cause: &str) {
    let message = outcome.unwrap_err().to_string();
    assert!(message.contains(cause), "{message}");
}
