//! ONNX's standard ops. What ONNX can say by other ops is expanded here, so the op set stays small.

mod constants;
mod control;
mod elementwise;
mod linear;
mod norms;
mod rearranging;
mod reductions;
mod sliding;

use ir_core::TensorId;

pub use elementwise::onnx_dtype;

use crate::error::invalid;
use crate::{Builder, Error, OpName, Registry, Request};

pub(super) fn register(registry: &mut Registry) {
    constants::register(registry);
    control::register(registry);
    elementwise::register(registry);
    linear::register(registry);
    norms::register(registry);
    rearranging::register(registry);
    reductions::register(registry);
    sliding::register(registry);
}

impl Registry {
    /// Defines a standard op that has one output.
    fn define(
        &mut self,
        name: &str,
        since: u32,
        definition: impl Fn(&mut Builder<'_>, &Request) -> Result<TensorId, Error> + Send + Sync + 'static,
    ) {
        self.register(OpName::new("", name, since), move |builder, node| {
            Ok(vec![definition(builder, node)?])
        });
    }
}

pub(super) fn required<T>(value: Option<T>, name: &str) -> Result<T, Error> {
    value.ok_or_else(|| invalid!("{name:?} is missing"))
}

/// An axis that may count from the end.
fn axis(axis: i64, rank: usize) -> Result<usize, Error> {
    let from_start = if axis < 0 { axis + rank as i64 } else { axis };
    usize::try_from(from_start)
        .ok()
        .filter(|&axis| axis < rank)
        .ok_or_else(|| invalid!("there is no axis {axis} among {rank}"))
}

pub(super) fn axes(listed: &[i64], rank: usize) -> Result<Vec<usize>, Error> {
    listed.iter().map(|&listed| axis(listed, rank)).collect()
}

pub(super) fn sizes(values: &[i64], name: &str) -> Result<Vec<usize>, Error> {
    values
        .iter()
        .map(|&value| {
            usize::try_from(value).map_err(|_| invalid!("{name:?} may not be negative: {values:?}"))
        })
        .collect()
}

/// A list that was an attribute before version `since`, and has been input `index` from then on.
fn moved_list(
    b: &Builder<'_>,
    node: &Request,
    name: &str,
    since: u32,
    index: usize,
) -> Result<Option<Vec<i64>>, Error> {
    if node.version() < since { node.ints(name) } else { node.known_ints(b, index, name) }
}

fn unsupported_value(name: &str, value: &str) -> Error {
    Error::Unsupported(format!("attribute {name:?} = {value:?}"))
}
