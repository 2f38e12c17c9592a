//! Extends the proof at the bounds to every run.
//!
//! In a run each view is the first indices of the view at its bounds. So what does not overlap there never does, and no
//! step leaves its memory. What is left to show is that a step reads only elements that this run has written. That
//! holds if each operand and each alias has just the lengths that follow from its source's, as formulas.

use alloc::collections::BTreeSet;
use alloc::vec::Vec;

use reference::{Op, Repack};
use tensor::{Condition, Extent, Shape, Size, Variable};

use crate::error::ensure;
use crate::{Action, Alias, AliasKind, Block, BufferView, Error, Instruction, Program, Step, ValueId};

/// What is known at some point of a block.
#[derive(Clone, Default)]
struct Known<'a> {
    variables: BTreeSet<Variable>,
    conditions: Vec<&'a Condition>,
}

/// The program's values and operands have been checked at their bounds.
pub(super) fn check(program: &Program) -> Result<(), Error> {
    let mut known = Known::default();
    let shapes = || program.inputs.iter().map(|port| &program.view(port).shape);
    let given = shapes().flat_map(Shape::extents).filter_map(|own| own.size.variable().cloned());
    known.variables.extend(given.filter(|variable| !variable.is_measured));
    known.check_given(shapes().flat_map(Shape::variables), "an input")?;
    let variables = program.variables();
    ensure!(variables.windows(2).all(|pair| pair[0].key != pair[1].key), "two lengths have one key");
    let packed = known.block(&program.main)?;
    let mut states = program.states.iter().map(|state| program.outputs[state.output].value);
    ensure!(states.all(|value| !packed.contains(&value)), "a state has lost its gaps");
    Ok(())
}

impl<'a> Known<'a> {
    fn check_given<'v>(&self, used: impl IntoIterator<Item = &'v Variable>, user: &str) -> Result<(), Error> {
        for variable in used {
            ensure!(
                self.variables.contains(variable),
                "{user} uses {:?} before that is known",
                variable.name
            );
        }
        Ok(())
    }

    /// Gives the values whose gaps have been closed, so that their views no longer say where their elements are.
    fn block(&mut self, block: &'a Block) -> Result<Vec<ValueId>, Error> {
        let mut packed = Vec::new();
        for instruction in &block.instructions {
            match instruction {
                Instruction::Require(own) => {
                    self.check_given(
                        own.condition.sides().into_iter().flat_map(Size::variables),
                        &own.label,
                    )?;
                    self.conditions.push(&own.condition);
                }
                Instruction::Alias(alias) => {
                    let is_sound =
                        self.follows(block, alias) && alias.sources.iter().all(|own| !packed.contains(own));
                    ensure!(
                        is_sound,
                        "{} does not have the lengths of a {:?} of its sources",
                        alias.result,
                        alias.kind
                    );
                }
                Instruction::Step(step) => {
                    let mut read = step.inputs.iter().filter_map(|input| input.value);
                    ensure!(read.all(|own| !packed.contains(&own)), "{} reads a packed output", step.label);
                    self.step(block, step)?;
                    if step.action == Action::Reference(Repack::Output.into()) {
                        packed.extend(step.outputs.iter().filter_map(|output| output.value));
                    }
                }
            }
        }
        Ok(packed)
    }

    fn step(&mut self, block: &Block, step: &'a Step) -> Result<(), Error> {
        match &step.action {
            Action::Reference(Op::Measure(measure)) => {
                let is_new =
                    measure.variable.is_measured && self.variables.insert((*measure.variable).clone());
                ensure!(is_new, "{} measures a length that is known already", step.label);
            }
            Action::Reference(Op::Sizes(sizes)) => {
                self.check_given(sizes.values.iter().flat_map(Size::variables), &step.label)?
            }
            _ => {}
        }
        for operand in step.inputs.iter().chain(&step.outputs) {
            self.check_given(operand.view.shape.variables(), &step.label)?;
            let own = operand.value.map_or(&operand.view, |value| &block.values[value.0].view);
            ensure!(
                are_alike(&operand.view, own),
                "{} takes {} for {own}, which has other lengths",
                step.label,
                operand.view
            );
        }
        for body in step.action.bodies() {
            ensure!(
                self.clone().block(&body.block)?.is_empty(),
                "the body of {} packs an output",
                step.label
            );
        }
        Ok(())
    }

    fn follows(&self, block: &Block, alias: &Alias) -> bool {
        let shape = |value: &ValueId| &block.values[value.0].view.shape;
        let (result, mut sources) = (shape(&alias.result), alias.sources.iter().map(shape));
        if !result.is_ranged() && !sources.clone().any(Shape::is_ranged) {
            return true;
        }
        let Some(source) = sources.clone().next() else { return false };
        let mut pairs = result.extents().rev().zip(source.extents().rev());
        match &alias.kind {
            AliasKind::Reshape => result.lies_like(source),
            AliasKind::Transpose(axes) => *result == source.select(axes.iter().copied()),
            AliasKind::Broadcast => pairs.all(|(own, whole)| own == whole || whole == 1.into()),
            AliasKind::Truncate => pairs.all(|(own, whole)| {
                let exists = Condition::AtMost(own.size, whole.size);
                exists.decided() == Some(true) || self.conditions.contains(&&exists)
            }),
            AliasKind::Slice(slices) => pairs.zip(slices.iter().rev()).all(|((own, whole), slice)| {
                let step = if slice.len > 1 { slice.step as i64 } else { 1 };
                let left = (whole.size.clone() - slice.start.into()).div_ceil(step).window(0, slice.len);
                if whole.is_fixed() { own.is_fixed() } else { step > 0 && own.size == left }
            }),
            &AliasKind::Concat(axis) => {
                let are_even = sources.clone().all(|part| part.with(axis, 0) == result.with(axis, 0));
                let joined =
                    sources.try_fold(Extent::from(0), |so_far, part| so_far.followed_by(&part.extent(axis)));
                are_even
                    && joined.is_some_and(|joined| joined.size.window(0, joined.bound) == result.size(axis))
            }
        }
    }
}

/// Whether two views that have the same elements at their bounds have the same in every run. They do if each axis that
/// varies spans as much in one as some axis does in the other.
pub(super) fn are_alike(a: &BufferView, b: &BufferView) -> bool {
    let axes = |view: &BufferView| -> Vec<_> {
        view.shape.extents().zip(view.strides.iter().map(|own| own.unsigned_abs())).collect()
    };
    let spans = |view: &BufferView| -> BTreeSet<_> {
        let varying =
            axes(view).into_iter().filter(|(own, stride)| !own.is_fixed() && own.bound > 1 && *stride > 0);
        varying
            .map(|(own, stride)| (own.bound.saturating_mul(stride), own.size * Size::from(stride)))
            .collect()
    };
    // An axis with room for one element has no stride to tell it by.
    let count = |view: &BufferView| -> Size {
        axes(view)
            .into_iter()
            .filter(|(own, stride)| own.bound <= 1 || *stride > 0)
            .map(|(own, _)| own.size)
            .product()
    };
    let is_fixed = !a.shape.is_ranged() && !b.shape.is_ranged();
    is_fixed
        || a.shape.contains(&0)
        || spans(a) == spans(b)
        || (a.shape.is_compact() && b.shape.is_compact() && count(a) == count(b))
}
