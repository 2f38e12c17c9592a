//! Einsum, as transposes, sums and matrix products.

use std::collections::BTreeMap;

use ir_core::{AxisSlice, Extent, Permutation, Shape, TensorId};

use reference::{Function, MatMul, ReduceKind, View};

use crate::error::{invalid, require};
use crate::registry::arguments::required;
use crate::{Builder, Error, Registry, Request};

/// Each pair of operands is weighed against all the others.
const MAX_OPERANDS: usize = 64;

/// Names an axis. In this order, the axes of an implicit output ascend.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Label {
    /// One of the axes that `...` stands for, counted from the last as -1.
    Dotted(isize),
    Letter(char),
}

type LabelSizes = BTreeMap<Label, Extent>;

/// A tensor with a label for each axis.
struct Term {
    tensor: TensorId,
    labels: Vec<Label>,
}

pub(super) fn register(registry: &mut Registry) {
    registry.define("Einsum", 12, einsum);
}

/// The labels in a term, where `dotted` gives the number of axes for `...` from the number of letters.
fn labels(term: &str, dotted: impl FnOnce(usize) -> usize) -> Result<Vec<Label>, Error> {
    let (before, after) = term.split_once("...").unwrap_or((term, ""));
    require!(
        before.chars().chain(after.chars()).all(|letter| letter.is_ascii_alphabetic()),
        "the term {term:?} has more than letters and one \"...\""
    );
    let dotted = if before.len() < term.len() { dotted(before.len() + after.len()) as isize } else { 0 };
    let dotted = (-dotted..0).map(Label::Dotted);
    Ok(before.chars().map(Label::Letter).chain(dotted).chain(after.chars().map(Label::Letter)).collect())
}

fn einsum(b: &mut Builder<'_>, node: &Request) -> Result<TensorId, Error> {
    required(node.attribute("equation"), "equation")?;
    let (equation, inputs) = (node.text("equation", "")?.replace(' ', ""), node.inputs()?);
    let (left, right) =
        equation.split_once("->").map_or((&*equation, None), |(left, right)| (left, Some(right)));
    require!(inputs.len() <= MAX_OPERANDS, "it has {} inputs, and the limit is {MAX_OPERANDS}", inputs.len());
    require!(left.split(',').count() == inputs.len(), "{equation:?} is not for {} inputs", inputs.len());

    let (mut terms, mut lens) = (Vec::new(), LabelSizes::new());
    for (text, mut tensor) in left.split(',').zip(inputs) {
        let shape = b.shape_of(tensor)?;
        let labels = labels(text, |letters| shape.len().saturating_sub(letters))?;
        require!(labels.len() == shape.len(), "the term {text:?} does not suit the shape {shape}");
        for (axis, (&label, len)) in labels.iter().zip(shape.extents()).enumerate() {
            let known = lens.entry(label).or_insert(1.into());
            if *known == 1.into() {
                *known = len;
            } else if len != 1.into() && len != *known {
                require!(
                    !len.is_fixed() || !known.is_fixed(),
                    "in {equation:?}, one axis has the lengths {} and {}",
                    known.size,
                    len.size
                );
                tensor = b.with_len(tensor, axis, known.clone())?;
            }
        }
        terms.push(Term { tensor, labels });
    }
    let is_dotted = |label: &Label| matches!(label, Label::Dotted(_));
    let uses = |label: &Label| terms.iter().flat_map(|term| &term.labels).filter(|&own| own == label).count();
    let wanted = match right {
        Some(text) => labels(text, |_| lens.keys().copied().filter(is_dotted).count())?,
        None => lens.keys().copied().filter(|label| is_dotted(label) || uses(label) == 1).collect(),
    };
    require!(
        (0..wanted.len()).all(|at| lens.contains_key(&wanted[at]) && !wanted[..at].contains(&wanted[at])),
        "the output of {equation:?} repeats a letter, or has one that no input has"
    );

    let mut terms = terms.into_iter().map(|term| term.simplified(b)).collect::<Result<Vec<_>, _>>()?;
    while let Some((first, second)) = cheapest_pair(&terms, &wanted, &lens) {
        let (right, left) = (terms.remove(second), terms.remove(first));
        let product = left.times(b, right, &lens, |label| is_needed(label, terms.iter(), &wanted))?;
        terms.insert(first, product);
    }
    let last = terms.pop().ok_or_else(|| invalid!("it needs an input"))?;
    let ordered = last.summed(b, |label| wanted.contains(label))?.arranged(b, &wanted)?;
    b.reshape(ordered, shape_of(&wanted, &lens))
}

fn shape_of(labels: &[Label], lens: &LabelSizes) -> Shape {
    labels.iter().map(|label| lens[label].clone()).collect()
}

fn is_needed<'a>(label: &Label, mut others: impl Iterator<Item = &'a Term>, wanted: &[Label]) -> bool {
    wanted.contains(label) || others.any(|term| term.labels.contains(label))
}

/// The two terms whose product is smallest.
fn cheapest_pair(terms: &[Term], wanted: &[Label], lens: &LabelSizes) -> Option<(usize, usize)> {
    let pairs = (0..terms.len()).flat_map(|second| (0..second).map(move |first| (first, second)));
    pairs.min_by_key(|&(first, second)| {
        let others = (0..terms.len()).filter(|at| ![first, second].contains(at)).map(|at| &terms[at]);
        let (left, right) = (&terms[first].labels, &terms[second].labels);
        let labels = left.iter().chain(right.iter().filter(|label| !left.contains(label)));
        let kept = labels.filter(|label| is_needed(label, others.clone(), wanted));
        kept.map(|label| lens[label].clone()).collect::<Shape>().element_count()
    })
}

impl Term {
    /// Without its axes of length one, which broadcast, and with only the diagonal where a label is repeated.
    fn simplified(self, b: &mut Builder<'_>) -> Result<Self, Error> {
        let shape = b.shape_of(self.tensor)?;
        let mut term = self.without(
            b,
            &(0..shape.len()).filter(|&axis| shape.extent(axis) == 1.into()).collect::<Vec<_>>(),
        )?;
        loop {
            let Self { tensor, labels } = &term;
            let twins = (0..labels.len()).find_map(|second| {
                Some([labels[..second].iter().position(|&own| own == labels[second])?, second])
            });
            let Some(twins) = twins else { return Ok(term) };
            let order = Permutation::sorted_by_key(labels.len(), |axis| twins.contains(&axis));
            let labels: Vec<_> = order[..labels.len() - 1].iter().map(|&axis| labels[axis]).collect();
            let moved = b.apply(View::Transpose(order), &[*tensor])?;
            let (shape, last) = (b.shape_of(moved)?, labels.len() - 1);
            if shape.varies(last) {
                return Err(Error::Ranged("the length of a diagonal".into()));
            }
            let len = shape[last];
            let flat = b.reshape(moved, shape.select(0..last).then([len * len]))?;
            term = Self {
                tensor: b.slice(flat, last, AxisSlice { start: 0, step: len as isize + 1, len })?,
                labels,
            };
        }
    }

    fn without(self, b: &mut Builder<'_>, axes: &[usize]) -> Result<Self, Error> {
        let tensor = b.apply(View::squeeze(&b.shape_of(self.tensor)?, axes)?, &[self.tensor])?;
        let kept = (0..self.labels.len()).filter(|axis| !axes.contains(axis));
        Ok(Self { tensor, labels: kept.map(|axis| self.labels[axis]).collect() })
    }

    fn summed(self, b: &mut Builder<'_>, is_kept: impl Fn(&Label) -> bool) -> Result<Self, Error> {
        let axes: Vec<_> = (0..self.labels.len()).filter(|&axis| !is_kept(&self.labels[axis])).collect();
        Self { tensor: b.reduce(ReduceKind::Sum, self.tensor, axes.clone())?, ..self }.without(b, &axes)
    }

    /// The tensor with its axes in the order that their labels have in `order`.
    fn arranged(&self, b: &mut Builder<'_>, order: &[Label]) -> Result<TensorId, Error> {
        b.permute(
            self.tensor,
            order.iter().filter_map(|label| self.labels.iter().position(|own| own == label)),
        )
    }

    fn times(
        self,
        b: &mut Builder<'_>,
        other: Self,
        lens: &LabelSizes,
        is_kept: impl Fn(&Label) -> bool,
    ) -> Result<Self, Error> {
        let left = self.summed(b, |label| is_kept(label) || other.labels.contains(label))?;
        let right = other.summed(b, |label| is_kept(label) || left.labels.contains(label))?;
        let (shared, rows): (Vec<_>, Vec<_>) =
            left.labels.iter().partition(|label| right.labels.contains(label));
        let (batch, depth): (Vec<_>, Vec<_>) = shared.into_iter().partition(is_kept);
        let columns: Vec<_> =
            right.labels.iter().copied().filter(|label| !left.labels.contains(label)).collect();
        let mut matrices = |term: &Self, sides: [&[Label]; 2]| {
            let arranged = term.arranged(b, &[&batch, sides[0], sides[1]].concat())?;
            let sides = sides.map(|labels| shape_of(labels, lens).flattened());
            b.reshape(arranged, shape_of(&batch, lens).then(Shape::from_iter(sides)))
        };
        let sides = [matrices(&left, [&rows, &depth])?, matrices(&right, [&depth, &columns])?];
        let product =
            if depth.is_empty() { b.apply(Function::Mul, &sides) } else { b.apply(MatMul, &sides) }?;
        let labels = [batch, rows, columns].concat();
        Ok(Self { tensor: b.reshape(product, shape_of(&labels, lens))?, labels })
    }
}
