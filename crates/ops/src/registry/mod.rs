//! Ops by domain, name and version.

mod arguments;
mod dtype;
mod graphcore;
mod microsoft;
mod ml;
mod name;
mod ranged;
mod request;
mod standard;
mod steps;
mod subgraph;
mod table;

pub use dtype::onnx_dtype;
pub use name::OpName;
pub use request::{Attribute, Request};
pub use subgraph::Subgraph;
pub use table::Registry;

impl Default for Registry {
    fn default() -> Self {
        let mut registry = Self::empty();
        standard::register(&mut registry);
        graphcore::register(&mut registry);
        microsoft::register(&mut registry);
        ml::register(&mut registry);
        ranged::register(&mut registry);
        registry
    }
}
