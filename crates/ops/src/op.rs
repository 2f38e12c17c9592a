//! The payload of a node, and what every op can be asked.

use std::any::Any;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::ops::{Deref, Range};
use std::sync::Arc;

use ir_core::{GraphId, Subgraphs, TensorType};
use regions::{Reads, RegionMap};

use crate::error::require;
use crate::family::{
    Attention, AttentionGradient, Call, Concat, Control, Conv, Cumulative, Dynamic, Function, Fused, Gather,
    GatherElements, GridSample, MatMul, MaxPoolIndices, Norm, NormScale, Pad, Pool, Reduce, Resample,
    RoiPool, SampleGradient, Scatter, Softmax, TopK, Unpool, View, WeightGradient,
};
use crate::{Backward, Error, Evaluator, ReductionAxes, Signature, TiledOp, maps};

/// What an op computes, and what passes may ask about it. Implement it to add an op of your own.
///
/// An op is a pure function of its inputs: passes remove it if it is unused, and merge equal ones. Two custom
/// ops of one type are equal if they print alike, so the `Debug` form must show every attribute.
///
/// An implementation may trust its signature, and the inputs, axes and boxes that it is asked about. So callers go
/// through [`Op`]'s own methods, such as [`Op::cut`] and [`Op::checked_region_map`], which check those first.
pub trait Operator: Any + fmt::Debug + Send + Sync {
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

    /// Builds the gradients of its inputs from those of its outputs. By default it has none, and refuses.
    fn backward(&self, _b: &mut Backward<'_>) -> Result<(), Error> {
        Err(Error::Unsupported(format!("the gradient of {}", self.name())))
    }

    /// Which indices along one axis of an input an element of the first output reads. `None`, the default, says
    /// that no such rule describes the op.
    ///
    /// Rules give an op its [region map](Self::region_map), and let it be [cut](Op::cut) along the axes that
    /// are [`Reads::Same`]. So what it computes must not depend on the index along those.
    fn reads(&self, _signature: &Signature<'_>, _input: usize, _axis: usize) -> Option<Reads> {
        None
    }

    /// Relates the elements of an input to those of an output that depend on them. `None` says that each
    /// element of the output may read all of the input. By default it follows from [`reads`](Self::reads).
    ///
    /// It is asked only of inputs and outputs that exist: see [`Op::checked_region_map`].
    fn region_map(&self, signature: &Signature<'_>, input: usize, output: usize) -> Option<RegionMap> {
        maps::by_rules(self, signature, input).filter(|_| output == 0)
    }

    /// The op that computes a box of its one output, where [`reads`](Self::reads) does not tell: where the
    /// piece needs other attributes, say. [`Op::cut`] checks the box first, and the piece's type afterwards.
    fn piece(&self, _signature: &Signature<'_>, _window: &[Range<usize>]) -> Option<TiledOp> {
        None
    }

    /// The ways in which it can be cut into ops like itself that each give a partial result, best first.
    fn terms(&self, _signature: &Signature<'_>) -> Vec<ReductionAxes> {
        Vec::new()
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

    /// The op, if it is a `T`.
    pub fn get<T: Operator>(&self) -> Option<&T> {
        self.as_any().downcast_ref()
    }

    fn as_any(&self) -> &dyn Any {
        &*self.0
    }
}

impl PartialEq for Custom {
    fn eq(&self, other: &Self) -> bool {
        self.as_any().type_id() == other.as_any().type_id() && format!("{self:?}") == format!("{other:?}")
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
        /// Each family of ops, for passes to match on. A family's attributes are fixed: what needs more becomes a new one.
        #[derive(Clone, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum OpKind {
            $(#[doc = concat!("See [`", stringify!($family), "`].")] $family($family),)*
            /// An op from another crate.
            Custom(Custom),
        }

        impl OpKind {
            /// The name of every family but the custom one.
            #[doc(hidden)]
            pub const FAMILIES: &[&str] = &[$(stringify!($family)),*];

            /// The name of its variant.
            #[doc(hidden)]
            pub fn family(&self) -> &'static str {
                match self {
                    $(Self::$family(_) => stringify!($family),)*
                    Self::Custom(_) => "Custom",
                }
            }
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
    Attention,
    AttentionGradient,
    Call,
    Concat,
    Control,
    Conv,
    Cumulative,
    Dynamic,
    Function,
    Fused,
    Gather,
    GatherElements,
    GridSample,
    MatMul,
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
    Unpool,
    View,
    WeightGradient,
    MaxPoolIndices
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

    /// Those of its operator's [modes](Operator::in_place_modes) that make sense for these types.
    pub fn in_place_modes(&self, signature: &Signature<'_>) -> Vec<InPlace> {
        let mut modes = (**self).in_place_modes(signature);
        let (inputs, result) = (signature.inputs(), signature.outputs().first());
        modes.retain(|&mode| match mode {
            InPlace::Overwrite(input) => inputs
                .get(input)
                .zip(result)
                .is_some_and(|(old, new)| old.shape == new.shape && old.dtype.size() == new.dtype.size()),
            // A view is what its map says, so it must have one.
            InPlace::View => {
                !matches!(self.kind, OpKind::Custom(_)) || self.region_map(signature, 0, 0).is_some()
            }
            InPlace::ByReference => matches!(self.kind, OpKind::Call(_)),
        });
        modes
    }

    /// Its operator's [rule](Operator::reads), or `None` if there is no such input or axis.
    pub fn reads(&self, signature: &Signature<'_>, input: usize, axis: usize) -> Option<Reads> {
        let exists = axis < signature.inputs().get(input)?.shape.len() && !signature.outputs().is_empty();
        exists.then(|| (**self).reads(signature, input, axis))?
    }

    /// Those of its operator's [terms](Operator::terms) that name equally long axes, one of each input.
    pub fn terms(&self, signature: &Signature<'_>) -> Vec<ReductionAxes> {
        let (inputs, mut all) = (signature.inputs(), (**self).terms(signature));
        all.retain(|ReductionAxes { axes, .. }| {
            let lens: Vec<_> = inputs.iter().zip(axes).map(|(ty, &axis)| ty.shape.get(axis)).collect();
            (axes.len(), signature.outputs().len()) == (inputs.len(), 1)
                && lens.first().is_some_and(|first| first.is_some() && lens.iter().all(|len| len == first))
        });
        all
    }

    /// Its [region map](Operator::region_map), with "everything" spelled out.
    ///
    /// # Errors
    /// If it has no such input or output.
    pub fn checked_region_map(
        &self,
        signature: &Signature<'_>,
        input: usize,
        output: usize,
    ) -> Result<RegionMap, Error> {
        require!(input < signature.inputs().len(), "{} has no input {input}", self.name());
        require!(output < signature.outputs().len(), "{} has no output {output}", self.name());
        Ok(maps::of(&**self, signature, input, output))
    }

    /// The same op with another decision, which must be one of its [`in_place_modes`](Self::in_place_modes).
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
