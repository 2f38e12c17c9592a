//! A stream of changing sizes, beside the same sizes each run again and again.

use std::time::{Duration, Instant};

use criterion::Criterion;
use popfit::{DType, Data, Instance, Model, Options, TensorType};

/// Attention and a feed-forward block, small enough that preparing a step for its size would show.
const BLOCK: &str = "block (float[1, n, 256] x) => (y)
    <float[256, 256] wq = {...}, float[256, 256] wk = {...}, float[256, 256] wv = {...}, float[256] scale = {...},
     float[256, 1024] up = {...}, float[1024, 256] down = {...}>
    { h = LayerNormalization(x, scale)  q = MatMul(h, wq)  k = MatMul(h, wk)  v = MatMul(h, wv)
      a = Attention<q_num_heads = 4, kv_num_heads = 4>(q, k, v)  r = Add(x, a)
      u = MatMul(r, up)  g = Gelu(u)  d = MatMul(g, down)  y = Add(r, d) }";

fn timed(instance: &mut Instance<'_>, x: &Data) -> Duration {
    let start = Instant::now();
    instance.set_input_data("x", x).and_then(|()| instance.run()).unwrap();
    start.elapsed()
}

fn main() {
    let mut criterion = Criterion::default().sample_size(10).configure_from_args();
    let model = Model::from_bytes(onnx_text::parse(BLOCK).encode()).unwrap();
    let mut instance =
        model.compile(&Options::default().dim_range("n", 1..=128)).unwrap().instance().unwrap();
    let inputs: Vec<_> = (0..128)
        .map(|at| onnx_text::seeded(&TensorType::new(DType::F32, [1, 1 + at * 37 % 128, 256]), 0))
        .collect();
    for (name, is_warm) in [("changing", false), ("warm", true)] {
        let mut run = |x: &Data| {
            let first = timed(&mut instance, x);
            if is_warm { timed(&mut instance, x) } else { first }
        };
        criterion.bench_function(&format!("popfit/128 sizes/{name}"), |b| {
            b.iter_custom(|rounds| (0..rounds).flat_map(|_| &inputs).map(&mut run).sum())
        });
    }
    criterion.final_summary();
}
