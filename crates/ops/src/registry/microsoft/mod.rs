//! The ops of `com.microsoft` that ONNX Runtime's optimiser, quantiser and GenAI builder write for the CPU.

mod attention;
mod blocks;
mod distances;
mod fused;
mod grouped_attention;
mod norms;
mod quantised;

use crate::Registry;

pub(super) fn register(registry: &mut Registry) {
    attention::register(registry);
    blocks::register(registry);
    distances::register(registry);
    fused::register(registry);
    grouped_attention::register(registry);
    norms::register(registry);
    quantised::register(registry);
}
