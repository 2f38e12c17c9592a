//! The checker on plans with large strided values.

use checker::{Place, Selection, Step, Trace};
use criterion::Criterion;

/// Blocks of 8 steps, each of which adds channels to a channels-last image and reads all before them.
/// A last step reads every other pixel of the image, and starts the next in the other half of the arena.
fn dense_blocks(blocks: usize) -> Trace {
    const PIXELS: usize = 65_536;
    const HALF: usize = PIXELS * 128 * 4;
    let window = |block: usize, first: usize, channels: usize| {
        Place::strided(block % 2 * HALF + 4 * first, 4, &[channels, 256, 256], &[1, 256 * 128, 128])
    };
    let mut trace = Trace::new(2 * HALF + 4096);
    let mut image = trace.value(window(0, 0, 16));
    trace.given(image);
    for block in 0..blocks {
        for channels in (16..128).step_by(16) {
            let [added, joined] =
                [window(block, channels, 16), window(block, 0, channels + 16)].map(|p| trace.value(p));
            trace.step(Step::new().read(image).write(added).scratch(2 * HALF..2 * HALF + 4096));
            trace.join(joined, [(image, Selection::dense(0)), (added, Selection::dense(channels * PIXELS))]);
            image = joined;
        }
        let sampled = trace.value(Place::strided(block % 2 * HALF, 4, &[PIXELS / 2, 128], &[256, 1]));
        trace.view(sampled, image, Selection::strided(0, &[2, PIXELS as isize]));
        image = trace.value(window(block + 1, 0, 16));
        trace.step(Step::new().read(sampled).write(image));
    }
    trace
}

/// Each step writes one column of a matrix, and at the end they are joined.
fn columns(count: usize) -> Trace {
    let mut trace = Trace::new(count * 4096 * 4);
    let column = |index| {
        let column = trace.value(Place::strided(4 * index, 4, &[4096], &[count as isize]));
        trace.step(Step::new().write(column));
        (column, Selection::strided(index, &[count as isize]))
    };
    let parts: Vec<_> = (0..count).map(column).collect();
    let joined = trace.value(Place::dense(0, 4, &[4096, count]));
    trace.join(joined, parts);
    trace
}

fn main() {
    let mut criterion = Criterion::default().sample_size(10).configure_from_args();
    for (name, trace) in
        [("1,000 strided steps", dense_blocks(125)), ("a join of 1,000 columns", columns(1000))]
    {
        criterion.bench_function(&format!("check/{name}"), |bench| bench.iter(|| trace.check().unwrap()));
    }
    criterion.final_summary();
}
