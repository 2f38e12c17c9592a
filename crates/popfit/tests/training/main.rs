//! Training through the library.

mod batch_norms;
mod checkpoints;
mod divergence;
mod dropout;
mod formulas;
mod half_precision;
mod ipus;
mod lora;
mod memory;
mod objectives;
mod refusals;
mod validation;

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

/// The first output of the model that a trainer saves.
fn saved_output(trainer: &Trainer, x: &popfit::Data) -> Vec<f32> {
    let folder = tempfile::tempdir().unwrap();
    trainer.save_model(folder.path().join("trained.onnx")).unwrap();
    let (model, inputs) =
        (Model::open(folder.path().join("trained.onnx")).unwrap(), [("x".into(), x.clone())]);
    let outputs = model.evaluate(&Options::default().shape("x", x.ty().shape.clone()), &inputs).unwrap();
    outputs[0].1.scalars().map(|element| element.to_f64() as f32).collect()
}

fn mean_square(values: &[f32]) -> f32 {
    values.iter().map(|value| value * value).sum::<f32>() / values.len() as f32
}

/// For the mean squared error from zero.
fn unlabelled(x: &popfit::Data, outputs: usize) -> impl FnMut(&mut Batch<'_>) -> Result<(), Error> {
    move |batch| batch.set_input_data("x", x).and_then(|()| batch.set_input("labels", &vec![0f32; outputs]))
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
