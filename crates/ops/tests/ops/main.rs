//! The op set, against values worked out by hand and against brute force.

mod building;
mod cuts;
mod definitions;
mod dynamic;
mod layers;
mod listing;
mod lookups;
mod maps;
mod memory;
mod sequences;
mod tables;

use ir_core::{DType, Data, Shape, TensorType};

fn floats(shape: impl Into<Shape>, values: &[f32]) -> Data {
    Data::new(shape, values.to_vec()).unwrap()
}

/// 1, 2, 3 and so on.
fn counting(shape: impl Into<Shape>) -> Data {
    let shape = shape.into();
    let values = (1..=shape.element_count()).map(|value| value as f32).collect();
    Data::new(shape, values).unwrap()
}

fn ints(values: &[i64]) -> Data {
    Data::vector(values.to_vec())
}

fn f32s(shape: impl Into<Shape>) -> TensorType {
    TensorType::new(DType::F32, shape)
}
