//! Decoding, importing and exporting some networks.

use bytes::Bytes;
use criterion::Criterion;
use onnx_io::{Bindings, Export, Model};
use ops::Registry;

fn main() {
    let (mut criterion, registry) =
        (Criterion::default().sample_size(20).configure_from_args(), Registry::default());
    for network in onnx_text::networks() {
        let bytes = Bytes::from(network.encode());
        let decode = || Model::from_bytes(bytes.clone()).unwrap();
        let model = decode();
        let import = || model.import(&Bindings::default(), &registry).unwrap();
        let ir = import().ir;
        let export = || Export::new(ir.main()).unwrap().write(&mut std::io::sink()).unwrap();

        let mut group = criterion.benchmark_group(format!("onnx-io/{}", network.graph.name));
        group.bench_function("decode", |b| b.iter(decode));
        group.bench_function("import", |b| b.iter(import));
        group.bench_function("export", |b| b.iter(export));
    }
    criterion.final_summary();
}
