//! Any built-in op, as one type.

use core::fmt;

use serde::{Deserialize, Serialize};

use crate::definition::Evaluate;
use crate::{
    Append, Attention, AttentionGradient, BlockDequantise, BlockMatMul, Concat, Conv, Cumulative, Dynamic,
    FixedPoint, Function, Gather, GatherElements, GridSample, IntegerConv, IntegerMatMul, Iota, MatMul,
    MaxPoolIndices, Measure, Norm, NormScale, Pad, Pool, Reduce, Repack, Resample, RoiPool, SampleGradient,
    Scatter, Sizes, Softmax, SortRows, Suppress, TopK, TreeEnsemble, TrueIndices, Unpool, View,
    WeightGradient,
};

macro_rules! families {
    ($($family:ident),*) => {
        /// An op with its attributes. There is one variant for each family.
        #[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
        #[non_exhaustive]
        pub enum Op {
            $(#[doc = concat!("See [`", stringify!($family), "`].")] $family($family),)*
        }

        impl Op {
            pub(crate) fn family(&self) -> &dyn Evaluate {
                match self {
                    $(Self::$family(op) => op,)*
                }
            }
        }

        $(impl From<$family> for Op {
            fn from(op: $family) -> Self {
                Self::$family(op)
            }
        })*
    };
}

families!(
    Append,
    Iota,
    Measure,
    Repack,
    Sizes,
    SortRows,
    Suppress,
    Attention,
    AttentionGradient,
    BlockDequantise,
    BlockMatMul,
    Concat,
    Conv,
    Cumulative,
    Dynamic,
    FixedPoint,
    Function,
    Gather,
    GatherElements,
    GridSample,
    IntegerConv,
    IntegerMatMul,
    MatMul,
    MaxPoolIndices,
    Norm,
    NormScale,
    Pad,
    Pool,
    Reduce,
    Resample,
    RoiPool,
    SampleGradient,
    Scatter,
    Softmax,
    TopK,
    TreeEnsemble,
    TrueIndices,
    Unpool,
    View,
    WeightGradient
);

impl Op {
    /// Its name, attributes and shape rule.
    pub fn definition(&self) -> &dyn crate::Definition {
        self.family()
    }
}

impl fmt::Display for Op {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (name, attributes) = (self.family().name(), self.family().attributes());
        if attributes.is_empty() { f.write_str(name) } else { write!(f, "{name}<{attributes}>") }
    }
}
