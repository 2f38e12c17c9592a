//! The windows and filter banks of signal processing, which are constants.

use std::f64::consts::TAU;

use ir_core::{DType, TensorId};

use crate::error::require;
use crate::registry::arguments::{known_len, known_number};
use crate::registry::steps::check_table;
use crate::{Builder, Error, Registry, Request, onnx_dtype};

pub(super) fn register(registry: &mut Registry) {
    registry.define("BlackmanWindow", 17, |b, node| window(b, node, [0.42, 0.5, 0.08]));
    registry.define("HannWindow", 17, |b, node| window(b, node, [0.5, 0.5, 0.0]));
    registry.define("HammingWindow", 17, |b, node| window(b, node, [25.0 / 46.0, 21.0 / 46.0, 0.0]));
    registry.define("HammingWindow", 29, |b, node| {
        window(b, node, [node.float("alpha", 0.54)?, node.float("beta", 0.46)?, 0.0])
    });
    registry.define("MelWeightMatrix", 17, mel_weights);
}

fn output_type(node: &Request) -> Result<DType, Error> {
    node.int("output_datatype")?.map_or(Ok(DType::F32), onnx_dtype)
}

/// A sum of cosines with alternating signs.
fn window(b: &mut Builder<'_>, node: &Request, [level, first, second]: [f64; 3]) -> Result<TensorId, Error> {
    let len = known_len(b, node, 0, "size")?;
    let period = len as f64 - if node.flag("periodic", true)? { 0.0 } else { 1.0 };
    b.table(output_type(node)?, [len], |index| {
        let angle = TAU * index as f64 / period;
        level - first * angle.cos() + second * (2.0 * angle).cos()
    })
}

/// Triangles whose corners are evenly spaced in mels, and then moved down to whole bins.
fn mel_weights(b: &mut Builder<'_>, node: &Request) -> Result<TensorId, Error> {
    let (bands, len) = (known_len(b, node, 0, "num_mel_bins")?, known_len(b, node, 1, "dft_length")?);
    let rate = known_len(b, node, 2, "sample_rate")? as f64;
    let low = known_number(b, node, 3, "lower_edge_hertz")?.to_f64();
    let high = known_number(b, node, 4, "upper_edge_hertz")?.to_f64();
    let (bins, bin_of) = (len / 2 + 1, |hertz: f64| ((len as f64 + 1.0) * hertz / rate).floor());
    require!(
        0.0 <= low && low <= high && bin_of(high) <= bins as f64,
        "{low} to {high} Hz is not a band of a signal with {rate} samples a second"
    );
    check_table(bands)?;
    // Mels are the logarithm of this, so even steps in mels are even ratios.
    let [low, high] = [low, high].map(|hertz| 1.0 + hertz / 700.0);
    let corner =
        |number: usize| bin_of(700.0 * (low * (high / low).powf(number as f64 / (bands + 2) as f64) - 1.0));
    let corners: Vec<_> = (0..bands + 2).map(corner).collect();
    b.table(output_type(node)?, [bins, bands], |at| {
        let (bin, [start, peak, end]) =
            ((at / bands) as f64, [0, 1, 2].map(|side| corners[at % bands + side]));
        let foot = if bin < peak { start } else { end };
        if bin == peak { 1.0 } else { (1.0 - (bin - peak).abs() / (foot - peak).abs()).max(0.0) }
    })
}
