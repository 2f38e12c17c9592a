//! Typed ids. An op's or tensor's id carries its graph's, so another graph of the same IR refuses it.

use std::fmt;

/// Names one graph of an [`Ir`](crate::Ir).
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct GraphId(pub(crate) u32);

impl GraphId {
    /// The main graph, and any graph that stands alone.
    pub const MAIN: Self = Self(0);

    /// A dense number, for side tables.
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

impl fmt::Display for GraphId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "g{}", self.0)
    }
}

macro_rules! entity_id {
    ($(#[$doc:meta])* $name:ident, $prefix:literal) => {
        $(#[$doc])*
        #[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name {
            graph: GraphId,
            index: u32,
        }

        impl $name {
            pub(crate) fn new(graph: GraphId, index: usize) -> Self {
                Self { graph, index: u32::try_from(index).expect("memory runs out before ids do") }
            }

            /// The graph that it belongs to.
            pub fn graph(self) -> GraphId {
                self.graph
            }

            /// Its number within its graph, for side tables. Numbers are never reused.
            pub fn index(self) -> usize {
                self.index as usize
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                if self.graph != GraphId::MAIN {
                    write!(f, "{}.", self.graph)?;
                }
                write!(f, concat!($prefix, "{}"), self.index)
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                fmt::Display::fmt(self, f)
            }
        }
    };
}

entity_id! {
    /// Names an op. Ids ascend in the order of creation.
    OpId, "op"
}

entity_id! {
    /// Names a tensor. Ids ascend in the order of creation.
    TensorId, "t"
}
