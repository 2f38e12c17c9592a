//! Attention that never holds more than a block of scores.
//!
//! Keys are taken a block at a time. Each query keeps its largest score so far, the sum of its weights
//! and its weighted values, and scales the last two down whenever the first grows.

mod forward;
mod gradient;
mod panels;
mod shape;
mod single;

pub use forward::Attention;
pub use gradient::AttentionGradient;
