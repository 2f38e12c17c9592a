//! The passes at 10,000 and 100,000 ops. Ten times the ops should take about ten times as long.

use std::time::Duration;

use criterion::{BatchSize, BenchmarkId, Criterion};
use ir_core::{DType, OpId, TensorId, TensorType};
use ops::{Function, Graph, Ir};
use transforms::{Error, Layouts, Storage, StorageOptions, Target, TransformBuilder, simplify};

struct AnyStrides;

impl Target for AnyStrides {
    fn scratch_bytes(&self, _: &Graph, _: OpId, _: &Layouts) -> Option<usize> {
        Some(0)
    }
}

type Family = fn(&mut TransformBuilder<'_>, usize) -> Result<TensorId, Error>;

fn chain_of_views(b: &mut TransformBuilder<'_>, ops: usize) -> Result<TensorId, Error> {
    let x = b.input("x", TensorType::new(DType::F32, [8, ops + 8]))?;
    (0..ops / 3).try_fold(x, |x, step| {
        let turned = b.transpose(x, &[], format!("turned{step}"))?;
        let shorter = b.slice(turned, [(0, 1..ops + 8 - step)], format!("shorter{step}"))?;
        b.transpose(shorter, &[], format!("back{step}"))
    })
}

fn many_slices(b: &mut TransformBuilder<'_>, ops: usize) -> Result<TensorId, Error> {
    let x = b.input("x", TensorType::new(DType::F32, [ops / 2, 8]))?;
    let rows = b.split(x, 0, &vec![1; ops / 2])?;
    b.sum(&rows, "total")
}

fn residual_net(b: &mut TransformBuilder<'_>, ops: usize) -> Result<TensorId, Error> {
    let [x, w] = ["x", "w"].map(|name| b.input(name, TensorType::new(DType::F32, [8, 8])));
    let w = w?;
    (0..ops / 3).try_fold(x?, |x, layer| {
        let product = b.matmul(x, w, format!("product{layer}"))?;
        let active = b.op(Function::Relu, &[product], format!("active{layer}"))?;
        b.add(x, active, format!("sum{layer}"))
    })
}

fn build(family: Family, ops: usize) -> Graph {
    let mut ir = Ir::new("bench");
    let mut builder = TransformBuilder::new(&mut ir);
    family(&mut builder, ops).and_then(|result| builder.output(result)).unwrap();
    std::mem::replace(ir.main_mut(), Graph::new(""))
}

fn main() {
    let mut criterion = Criterion::default()
        .sample_size(10)
        .warm_up_time(Duration::from_millis(100))
        .measurement_time(Duration::from_secs(1))
        .configure_from_args();
    let families: [(&str, Family); 3] =
        [("views", chain_of_views), ("slices", many_slices), ("residual", residual_net)];
    for (name, family) in families {
        let mut group = criterion.benchmark_group(name);
        group.sampling_mode(criterion::SamplingMode::Flat);
        for ops in [10_000, 100_000] {
            let id = |stage| BenchmarkId::new(stage, ops);
            let graph = build(family, ops);
            // As much memory is in use at both sizes, or only the larger would pay for fresh pages.
            let batch = BatchSize::NumIterations(100_000 / ops as u64);
            group.bench_function(id("builder"), |b| b.iter_batched(|| (), |()| build(family, ops), batch));
            group.bench_function(id("simplify"), |b| {
                b.iter_batched_ref(|| graph.clone(), |graph| simplify(graph).unwrap(), batch)
            });
            let plan =
                |graph: &mut Graph| Storage::plan(graph, &AnyStrides, &StorageOptions::default()).unwrap();
            group.bench_function(id("storage"), |b| b.iter_batched_ref(|| graph.clone(), plan, batch));
        }
    }
    criterion.final_summary();
}
