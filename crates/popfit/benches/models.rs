//! Compiling, running and training some networks, from their files on.

use criterion::Criterion;
use popfit::{Loss, Model, Optimizer, Options, Training};

fn main() {
    let (mut criterion, options) =
        (Criterion::default().sample_size(10).configure_from_args(), Options::default());
    for network in onnx_text::networks() {
        let bytes = network.encode();
        let open = || Model::from_bytes(bytes.clone()).unwrap();
        let mut group = criterion.benchmark_group(format!("popfit/{}", network.graph.name));
        group.bench_function("compile", |b| b.iter(|| open().compile(&options).unwrap()));

        let compiled = open().compile(&options).unwrap();
        let (x, mut instance) =
            (onnx_text::seeded(compiled.inputs().next().unwrap().1, 0), compiled.instance().unwrap());
        group.bench_function("run", |b| {
            b.iter(|| instance.set_input_data("x", &x).and_then(|()| instance.run()).unwrap())
        });

        let mut trainer =
            open().trainer(&options, &Training::new(Loss::MeanSquaredError, Optimizer::adamw())).unwrap();
        let labels = onnx_text::seeded(trainer.inputs().last().unwrap().1, 1);
        let mut step = || {
            trainer.step(0.0, |batch| {
                batch.set_input_bytes("x", x.bytes()).and(batch.set_input_bytes("labels", labels.bytes()))
            })
        };
        group.bench_function("train", |b| b.iter(|| step().unwrap()));
    }
    criterion.final_summary();
}
