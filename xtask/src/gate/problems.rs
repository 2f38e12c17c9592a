//! Seeded problems for the packer and the scheduler, on which their first guesses are not the best.

use fastrand::Rng;
use serde_json::json;

pub(super) const COUNT: u64 = 3;

/// A full rectangle of times and addresses, cut up at random. So a packing with no gap exists.
pub(super) fn packing(seed: u64) -> String {
    let (mut random, mut parts) = (Rng::with_seed(seed), vec![[0..1000u64, 0..1 << 20]]);
    while parts.len() < 60 << seed {
        let (part, axis) = (random.usize(..parts.len()), random.usize(..2));
        let (mut other, range) = (parts[part].clone(), parts[part][axis].clone());
        if range.end - range.start > 1 {
            let cut = random.u64(range.start + 1..range.end);
            (parts[part][axis].end, other[axis].start) = (cut, cut);
            parts.push(other);
        }
    }
    random.shuffle(&mut parts);
    let row = |(id, [time, bytes]): (usize, &[std::ops::Range<u64>; 2])| {
        format!("{id},{},{},{}\n", time.start, time.end, bytes.end - bytes.start)
    };
    "id,lower,upper,size\n".to_owned() + &parts.iter().enumerate().map(row).collect::<String>()
}

/// Each op makes one buffer, which up to three of the next few read.
pub(super) fn scheduling(seed: u64) -> String {
    let (mut random, ops) = (Rng::with_seed(seed), 40usize << seed);
    let (mut edges, mut buffers) = (Vec::new(), Vec::new());
    for op in 0..ops - 1 {
        let readers: Vec<_> =
            (0..random.usize(1..4)).map(|_| random.usize(op + 1..ops.min(op + 24))).collect();
        edges.extend(readers.iter().map(|&reader| [op, reader]));
        let users = [&[op], &readers[..]].concat();
        buffers.push(json!({ "bytes": 1 << random.u32(6..14), "ops": users }));
    }
    json!({ "ops": ops, "edges": edges, "buffers": buffers }).to_string()
}
