//! Every kernel's name and parameters, as plain data.

use serde::{Deserialize, Serialize};

use crate::error::Result;
use crate::{
    Append, ArgMax, Attention, AttentionGradient, BlockMatMul, Conv, CumSum, Elementwise, Gather,
    IntegerConv, IntegerMatMul, Kernel, Lookup, Machine, MatMul, MaxPoolIndices, Norm, Pooling, Reduce,
    Resample, Softmax, Unpooling, View, WeightFormat, WeightGradient, WinogradUse, copy,
};

macro_rules! specs {
    ($($name:ident),*) => {
        /// A kernel's name and parameters, without its operands. Each variant's type documents the operands
        /// that it takes, in order.
        #[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
        #[non_exhaustive]
        pub enum Spec {
            /// Copies its one input, broadcast to the output's shape, with any strides and any element type. So it
            /// also transposes and fills.
            Copy,
            $(#[doc = concat!("See [`", stringify!($name), "`].")] $name($name),)*
        }

        impl Spec {
            /// Chooses a method for these operands and cuts it into tasks. It touches no data, and the result
            /// depends on the arguments alone.
            ///
            /// # Errors
            /// If the operands do not suit the spec or each other. [`Strides`](crate::Error::Strides) says that a
            /// copy of one in another layout would do.
            pub fn plan(&self, inputs: &[View], output: &View, machine: &Machine) -> Result<Kernel> {
                machine.check()?;
                match self {
                    Self::Copy => copy::plan(inputs, output, machine),
                    $(Self::$name(spec) => spec.plan(inputs, output, machine),)*
                }
            }
        }

        impl core::fmt::Debug for Spec {
            fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
                match self {
                    Self::Copy => f.write_str("Copy"),
                    $(Self::$name(spec) => spec.fmt(f),)*
                }
            }
        }

        $(impl From<$name> for Spec {
            fn from(spec: $name) -> Self {
                Self::$name(spec)
            }
        })*
    };
}

specs!(
    Append,
    ArgMax,
    Attention,
    AttentionGradient,
    BlockMatMul,
    Conv,
    CumSum,
    Elementwise,
    Gather,
    IntegerConv,
    IntegerMatMul,
    Lookup,
    MatMul,
    MaxPoolIndices,
    Norm,
    Pooling,
    Reduce,
    Resample,
    Softmax,
    Unpooling,
    WeightGradient
);

impl Spec {
    /// The spec that reads its weights in the format that this one chose, whatever the sizes of its other operands.
    #[must_use]
    pub fn keeping(mut self, format: &WeightFormat) -> Self {
        match &mut self {
            Self::MatMul(matmul) => matmul.always_pack = true,
            Self::Conv(conv) => {
                conv.winograd = format.winograd_side().map_or(WinogradUse::Never, WinogradUse::Packed)
            }
            _ => {}
        }
        self
    }

    /// How many indices its parameters list, which the size of its plan grows with.
    pub fn listed_indices(&self) -> usize {
        match self {
            Self::Attention(forward) | Self::AttentionGradient(AttentionGradient { forward, .. }) => {
                forward.visible.as_ref().map_or(0, |rows| rows.len())
            }
            Self::Resample(resample) => resample.terms.len(),
            _ => 0,
        }
    }

    /// Whether the kernel can run in place on this input, which then has the output's elements in the output's order.
    pub fn may_overwrite(&self, input: usize) -> bool {
        match self {
            Self::Elementwise(_) => true,
            Self::Append(_) | Self::Attention(_) | Self::CumSum(_) | Self::Norm(_) | Self::Softmax(_) => {
                input == 0
            }
            Self::Lookup(_) => input == 1,
            Self::BlockMatMul(_) => input >= BlockMatMul::FIRST_EPILOGUE_INPUT,
            Self::IntegerConv(_) => input >= IntegerConv::FIRST_EPILOGUE_INPUT,
            Self::IntegerMatMul(matmul) => input >= matmul.first_epilogue_input(),
            Self::Conv(conv) => input >= conv.first_epilogue_input(),
            Self::MatMul(matmul) => input >= matmul.first_epilogue_input(),
            _ => false,
        }
    }
}
