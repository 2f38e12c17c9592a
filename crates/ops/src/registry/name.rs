//! The name of an op in an operator set.

use std::fmt;

/// Names an op as ONNX does.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct OpName {
    pub(super) domain: String,
    pub(super) name: String,
    pub(super) version: u32,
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

    /// Whether it draws from the [key](crate::RANDOM_KEY) of a run.
    pub fn is_random(&self) -> bool {
        self.domain.is_empty()
            && (self.name.starts_with("Random") || matches!(&*self.name, "Bernoulli" | "Multinomial"))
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
