//! The packer on easy, huge and hard problems.

#[path = "../tests/pack/generate.rs"]
mod generate;

use criterion::Criterion;
use fastrand::Rng;
use memplan::pack::{Buffer, Options, pack};

/// One buffer a step, as in a network: most die at once, and a few live for up to `longest` steps.
fn network(count: i64, longest: i64) -> Vec<Buffer> {
    let mut rng = Rng::with_seed(1);
    let buffer = |step| {
        let (steps, rows) = match rng.u8(..20) {
            0 => (rng.i64(12..longest), 49),
            1..8 => (rng.i64(3..12), 196),
            _ => (2, 784),
        };
        Buffer::new(step..step + steps, rows << rng.u64(6..10)).aligned(64)
    };
    (0..count).map(buffer).collect()
}

fn packing(criterion: &mut Criterion) {
    let mut rng = Rng::with_seed(1);
    let tight = generate::planted(&mut rng, 200, 1024).into_iter();
    let tight = tight.map(|(times, bytes)| Buffer::new(times, bytes.end - bytes.start)).collect();
    let crowded = (0..100_000).map(|start| Buffer::new(start..start + rng.i64(1..50_000), rng.u64(1..1000)));
    let (search, first_fit) = (Options::default(), Options::default().work_limit(0));
    for (name, buffers, options) in [
        ("network of 30", network(30, 20), &search),
        ("network of 1,000", network(1000, 200), &search),
        ("no slack, 200", tight, &search),
        ("first packing, network of 100,000", network(100_000, 200), &first_fit),
        ("first packing, 100,000 crowded", crowded.collect(), &first_fit),
    ] {
        criterion
            .bench_function(&format!("pack/{name}"), |bench| bench.iter(|| pack(&buffers, options).unwrap()));
    }
}

fn main() {
    let mut criterion = Criterion::default().sample_size(10).configure_from_args();
    packing(&mut criterion);
    criterion.final_summary();
}
