//! ONNX files in and out. A file is mapped, and weights stay where they lie in it.
//!
//! [`Model::open`] only decodes. [`Model::import`] fixes the shapes and builds a graph, and can be
//! called again for other shapes. [`Export`] writes a graph as standard ONNX, and a [`RevisedModel`] the
//! model's own file with new weights.
//!
//! ```
//! use onnx_io::{Bindings, Model};
//!
//! # let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/digits/model.onnx");
//! let model = Model::open(path)?;
//! let imported = model.import(&Bindings::default().dim("batch", 4), &ops::Registry::default())?;
//! let graph = imported.ir.main();
//! assert_eq!(graph[graph.outputs()[0].tensor].ty().to_string(), "f32[4,10]");
//! # Ok::<(), onnx_io::Error>(())
//! ```

mod bindings;
mod block;
mod contents;
mod error;
mod export;
mod import;
mod inference;
mod initializers;
mod inputs;
mod labels;
mod limits;

mod metadata;
mod model;
mod products;
mod proto;
mod revision;
mod tensors;
#[cfg(test)]
mod tests;
mod text;
mod wire;

pub use bindings::Bindings;
pub use error::Error;
pub use export::Export;
pub use import::Imported;
pub use import::statistics::{RunningStatistic, StatisticUpdate};
pub use initializers::{Initializer, Role};
pub use inputs::{DeclaredInput, Dim};
pub use labels::{ClassLabels, Labels};
pub use mapping::MappedFiles;
pub use metadata::{Metadata, ValueInfo};
pub use model::Model;
pub use products::QuantisedProduct;
pub use revision::{NewValue, RevisedModel, Revision};
