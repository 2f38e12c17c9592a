//! Estimates the cycles that a step takes on the CPU. It only has to rank rewrites by their cost.

use ir_core::TensorType;
use kernels::{Level, Machine};
use ops::{Conv, IntegerConv, Op, OpKind, Signature};

/// Starting a kernel, and for each further thread, waiting for the slowest.
const START_CYCLES: f64 = 500.0;
const JOIN_CYCLES: f64 = 3000.0;
/// For one core with AVX2: multiplying matrices, any other arithmetic, and reading from beyond its own cache.
const PRODUCT_FLOPS_PER_CYCLE: f64 = 28.0;
const OTHER_FLOPS_PER_CYCLE: f64 = 8.0;
const BYTES_PER_CYCLE: f64 = 16.0;
/// For one core, copying from the system's cache of a file.
const LOADED_BYTES_PER_CYCLE: f64 = 3.0;
/// Unpacking weights takes as long as multiplying this many rows by them.
const UNPACKING_ROWS: f64 = 4.0;
/// The side of Winograd's patch of outputs.
const PATCH: usize = 4;
/// The lines of work that each image's borders add.
const LOST_LINES: f64 = 0.5;
/// What Winograd's method does to the work and to the weights.
const WINOGRAD_WORK: f64 = 0.4;
const WINOGRAD_WEIGHTS: f64 = 3.0;

pub(crate) fn cycles(machine: &Machine, op: &Op, signature: &Signature<'_>) -> u64 {
    let (inputs, flops) = (signature.inputs(), op.flops(signature) as f64);
    let bytes = |ty: &TensorType| ty.byte_len() as f64;
    let mut moved: f64 = inputs.iter().copied().chain(signature.outputs()).map(bytes).sum();
    let shape = signature.outputs().first().map_or(&[][..], |ty| &ty.shape);
    let [tile_rows, tile_columns] = machine.level().product_tile();
    // Narrower vectors are slower in proportion. Wider ones often are not faster, since many cores run them in halves.
    let product_rate =
        PRODUCT_FLOPS_PER_CYCLE * (tile_columns as f64 / Level::Avx2.product_tile()[1] as f64).min(1.0);
    let integer_rate = product_rate * machine.level().byte_products() as f64;
    let arithmetic = match (op.kind(), shape) {
        (OpKind::Conv(conv), &[_, columns, height, width]) if suits_winograd(conv, inputs[1]) => {
            moved += bytes(inputs[1]) * (WINOGRAD_WEIGHTS - 1.0);
            let waste = padding(height, PATCH) * padding(width, PATCH) * padding(columns, tile_columns);
            flops * (WINOGRAD_WORK * waste).min(1.0) / product_rate
        }
        (OpKind::Conv(conv), &[_, channels, ..]) if conv.groups < channels => {
            flops * padding(channels / conv.groups, tile_columns) / product_rate
        }
        (OpKind::MatMul(_) | OpKind::Attention(_), &[.., rows, columns]) => {
            flops * padding(rows, tile_rows).sqrt() * padding(columns, tile_columns) / product_rate
        }
        (OpKind::IntegerConv(IntegerConv(conv)), &[_, channels, ..]) if conv.groups < channels => {
            flops * padding(channels / conv.groups, tile_columns) / integer_rate
        }
        (OpKind::IntegerMatMul(_), &[.., rows, columns]) => {
            flops * padding(rows, tile_rows).sqrt() * padding(columns, tile_columns) / integer_rate
        }
        (OpKind::BlockMatMul(op), &[.., rows, columns]) => {
            let unpacking = 1.0 + UNPACKING_ROWS / rows.max(1) as f64;
            flops * unpacking * padding(columns, tile_columns)
                / if op.rounds_input { integer_rate } else { product_rate }
        }
        (OpKind::Gather(_), _) => {
            moved -= bytes(inputs[0]);
            0.0
        }
        _ => flops / OTHER_FLOPS_PER_CYCLE,
    };
    // The sides of a low image are short strips, and its threads share the work less evenly.
    let edges = match (op.kind(), shape) {
        (OpKind::Conv(_), &[images, _, height, _]) => 1.0 + LOST_LINES / (images * height).max(1) as f64,
        _ => 1.0,
    };
    let (alone, threads) = (arithmetic * edges + moved / BYTES_PER_CYCLE, machine.threads() as f64);
    (START_CYCLES + alone.min(alone / threads + JOIN_CYCLES * threads.log2())) as u64
}

/// The cycles that it takes to stream so many bytes.
pub(crate) fn load_cycles(machine: &Machine, bytes: f64) -> f64 {
    bytes / LOADED_BYTES_PER_CYCLE / machine.threads() as f64
}

/// The bytes of the operand that is usually a weight, which each tile of the op would stream again.
pub(crate) fn weight_bytes(op: &Op, signature: &Signature<'_>) -> usize {
    match op.kind() {
        OpKind::Conv(_)
        | OpKind::IntegerConv(_)
        | OpKind::MatMul(_)
        | OpKind::IntegerMatMul(_)
        | OpKind::BlockMatMul(_) => signature.inputs()[1].byte_len(),
        _ => 0,
    }
}

fn suits_winograd(conv: &Conv, weights: &TensorType) -> bool {
    let is_dense =
        conv.windows.iter().all(|window| (window.size, window.stride, window.dilation) == (3, 1, 1));
    is_dense && conv.groups == 1 && conv.transposed.is_none() && weights.shape[1] >= 8
}

/// The work on a length that is done in whole tiles, over the useful work.
fn padding(len: usize, tile: usize) -> f64 {
    len.max(1).next_multiple_of(tile) as f64 / len.max(1) as f64
}
