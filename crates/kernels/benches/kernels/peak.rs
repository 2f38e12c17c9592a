//! What one core can do with AVX2, for the kernels' rates to be compared with.

use std::arch::x86_64::*;
use std::hint::black_box;

use criterion::{Criterion, Throughput};
use kernels::Level;

const STEPS: u64 = 10_000;
const SUMS: usize = 12;
const STREAMS: usize = 4;

#[target_feature(enable = "avx2,fma")]
fn floats() {
    let (mut sums, factor) = black_box(([_mm256_set1_ps(1.0); SUMS], _mm256_set1_ps(0.5)));
    for _ in 0..STEPS {
        sums = sums.map(|sum| _mm256_fmadd_ps(sum, factor, factor));
    }
    black_box(sums);
}

/// The one product of bytes that cannot saturate, with the addition that it needs.
#[target_feature(enable = "avx2")]
fn pairs() {
    let (mut sums, factor) = black_box(([_mm256_set1_epi16(1); SUMS], _mm256_set1_epi16(3)));
    for _ in 0..STEPS {
        sums = sums.map(|sum| _mm256_add_epi32(sum, _mm256_madd_epi16(sum, factor)));
    }
    black_box(sums);
}

#[target_feature(enable = "avx2")]
fn read(bytes: &[u8]) {
    let (lines, mut seen) = (bytes.as_chunks::<64>().0, [0; 64]);
    let apart = lines.len() / STREAMS;
    for line in (0..apart).flat_map(|at| [0, 1, 2, 3].map(|stream| &lines[stream * apart + at])) {
        seen = std::array::from_fn(|at| seen[at] ^ line[at]);
    }
    black_box(seen);
}

pub(crate) fn measure(criterion: &mut Criterion, memory: &[u8]) {
    if !Level::Avx2.is_available() {
        return;
    }
    let mut group = criterion.benchmark_group("peak");
    let mut time = |name: &str, throughput: Throughput, work: &dyn Fn()| {
        group.throughput(throughput).bench_function(name, |bencher| bencher.iter(work));
    };
    // SAFETY: the processor has AVX2 and FMA.
    unsafe {
        time("floats", Throughput::Elements(STEPS * SUMS as u64 * 16), &|| floats());
        time("bytes", Throughput::Elements(STEPS * SUMS as u64 * 32), &|| pairs());
        time("memory", Throughput::Bytes(memory.len() as u64), &|| read(memory));
    }
}
