//! Elements of index arithmetic as sums of unknowns, to tell how far apart two of them are.

use std::collections::BTreeMap;

use ir_core::{Data, Layout, Scalar, TensorId};
use reference::Function::{Add, Cast, Mul, Neg, Select, Sub};
use reference::{Gather, View};
use rustc_hash::FxHashMap;

use super::known::SHAPE_ELEMENTS;
use crate::{Builder, Graph, Op, OpKind};

/// How many ops deep an element is followed.
const MAX_DEPTH: usize = 32;

/// A whole number, plus whole multiples of unknowns.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub(crate) struct LinearForm {
    constant: i64,
    factors: BTreeMap<usize, i64>,
}

impl LinearForm {
    /// Its value, if it has no unknowns.
    pub(crate) fn number(&self) -> Option<i64> {
        self.factors.is_empty().then_some(self.constant)
    }

    pub(crate) fn minus(&self, other: &Self) -> Option<Self> {
        self.clone().plus(other, -1)
    }

    /// `None` on overflow, or with so many unknowns that it is no index arithmetic.
    fn plus(mut self, other: &Self, times: i64) -> Option<Self> {
        self.constant = self.constant.checked_add(other.constant.checked_mul(times)?)?;
        for (&unknown, factor) in &other.factors {
            let own = self.factors.entry(unknown).or_default();
            *own = own.checked_add(factor.checked_mul(times)?)?;
        }
        self.factors.retain(|_, factor| *factor != 0);
        (self.factors.len() <= SHAPE_ELEMENTS).then_some(self)
    }
}

/// A tensor, and a row-major position in it.
type Element = (TensorId, usize);

/// What makes two unknowns the same. Exporters often compute one value twice.
#[derive(PartialEq, Eq, Hash)]
enum Unknown {
    Element(Element),
    Constant(Data),
    Function(Op, Vec<LinearForm>),
    /// An element of an op's first output.
    Result(Op, Vec<TensorId>, usize),
}

impl Builder<'_> {
    /// Rounding and overflow are left out, so what follows from the forms must be checked at run time.
    pub(crate) fn linear_forms<const N: usize>(&self, elements: [Element; N]) -> [LinearForm; N] {
        let (forms, unknowns) = Default::default();
        let mut tracer = Tracer { graph: self.graph(), forms, unknowns };
        elements.map(|element| tracer.form(element, 0))
    }
}

struct Tracer<'g> {
    graph: &'g Graph,
    forms: FxHashMap<Element, LinearForm>,
    unknowns: FxHashMap<Unknown, usize>,
}

impl Tracer<'_> {
    fn form(&mut self, element: Element, depth: usize) -> LinearForm {
        if let Some(form) = self.forms.get(&element) {
            return form.clone();
        }
        let traced = (depth < MAX_DEPTH).then(|| self.trace(element, depth + 1)).flatten();
        let form = traced.unwrap_or_else(|| self.unknown(Unknown::Element(element)));
        self.forms.insert(element, form.clone());
        form
    }

    fn unknown(&mut self, unknown: Unknown) -> LinearForm {
        let next = self.unknowns.len();
        LinearForm { constant: 0, factors: [(*self.unknowns.entry(unknown).or_insert(next), 1)].into() }
    }

    fn trace(&mut self, (tensor, at): Element, depth: usize) -> Option<LinearForm> {
        let (graph, shape) = (self.graph, self.graph[tensor].shape());
        if let Some(value) = graph[tensor].constant() {
            let element = value.flat_slice(at..at + 1)?;
            return Some(match element.splat_value()? {
                Scalar::Float(real) if real.fract() != 0.0 => self.unknown(Unknown::Constant(element)),
                whole => LinearForm { constant: whole.to_int().try_into().ok()?, ..LinearForm::default() },
            });
        }
        let node = &graph[graph[tensor].producer()?];
        let inputs = node.inputs();
        let dense = |input: TensorId| Layout::dense(graph[input].shape());
        let around = |axis: usize| {
            let inner: usize = shape[axis..].iter().skip(1).product();
            (at / inner / shape[axis], at / inner % shape[axis], at % inner, inner)
        };
        let source = match *node.op().kind() {
            OpKind::View(View::Reshape(_)) => (inputs[0], at),
            OpKind::View(ref view) => (inputs[0], position(&view.layout(&dense(inputs[0]))?, at)),
            OpKind::Concat(concat) => {
                let (outer, mut index, rest, inner) = around(concat.axis);
                inputs.iter().find_map(|&part| {
                    let len = graph[part].shape()[concat.axis];
                    let found = (index < len).then(|| (part, (outer * len + index) * inner + rest));
                    index = index.saturating_sub(len);
                    found
                })?
            }
            OpKind::Gather(Gather { axis: 0 }) if graph[inputs[1]].constant().is_some() => {
                let (&len, slice) = graph[inputs[0]].shape().split_first()?;
                let inner: usize = slice.iter().product();
                let index = self.form((inputs[1], at / inner), depth).number()?;
                (inputs[0], Gather::resolve(index.into(), len).ok()? * inner + at % inner)
            }
            OpKind::Function(function) => {
                let operand = |&input: &TensorId| {
                    Some(self.form((input, position(&dense(input).broadcast(shape)?, at)), depth))
                };
                let forms: Vec<_> = inputs.iter().map(operand).collect::<Option<_>>()?;
                let times = |form: &LinearForm, factor: i64| LinearForm::default().plus(form, factor);
                let combined = match (function, &forms[..]) {
                    (Add, [a, b]) => a.clone().plus(b, 1),
                    (Sub, [a, b]) => a.minus(b),
                    (Neg, [a]) => times(a, -1),
                    (Mul, [a, b]) => {
                        [(a, b), (b, a)].iter().find_map(|(x, factor)| times(x, factor.number()?))
                    }
                    (Select, [choice, a, b]) => {
                        choice.number().map(|choice| if choice != 0 { a } else { b }.clone())
                    }
                    (Cast(to), [a]) if to.size() >= 4 => Some(a.clone()),
                    _ => None,
                };
                return combined.or_else(|| Some(self.unknown(Unknown::Function(node.op().clone(), forms))));
            }
            _ => {
                let result = Unknown::Result(node.op().clone(), inputs.to_vec(), at);
                return (node.outputs()[0] == tensor).then(|| self.unknown(result));
            }
        };
        Some(self.form(source, depth))
    }
}

/// Where the element of this row-major number lies.
fn position(layout: &Layout, mut at: usize) -> usize {
    let axes = layout.shape().iter().zip(layout.strides()).rev();
    axes.fold(layout.offset(), |position, (&len, &stride)| {
        let index = at % len;
        at /= len;
        position.wrapping_add_signed(index as isize * stride)
    })
}
