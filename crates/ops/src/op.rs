//! The payload of a node, and what every op can be asked.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::ops::Deref;
use std::sync::Arc;

use ir_core::{GraphId, Subgraphs, TensorType};
use regions::RegionMap;

use crate::family::{
    Attention, Call, Concat, Conv, Dynamic, Function, Fused, Gather, MatMul, Norm, Pad, Pool, Reduce,
    Scatter, Softmax, View,
};
use crate::{Error, Evaluator, Signature, maps};

/// What an op computes, and what passes may ask about it. Implement it to add an op of your own.
///
/// Its `Debug` form must show every attribute: two custom ops that print alike are taken to be equal.
pub trait Operator: fmt::Debug + Send + Sync {
    /// A short name, such as `Conv`.
    fn name(&self) -> &str;

    /// Its attributes, as a graph's text form shows them.
    fn attributes(&self) -> String {
        String::new()
    }

    /// The types of the outputs, or why these inputs will not do.
    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>, Error>;

    /// Prepares its plain evaluation.
    fn evaluator(&self, signature: &Signature<'_>) -> Result<Evaluator, Error>;

    /// Relates the elements of an input to those of an output that depend on them. `None`, the default,
    /// says that each element of the output may read all of the input.
    fn region_map(&self, _signature: &Signature<'_>, _input: usize, _output: usize) -> Option<RegionMap> {
        None
    }

    /// The axis of the first output that an axis of an input becomes, if each index along it stays apart
    /// from the others, as the examples of a batch do.
    fn batch_axis(&self, signature: &Signature<'_>, input: usize, axis: usize) -> Option<usize> {
        maps::following_axis(self, signature, input, axis)
    }

    /// The ways in which it could share memory with its inputs, best first.
    fn in_place_modes(&self, _signature: &Signature<'_>) -> Vec<InPlace> {
        Vec::new()
    }

    /// Whether its one output is its first input, unchanged.
    fn is_identity(&self, _signature: &Signature<'_>) -> bool {
        false
    }

    /// About how many arithmetic operations it takes.
    fn flops(&self, signature: &Signature<'_>) -> u64 {
        signature.outputs().iter().map(|ty| ty.shape.element_count() as u64).sum()
    }
}

/// How an op shares memory with its inputs. It never changes the values that a graph computes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum InPlace {
    /// The output is elements of the inputs, where they lie. Nothing is read or written.
    View,
    /// The first output is written over this input.
    Overwrite(usize),
    /// A call shares and overwrites whatever its callee does, instead of copying in and out.
    ByReference,
}

/// An op from another crate.
#[derive(Clone, Debug)]
pub struct Custom(Arc<dyn Operator>);

impl Custom {
    /// Wraps an op so that a graph can hold it.
    pub fn new(operator: impl Operator + 'static) -> Self {
        Self(Arc::new(operator))
    }
}

impl PartialEq for Custom {
    fn eq(&self, other: &Self) -> bool {
        format!("{self:?}") == format!("{other:?}")
    }
}

impl Eq for Custom {}

impl Hash for Custom {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.name().hash(state);
    }
}

macro_rules! op_kinds {
    ($($family:ident),*) => {
        /// Each family of ops, for passes to match on.
        #[derive(Clone, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum OpKind {
            $(#[doc = concat!("See [`", stringify!($family), "`].")] $family($family),)*
            /// An op from another crate.
            Custom(Custom),
        }

        impl Deref for Op {
            type Target = dyn Operator;

            fn deref(&self) -> &Self::Target {
                match &self.kind {
                    $(OpKind::$family(op) => op,)*
                    OpKind::Custom(op) => &*op.0,
                }
            }
        }

        op_kinds!(@from $($family,)* Custom);
    };
    (@from $($family:ident),*) => {$(
        impl From<$family> for Op {
            fn from(op: $family) -> Self {
                Self { kind: OpKind::$family(op), in_place: None }
            }
        }
    )*};
}

op_kinds!(
    Attention, Call, Concat, Conv, Dynamic, Function, Fused, Gather, MatMul, Norm, Pad, Pool, Reduce,
    Scatter, Softmax, View
);

/// The payload of a node: an op, and the decision whether it runs in place. It dereferences to its [`Operator`].
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Op {
    kind: OpKind,
    in_place: Option<InPlace>,
}

impl Op {
    /// Its family and attributes.
    pub fn kind(&self) -> &OpKind {
        &self.kind
    }

    /// How it shares memory with its inputs, if it does.
    pub fn in_place(&self) -> Option<InPlace> {
        self.in_place
    }

    /// The same op with another decision, which must be one of its [`in_place_modes`](Operator::in_place_modes).
    pub fn with_in_place(self, in_place: Option<InPlace>) -> Self {
        Self { in_place, ..self }
    }
}

impl Subgraphs for Op {
    fn subgraphs(&self) -> &[GraphId] {
        match &self.kind {
            OpKind::Call(call) => call.callees(),
            _ => &[],
        }
    }
}

impl fmt::Display for Op {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())?;
        let attributes = self.attributes();
        if !attributes.is_empty() {
            write!(f, "<{attributes}>")?;
        }
        match self.in_place {
            None => Ok(()),
            Some(InPlace::View) => f.write_str(".view"),
            Some(InPlace::Overwrite(input)) => write!(f, ".over{input}"),
            Some(InPlace::ByReference) => f.write_str(".ref"),
        }
    }
}
