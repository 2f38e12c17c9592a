//! An expression as its author builds it: a list of nodes, each computed from earlier ones.

use core::fmt;

use serde::{Deserialize, Serialize};
use tensor::DType;

use crate::list::List;
use crate::{Constant, View};

/// A function of one value. Truth values are 1 and 0, and anything but 0 counts as true.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Unary {
    /// `-x`
    Neg,
    /// `|x|`
    Abs,
    /// The square root.
    Sqrt,
    /// `1 / x`
    Reciprocal,
    /// `e^x`
    Exp,
    /// The natural logarithm.
    Log,
    /// The hyperbolic tangent.
    Tanh,
    /// `1 / (1 + e^-x)`
    Sigmoid,
    /// The error function.
    Erf,
    /// `x (1 + erf(x / √2)) / 2`
    Gelu,
    /// GELU's approximation by tanh.
    GeluTanh,
    /// `x / (1 + e^-x)`
    Silu,
    /// The sine.
    Sin,
    /// The cosine.
    Cos,
    /// Rounds to the nearest whole number, and from halfway to the even one.
    Round,
    /// Rounds down.
    Floor,
    /// Rounds up.
    Ceil,
    /// Whether `x` is NaN.
    IsNan,
    /// Whether `x` is false.
    Not,
}

/// A function of two values. For `a > b`, use `b < a`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Binary {
    /// `a + b`
    Add,
    /// `a - b`
    Sub,
    /// `a * b`
    Mul,
    /// `a / b`
    Div,
    /// `a` to the power `b`.
    Pow,
    /// The smaller, or NaN if either is.
    Min,
    /// The larger, or NaN if either is.
    Max,
    /// `a == b`
    Equal,
    /// `a < b`
    Less,
    /// `a <= b`
    LessOrEqual,
    /// Whether both are true.
    And,
    /// Whether either is true.
    Or,
}

/// A value of an [`Expression`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Value(pub(super) usize);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) enum Node {
    Input(usize),
    Constant(Constant),
    Apply(Function, [Value; 3]),
}

/// A function of up to three values. One that takes fewer is given its first again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename = "NodeFunction")]
pub(super) enum Function {
    Unary(Unary),
    Binary(Binary),
    Clamp(Constant, Constant),
    Cast(DType),
    Quantise(DType),
    Select,
}

/// Where an expression's input comes from.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Source {
    Accumulator,
    Operand(usize, DType),
}

impl Source {
    /// The sources of operands in consecutive slots.
    pub(super) fn of(views: &[View], first_slot: usize) -> List<Self> {
        views.iter().zip(first_slot..).map(|(view, slot)| Self::Operand(slot, view.element)).collect()
    }
}

/// An expression over the corresponding elements of some inputs, computed in `f32`.
///
/// Its result is the value that was made last, or input 0 if none was.
///
/// ```
/// use kernels::{Binary, Expression};
///
/// let mut bias_relu = Expression::new();
/// let (x, bias) = (bias_relu.input(0), bias_relu.input(1));
/// let sum = bias_relu.binary(Binary::Add, x, bias);
/// bias_relu.clamp(sum, 0.0, f32::INFINITY);
/// ```
#[derive(Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Expression {
    pub(super) nodes: List<Node>,
}

impl Expression {
    /// The most inputs of an expression, an epilogue's accumulator included.
    pub const MAX_INPUTS: usize = 8;
    /// The most values that may be needed at once. Constants and inputs count from their first use.
    pub const MAX_LIVE: usize = 16;

    /// The expression that returns input 0.
    pub fn new() -> Self {
        Self::default()
    }

    /// The element of an input.
    pub fn input(&mut self, index: usize) -> Value {
        self.push(Node::Input(index))
    }

    /// A constant.
    pub fn constant(&mut self, value: f32) -> Value {
        self.push(Node::Constant(value.into()))
    }

    /// A function of one value.
    pub fn unary(&mut self, function: Unary, x: Value) -> Value {
        self.push(Node::Apply(Function::Unary(function), [x; 3]))
    }

    /// A function of two values.
    pub fn binary(&mut self, function: Binary, a: Value, b: Value) -> Value {
        self.push(Node::Apply(Function::Binary(function), [a, b, a]))
    }

    /// `min(max(x, low), high)`, or NaN if `x` is.
    pub fn clamp(&mut self, x: Value, low: f32, high: f32) -> Value {
        self.push(Node::Apply(Function::Clamp(low.into(), high.into()), [x; 3]))
    }

    /// What is left of `x` if it is stored in this type. Integers drop the fraction and take NaN as zero, and
    /// those of up to 16 bits wrap.
    pub fn cast(&mut self, x: Value, element: DType) -> Value {
        self.push(Node::Apply(Function::Cast(element), [x; 3]))
    }

    /// `round(x / scale) + zero`, saturated to an integer type of up to 16 bits. A half rounds to the even step, and
    /// NaN gives the lowest value.
    pub fn quantise(&mut self, x: Value, scale: Value, zero: Value, element: DType) -> Value {
        self.push(Node::Apply(Function::Quantise(element), [x, scale, zero]))
    }

    /// `yes` where the condition is true, and `no` elsewhere.
    pub fn select(&mut self, condition: Value, yes: Value, no: Value) -> Value {
        self.push(Node::Apply(Function::Select, [condition, yes, no]))
    }

    fn push(&mut self, node: Node) -> Value {
        self.nodes.push(node);
        Value(self.nodes.len() - 1)
    }
}

/// Prints as a list of values, in which `#2` is the third: `[input 0, 0.5, Mul(#0, #1)]`.
impl fmt::Debug for Expression {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let print = |node: &Node, f: &mut fmt::Formatter<'_>| match *node {
            Node::Input(input) => write!(f, "input {input}"),
            Node::Constant(value) => write!(f, "{value:?}"),
            Node::Apply(function, [Value(a), Value(b), Value(c)]) => match function {
                Function::Unary(unary) => write!(f, "{unary:?}(#{a})"),
                Function::Binary(binary) => write!(f, "{binary:?}(#{a}, #{b})"),
                Function::Clamp(low, high) => write!(f, "Clamp(#{a}, {low:?}, {high:?})"),
                Function::Cast(element) => write!(f, "Cast(#{a}, {element})"),
                Function::Quantise(element) => write!(f, "Quantise(#{a}, #{b}, #{c}, {element})"),
                Function::Select => write!(f, "Select(#{a}, #{b}, #{c})"),
            },
        };
        f.debug_list().entries(self.nodes.iter().map(|node| fmt::from_fn(move |f| print(node, f)))).finish()
    }
}
