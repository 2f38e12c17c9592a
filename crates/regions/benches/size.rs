//! The cost of an operation should not depend on the number of elements.

use std::time::Duration;

use criterion::{BenchmarkId, Criterion, criterion_group, criterion_main};
use ir_core::{AxisSlice, Permutation};
use regions::{Reads, Region, RegionMap};

fn operations(criterion: &mut Criterion) {
    for power in [10, 40] {
        let side = 1 << (power / 2);
        let shape = [side, side];
        let every = |step: usize| AxisSlice { start: 1, step: step as isize, len: side / step - 1 };
        let [a, b] = [2, 3].map(|step| Region::from_slices(shape, &[every(step); 2]).unwrap());
        let transpose = RegionMap::transpose(shape, &Permutation::reversal(2)).unwrap();
        let slice = RegionMap::slice(shape, &[every(2); 2]).unwrap();
        let window = |axis| Reads::Window { axis, stride: 1, dilation: 1, size: 3, padding: 1 };
        let conv = RegionMap::reads(shape, shape, [0, 1].map(window)).unwrap();
        let band = Region::along(shape, 0, 4..side / 2).unwrap();

        let id = |name| BenchmarkId::new(name, format!("2^{power}"));
        let mut group = criterion.benchmark_group("regions");
        group.bench_function(id("intersection"), |bench| bench.iter(|| a.intersection(&b)));
        group.bench_function(id("difference"), |bench| bench.iter(|| a.difference(&b)));
        group.bench_function(id("transpose"), |bench| bench.iter(|| transpose.forward(&a)));
        group.bench_function(id("convolution"), |bench| bench.iter(|| conv.backward(&band)));
        group.bench_function(id("compose"), |bench| bench.iter(|| transpose.then(&slice)));
    }
}

criterion_group! {
    name = benches;
    config = Criterion::default().warm_up_time(Duration::from_millis(200)).measurement_time(Duration::from_millis(500));
    targets = operations
}
criterion_main!(benches);
