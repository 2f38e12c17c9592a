//! The op type, the [`Operator`] trait, and the types in that trait's signatures.
//!
//! They are defined together because they are mutually recursive: a graph holds ops, some ops hold graphs, and an op
//! adds its gradient to a graph. Their methods are in the files that use this one.

use std::any::Any;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::ops::{Deref, Range};
use std::sync::Arc;

use aliases::Alias;
use ir_core::{GraphId, Placement, Subgraphs, TensorId, TensorType};
use reference::{
    Append, Attention, AttentionGradient, BlockDequantise, BlockMatMul, Concat, Conv, Cumulative, Dynamic,
    FixedPoint, Function, Gather, GatherElements, GridSample, IntegerConv, IntegerMatMul, Iota, MatMul,
    MaxPoolIndices, Measure, Norm, NormScale, Pad, Pool, Reduce, ReduceKind, Repack, Resample, RoiPool,
    SampleGradient, Scatter, Sizes, Softmax, SortRows, Suppress, TopK, TreeEnsemble, TrueIndices, Unpool,
    View, WeightGradient,
};
use regions::{IndexBox, Reads, Region, RegionMap};

use crate::{Error, Evaluator, Flow, Gradients, Signature, maps};

/// A graph of these ops.
pub type Graph = ir_core::Graph<Op>;
/// A main graph and subgraphs of these ops.
pub type Ir = ir_core::Ir<Op>;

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

    /// The types of the outputs, or why these inputs are invalid.
    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>, Error>;

    /// Prepares its reference evaluation.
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
        maps::by_rules(signature, input, &|axis| self.reads(signature, input, axis)).filter(|_| output == 0)
    }

    /// The op that computes one tile, a box of its only output. Implement it where [`reads`](Self::reads) is not
    /// enough, as when a convolution's tile needs other padding. [`Op::cut`] checks the box first, and the tile's
    /// type afterwards.
    fn tile(&self, _signature: &Signature<'_>, _window: &[Range<usize>]) -> Option<TiledOp> {
        None
    }

    /// The reductions that can be split into partial results, such as a matrix product's depth, best first.
    fn reduction_axes(&self, _signature: &Signature<'_>) -> Vec<ReductionAxes> {
        Vec::new()
    }

    /// The axis of the first output that an axis of an input becomes, if each index along it stays apart
    /// from the others, as the examples of a batch do.
    fn batch_axis(&self, signature: &Signature<'_>, input: usize, axis: usize) -> Option<usize> {
        maps::batch_axis(signature, input, axis, &|| self.region_map(signature, input, 0))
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
    /// The output aliases elements of the inputs. Nothing is read or written.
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
    (reference: $($reference:ident),*; graphs: $($graphs:ident),*) => {
        impl OpKind {
            /// The same op for the `reference` crate, unless it runs a graph or is a custom op.
            pub(crate) fn to_reference(&self) -> Option<reference::Op> {
                match self {
                    $(Self::$reference(op) => Some(reference::Op::$reference(Clone::clone(op))),)*
                    $(Self::$graphs(_))|* | Self::Custom(_) => None,
                }
            }
        }

        op_kinds!(@all $($reference,)* $($graphs),*);
    };
    (@all $($family:ident),*) => {
        /// Each family of ops, for passes to match on. A family's attributes are fixed: what needs more becomes a new one.
        #[derive(Clone, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum OpKind {
            $(#[doc = concat!("See [`", stringify!($family), "`].")] $family($family),)*
            /// An op from another crate.
            Custom(Custom),
        }

        impl OpKind {
            /// The name of every built-in family, so that a test can check that it covers them all.
            pub const FAMILIES: &[&str] = &[$(stringify!($family)),*];

            /// The name of its variant.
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

op_kinds! {
    reference:
        Append, Iota, Measure, Repack, Sizes, SortRows, Suppress, Attention, AttentionGradient, BlockDequantise, BlockMatMul, Concat, Conv, Cumulative, Dynamic, FixedPoint, Function,
        Gather, GatherElements, GridSample, IntegerConv, IntegerMatMul, MatMul, MaxPoolIndices, Norm, NormScale,
        Pad, Pool, Reduce, Resample, RoiPool, SampleGradient, Scatter, Softmax, TopK, TreeEnsemble, TrueIndices, Unpool, View,
        WeightGradient;
    graphs: Call, Control, Fused
}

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

    /// The same op with another decision, which must be one of its [`in_place_modes`](Self::in_place_modes).
    pub fn with_in_place(self, in_place: Option<InPlace>) -> Self {
        Self { in_place, ..self }
    }
}

impl Subgraphs for Op {
    fn subgraphs(&self) -> &[GraphId] {
        match &self.kind {
            OpKind::Call(call) => std::slice::from_ref(&call.callee),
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

/// An op that computes a box of another's output.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct TiledOp {
    /// What to run.
    pub op: Op,
    /// For each input of the whole op, the box of it that the tile takes instead: one range for each axis.
    /// A box may be empty, as for the part of a concatenation that lies elsewhere.
    pub inputs: Vec<IndexBox>,
}

/// The input axes that an op reduces over. Given only a slice along them, it computes a partial result that has the
/// shape of the whole one.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct ReductionAxes {
    /// One axis of each input. Each is a whole number of times as long as the shortest, and is cut in proportion. An
    /// input that has no axes is not cut.
    pub axes: Vec<usize>,
    /// How partial results are combined. Means must be weighted by their lengths.
    pub merge: ReduceKind,
}

/// Runs another graph of the same IR on its inputs, and gives that graph's outputs.
///
/// It holds a summary of the callee. Make it anew after editing that; [`verify`](crate::verify) insists.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Call {
    pub(crate) callee: GraphId,
    pub(crate) inputs: Vec<TensorType>,
    pub(crate) outputs: Vec<TensorType>,
    pub(crate) aliases: Vec<Alias>,
    pub(crate) modified: Vec<Region>,
    /// Whether each buffer that the callee allocates for an output is writable and shared with no other output.
    pub(crate) owns_results: bool,
}

/// A branch or a loop. The outer values that its bodies capture are its last inputs, and theirs.
///
/// It owns its bodies, which stand alone and make no calls. So a pass or a back end sees one op, and can
/// treat each body as it does a main graph. Two are equal only if one is a clone of the other.
/// [`Builder::branch`](crate::Builder::branch) and [`Builder::repeat`](crate::Builder::repeat) make them.
///
/// Its evaluation interprets the bodies, and allocates.
#[derive(Clone, Debug)]
pub struct Control {
    pub(crate) flow: Flow,
    pub(crate) bodies: Arc<[Graph]>,
    pub(crate) inputs: Vec<TensorType>,
    pub(crate) outputs: Vec<TensorType>,
    pub(crate) depth: usize,
    pub(crate) flops: u64,
    pub(crate) is_bounded: bool,
    /// Whether a body reads the lengths of a run.
    pub(crate) needs_run: bool,
}

/// Ops that a back end runs as one step. It keeps them as a graph with one output, so that it can be
/// evaluated and mapped like any other op.
///
/// Its evaluation interprets the parts, and allocates.
#[derive(Clone, Debug)]
pub struct Fused {
    pub(crate) body: Arc<Graph>,
    pub(crate) name: String,
}

/// Adds ops to a graph, inferring their outputs. A call that fails changes nothing that is in use.
///
/// ```
/// use ir_core::{DType, TensorType};
/// use ops::{Builder, Function, Graph};
///
/// let mut graph = Graph::new("example");
/// let x = graph.add_input("x", TensorType::new(DType::F32, [2, 3]))?;
/// let mut builder = Builder::new(&mut graph);
/// let two = builder.scalar_like(2.0, x)?;
/// let four = builder.apply(Function::Mul, &[two, two])?; // Folded into a constant.
/// builder.apply(Function::Add, &[x, four])?;
/// assert_eq!(graph.nodes().count(), 1);
/// # Ok::<(), ops::Error>(())
/// ```
#[derive(Debug)]
pub struct Builder<'g> {
    pub(crate) graph: &'g mut Graph,
    pub(crate) label: String,
    pub(crate) placement: Placement,
    pub(crate) priority: f32,
    /// Whether lengths that must be equal, but are not sure to be, become conditions on a run. If not, they are refused.
    pub(crate) adds_conditions: bool,
    pub(crate) max_length: Option<usize>,
}

/// One op's step of a backward pass: what [`Operator::backward`](crate::Operator::backward) is given.
/// It dereferences to a [`Builder`].
///
/// ```
/// use ops::{Backward, Error, Function};
///
/// /// The backward step of an op that squares its input.
/// fn backward(b: &mut Backward<'_>) -> Result<(), Error> {
///     let (x, gradient) = (b.input(0), b.gradient());
///     b.give(0, |b| {
///         let slope = b.with_scalar(Function::Mul, x, 2.0)?;
///         b.apply(Function::Mul, &[gradient, slope])
///     })
/// }
/// ```
#[derive(Debug)]
pub struct Backward<'g> {
    pub(crate) builder: Builder<'g>,
    pub(crate) sums: &'g mut Gradients,
    pub(crate) inputs: Vec<TensorId>,
    pub(crate) outputs: Vec<TensorId>,
    pub(crate) gradients: Vec<TensorId>,
}

/// The result of building one tensor.
pub(crate) type Built = Result<TensorId, Error>;
