//! What passes ask of each family of ops: its gradient, region maps, tiles, in-place modes and cost.
//!
//! A family's attributes, shape rule and loops are in the `reference` crate, except for those that run graphs.

mod attention;
mod blocks;
mod call;
mod concat;
mod control;
mod conv;
mod cumulative;
mod derivative;
mod dynamic;
mod fixed_point;
mod forward;
mod function;
mod fused;
mod gather;
mod integer;
mod matmul;
mod norm;
mod pad;
mod pool;
mod ranged;
mod reduce;
mod resample;
mod sampling;
mod scatter;
mod softmax;
mod top_k;
mod trees;
mod unpool;
mod view;
mod weight_gradient;
mod window;
