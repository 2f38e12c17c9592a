//! Ops by domain, name and version.

mod graphcore;
mod listing;
mod request;
mod standard;
mod subgraph;

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use ir_core::TensorId;

pub use request::{Attribute, Request};
pub use standard::onnx_dtype;
pub use subgraph::Subgraph;

use crate::{Builder, Error};

/// What a definition gives: a tensor for each output.
type Built = Result<Vec<TensorId>, Error>;
type Definition = Arc<dyn Fn(&mut Builder<'_>, &Request) -> Built + Send + Sync>;

/// Names an op as ONNX does.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct OpName {
    domain: String,
    name: String,
    version: u32,
}

impl OpName {
    /// The newest version of ONNX's own operator set that the standard definitions were written against.
    pub const NEWEST_ONNX: u32 = 29;

    /// An op in a version of a domain's operator set. ONNX's own domain is `""` or `"ai.onnx"`.
    pub fn new(domain: &str, name: &str, version: u32) -> Self {
        Self { domain: if domain == "ai.onnx" { "" } else { domain }.into(), name: name.into(), version }
    }

    /// One of ONNX's own ops, as it is in the newest version.
    pub fn onnx(name: &str) -> Self {
        Self::new("", name, Self::NEWEST_ONNX)
    }

    /// Its domain, which is empty for ONNX's own.
    pub fn domain(&self) -> &str {
        &self.domain
    }
}

impl fmt::Display for OpName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.domain.is_empty() {
            write!(f, "{}.", self.domain.escape_debug())?;
        }
        write!(f, "{} (opset {})", self.name.escape_debug(), self.version)
    }
}

/// Definitions that turn a named op with attributes into ops of a graph.
///
/// The default has ONNX's standard ops, those that ONNX Runtime keeps beside them, and PopART's dynamic ones (domain
/// `ai.graphcore`).
#[derive(Clone)]
pub struct Registry {
    definitions: BTreeMap<OpName, Definition>,
    refusals: Vec<(&'static str, &'static str)>,
}

impl Default for Registry {
    fn default() -> Self {
        let mut registry = Self { definitions: BTreeMap::new(), refusals: Vec::new() };
        standard::register(&mut registry);
        graphcore::register(&mut registry);
        registry
    }
}

impl Registry {
    /// Defines an op from the version in `since` up to that of its next definition.
    pub fn register(
        &mut self,
        since: OpName,
        definition: impl Fn(&mut Builder<'_>, &Request) -> Result<Vec<TensorId>, Error> + Send + Sync + 'static,
    ) {
        self.definitions.insert(since, Arc::new(definition));
    }

    /// Whether the op has a definition at its version.
    pub fn contains(&self, op: &OpName) -> bool {
        self.find(op).is_some()
    }

    fn find(&self, op: &OpName) -> Option<&Definition> {
        let (since, definition) = self.definitions.range(..=op).next_back()?;
        ((&since.domain, &since.name) == (&op.domain, &op.name)).then_some(definition)
    }

    /// Builds an op and gives its outputs.
    ///
    /// # Errors
    /// Besides the definition's own, [`Error::Unsupported`] for any attribute or input that it did not
    /// look at and any output that it did not give. Only [private](Attribute::is_private) attributes are ignored.
    pub fn build(&self, builder: &mut Builder<'_>, request: &Request) -> Result<Vec<TensorId>, Error> {
        let definition =
            self.find(request.op()).ok_or_else(|| Error::Unsupported(request.op().to_string()))?;
        request.forget_reads();
        let outputs = definition(builder, request)?;
        request.check_served(outputs.len())?;
        Ok(outputs)
    }
}

impl fmt::Debug for Registry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.definitions.keys()).finish()
    }
}
