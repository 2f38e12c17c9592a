//! Products of floats, with weights that are no wider in flash than their values need.

use ir_core::{Scalar, f16};
use mcu_kernels::float_conv::{FloatConv, Halves, SignedBytes, Singles, Stored};

use super::state::Lowering;
use super::windows::{Filters, Row, operands};
use crate::{Error, cost_model};

/// What follows the sums, by channel.
pub(super) struct Epilogue {
    pub(super) scales: Option<Vec<Scalar>>,
    pub(super) biases: Vec<Scalar>,
    pub(super) bounds: [f32; 2],
}

fn singles(values: &[Scalar]) -> Vec<u8> {
    values.iter().flat_map(|own| (own.to_f64() as f32).to_le_bytes()).collect()
}

pub(super) fn lower(
    all: &mut Lowering<'_>,
    filters: &Filters,
    epilogue: &Epilogue,
    rows: &[Row],
) -> Result<(), Error> {
    let values = || filters.values.iter().map(|own| own.to_f64());
    if values().all(|own| f64::from(own as i8) == own) {
        calls(all, (SignedBytes, values().map(|own| own as i8 as u8).collect()), filters, epilogue, rows)
    } else if values().all(|own| own.is_finite() && f16::from_f64(own).to_f64() == own) {
        calls(
            all,
            (Halves, values().flat_map(|own| f16::from_f64(own).to_le_bytes()).collect()),
            filters,
            epilogue,
            rows,
        )
    } else {
        calls(all, (Singles, singles(&filters.values)), filters, epilogue, rows)
    }
}

fn calls(
    all: &mut Lowering<'_>,
    (stored, bytes): (impl Stored + Send + Sync + 'static, Vec<u8>),
    &Filters { ref values, count, groups }: &Filters,
    Epilogue { scales, biases, bounds }: &Epilogue,
    rows: &[Row],
) -> Result<(), Error> {
    let [filters, biases] = [bytes, singles(biases)].map(|bytes| all.weights.add(&bytes, 4));
    let (scales, bounds) =
        (scales.as_ref().map(|scales| all.weights.add(&singles(scales), 4)), bounds.map(f32::to_bits));
    rows.iter().try_for_each(|&(window, ref output, ref inputs)| {
        let (group_inputs, group_outputs) = (window.channels / groups, count / groups);
        let kernel = FloatConv {
            stored,
            window,
            groups,
            group_inputs,
            group_outputs,
            filters,
            scales,
            biases,
            bounds,
        };
        let cost = cost_model::FLOAT_PRODUCT.instructions(values.len() / count, output.count());
        all.call_writing(kernel, 1, &operands(&[Some(output)], inputs), cost)
    })
}
