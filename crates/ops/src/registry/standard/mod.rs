//! ONNX's standard ops. What ONNX can say by other ops is expanded here, so the op set stays small.

pub(super) mod activations;
pub(super) mod attention;
mod block_weights;
mod constants;
mod control;
mod einsum;
mod elementwise;
mod filters;
mod fourier;
mod gguf;
mod indexing;
mod linear;
mod losses;
mod ngrams;
pub(super) mod norms;
mod packing;
mod padding;
pub(super) mod quantised;
pub(super) mod quantised_products;
mod random;
mod ranking;
mod rearranging;
mod recurrent;
mod reductions;
mod resize;
mod sampling;
mod scatters;
mod selecting;
mod sequences;
mod serialised;
mod slicing;
pub(super) mod sliding;
mod stateful;

mod taps;
mod windows;
mod withdrawn;

use crate::Registry;

pub(super) fn register(registry: &mut Registry) {
    activations::register(registry);
    attention::register(registry);
    constants::register(registry);
    control::register(registry);
    einsum::register(registry);
    elementwise::register(registry);
    filters::register(registry);
    fourier::register(registry);
    gguf::register(registry);
    indexing::register(registry);
    linear::register(registry);
    losses::register(registry);
    ngrams::register(registry);
    norms::register(registry);
    packing::register(registry);
    padding::register(registry);
    quantised::register(registry);
    quantised_products::register(registry);
    random::register(registry);
    ranking::register(registry);
    rearranging::register(registry);
    recurrent::register(registry);
    reductions::register(registry);
    resize::register(registry);
    sampling::register(registry);
    scatters::register(registry);
    selecting::register(registry);
    sequences::register(registry);
    slicing::register(registry);
    sliding::register(registry);
    stateful::register(registry);
    taps::register(registry);
    withdrawn::register(registry);
}
