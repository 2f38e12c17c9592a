//! Whole models, written as text, through the importer and the interpreter.

mod control;
mod export;
mod functions;
mod labels;
mod limits;
mod slices;
mod tolerance;
mod weights;

use ir_core::{DType, Data, TensorType};
use onnx_io::{Bindings, Imported, Model};
use ops::{OpKind, Registry, Scalar};

fn import_with(model: &onnx_text::Model, bindings: &Bindings) -> Result<Imported, String> {
    let imported =
        Model::from_bytes(model.encode()).and_then(|model| model.import(bindings, &Registry::default()));
    imported.inspect(|imported| ops::verify(&imported.ir).unwrap()).map_err(|error| error.to_string())
}

#[track_caller]
fn import(text: &str) -> Imported {
    import_with(&onnx_text::parse(text), &Bindings::default()).unwrap()
}

#[track_caller]
fn refuses(text: &str, cause: &str) {
    let message = import_with(&onnx_text::parse(text), &Bindings::default()).unwrap_err();
    assert!(message.contains(cause), "{message}");
}

/// The elements of each output, from those of each input.
#[track_caller]
fn run(imported: &Imported, inputs: &[&[f64]]) -> Vec<Vec<f64>> {
    let graph = imported.ir.main();
    let value = |(&input, elements): (_, &&[f64])| {
        Data::from_scalars(
            graph.tensor(input).unwrap().ty().clone(),
            elements.iter().map(|&element| element.into()),
        )
        .unwrap()
    };
    let outputs =
        ops::evaluate(&imported.ir, &graph.inputs().iter().zip(inputs).map(value).collect::<Vec<_>>());
    outputs.unwrap().iter().map(|output| output.scalars().map(Scalar::to_f64).collect()).collect()
}

/// How many branches and loops the main graph has.
fn controls(imported: &Imported) -> usize {
    imported.ir.main().nodes().filter(|(_, node)| matches!(node.op().kind(), OpKind::Control(_))).count()
}

fn flag(value: bool) -> Data {
    Data::from_scalars(TensorType::new(DType::Bool, []), [value.into()]).unwrap()
}
