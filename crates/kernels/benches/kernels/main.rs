//! Times the kernels on layers of common models, with warm caches. An "element" is one operation.
#![allow(unsafe_code)]

mod cases;
#[cfg(target_arch = "x86_64")]
mod peak;

use std::time::Duration;

use criterion::{Criterion, Throughput};
use kernels::{Machine, RawBuffer, ThreadPool};

fn main() {
    let short = Criterion::default().warm_up_time(Duration::from_millis(100));
    let mut criterion = short.measurement_time(Duration::from_millis(500)).configure_from_args();
    let [first, others, mut output, mut scratch] = [(); 4].map(|()| cases::buffer());
    #[cfg(target_arch = "x86_64")]
    peak::measure(&mut criterion, &others);
    let (output, scratch) = (RawBuffer::new_mut(&mut output), RawBuffer::new_mut(&mut scratch));
    for threads in [1, 2] {
        let pool = ThreadPool::new(threads);
        let mut group = criterion.benchmark_group(format!("threads {threads}"));
        group.bench_function("fork and join", |bencher| bencher.iter(|| pool.run(threads, |_, _| {})));
        for case in cases::all(&Machine::detect().with_threads(threads)) {
            let mut inputs = vec![RawBuffer::new(&others); case.inputs];
            inputs[0] = RawBuffer::new(&first);
            group.throughput(Throughput::Elements(case.kernel.flops())).bench_function(
                &case.name,
                |bencher| {
                    bencher.iter(|| {
                        // SAFETY: the output and the scratch have buffers of their own.
                        unsafe { case.kernel.run(&pool, &inputs, output, scratch) }.expect("large buffers")
                    });
                },
            );
        }
    }
    criterion.final_summary();
}
