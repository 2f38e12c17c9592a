//! The rules for the bodies of branches and loops.
//!
//! The outer block's trace shows that a step's outputs and scratch overlap nothing else that is live. So a body is
//! safe if it writes nowhere else, and it is right if its own trace passes.

use alloc::vec::Vec;
use core::ops::Range;

use tensor::DType;

use super::addresses::Addresses;
use super::block::BlockTrace;
use crate::error::ensure;
use crate::{Action, Body, Error, Memory, Operand, Step, ValueId};

/// Checks the bodies of a step, if it has any. The step's own operands have been checked.
pub(super) fn check(step: &Step, addresses: &Addresses<'_>) -> Result<(), Error> {
    match &step.action {
        Action::If(bodies) => bodies.iter().try_for_each(|body| check_branch(step, body, addresses)),
        Action::Loop { trips, carried, body } => check_loop(step, *trips, *carried, body, addresses),
        _ => Ok(()),
    }
}

fn check_branch(step: &Step, body: &Body, addresses: &Addresses<'_>) -> Result<(), Error> {
    ensure!(step.inputs.first().is_some_and(is_flag), "{} needs a condition of one bool", step.label);
    let mut trace = BlockTrace::new(&body.block, addresses)?;
    check_places(step, &trace, &body.arguments, &step.inputs[1..], addresses)?;
    body.arguments.iter().try_for_each(|&captured| trace.borrowed(captured))?;
    check_writes(step, body, &step.outputs, addresses)?;
    trace.add_instructions()?;
    ensure!(body.results.len() == step.outputs.len(), "{} needs a result for each output", step.label);
    for (&result, output) in body.results.iter().zip(&step.outputs) {
        let view = trace.view(result)?;
        ensure!(
            view.is_dense() && view.ty() == output.view.ty(),
            "{} cannot copy {view} to {}",
            step.label,
            output.view
        );
        match addresses.is_same_place(view, &output.view)? {
            true => trace.keep(result)?,
            false => trace.copy_out(result, &output.view)?,
        }
    }
    trace.replay()
}

fn check_loop(
    step: &Step,
    trips: Option<usize>,
    carried: usize,
    body: &Body,
    addresses: &Addresses<'_>,
) -> Result<(), Error> {
    let label = &step.label;
    let has_enough = carried <= step.inputs.len().min(step.outputs.len()) && carried < body.arguments.len();
    ensure!(
        has_enough && body.results.len() == step.outputs.len(),
        "{label} has too few operands or results"
    );
    let ((first, captured), (states, stacks)) =
        (step.inputs.split_at(carried), step.outputs.split_at(carried));
    ensure!(
        first.iter().zip(states).all(|(a, b)| a.view.ty() == b.view.ty()),
        "{label} changes the type of what it carries"
    );
    let ends = trips.is_some() || (stacks.is_empty() && states.last().is_some_and(is_flag));
    ensure!(ends, "{label} has no trip count, so it must carry a condition and stack nothing");

    let mut trace = BlockTrace::new(&body.block, addresses)?;
    let trip = trace.view(body.arguments[0])?;
    let is_counter =
        trip.dtype == DType::I64 && trip.dims().element_count() == 1 && trip.memory == Memory::Arena;
    ensure!(
        is_counter && contains(&step.scratch, &trip.bytes()),
        "{label} needs the trip's number in its scratch"
    );
    let (own, borrowed) = body.arguments.split_at(1 + carried);
    check_places(step, &trace, &own[1..], states, addresses)?;
    check_places(step, &trace, borrowed, captured, addresses)?;
    check_places(step, &trace, &body.results[..carried], states, addresses)?;
    check_writes(step, body, states, addresses)?;
    for (&row, stack) in body.results[carried..].iter().zip(stacks) {
        let row = trace.view(row)?;
        let stacked = row.bytes().len().checked_mul(trips.unwrap_or(0));
        let has_lengths = trips == Some(0) || super::lengths::are_alike(row, &stack.view);
        let fills = has_lengths
            && row.is_dense()
            && row.dtype == stack.view.dtype
            && stacked == Some(stack.view.bytes().len());
        ensure!(fills, "{label} cannot stack {row} into {}", stack.view);
    }

    own.iter().try_for_each(|&value| trace.given(value))?;
    borrowed.iter().try_for_each(|&value| trace.borrowed(value))?;
    body.results.iter().try_for_each(|&value| trace.keep(value))?;
    trace.add_instructions()?;
    trace.replay()
}

fn is_flag(operand: &Operand) -> bool {
    operand.view.dtype == DType::Bool && operand.view.dims().element_count() == 1
}

fn contains(outer: &Range<usize>, inner: &Range<usize>) -> bool {
    inner.is_empty() || (outer.start <= inner.start && inner.end <= outer.end)
}

/// Each of these values of a body must be the step's operand itself, where that lies.
fn check_places(
    step: &Step,
    trace: &BlockTrace<'_>,
    values: &[ValueId],
    operands: &[Operand],
    addresses: &Addresses<'_>,
) -> Result<(), Error> {
    ensure!(
        values.len() == operands.len(),
        "the body of {} takes other arguments than it is given",
        step.label
    );
    for (&value, Operand { view, .. }) in values.iter().zip(operands) {
        let own = trace.view(value)?;
        ensure!(
            own.ty() == view.ty() && addresses.is_same_place(own, view)?,
            "the body of {} has {own} for {view}",
            step.label
        );
    }
    Ok(())
}

/// A body may write only to its step's scratch, to these outputs, and to the spare bytes.
fn check_writes(
    step: &Step,
    body: &Body,
    outputs: &[Operand],
    addresses: &Addresses<'_>,
) -> Result<(), Error> {
    let mut allowed: Vec<_> =
        outputs.iter().map(|output| output.view.bytes()).chain([step.scratch.clone()]).collect();
    allowed.retain(|bytes| !bytes.is_empty());
    allowed.sort_unstable_by_key(|bytes| bytes.start);
    let is_allowed = |bytes: Range<usize>| {
        let before = &allowed[..allowed.partition_point(|own| own.start <= bytes.start)];
        contains(before.last().unwrap_or(&(0..0)), &bytes) || contains(&addresses.spare(), &bytes)
    };
    for inner in body.block.steps() {
        let mut writes =
            inner.outputs.iter().map(|output| output.view.bytes()).chain([inner.scratch.clone()]);
        ensure!(writes.all(is_allowed), "{} writes outside the memory of {}", inner.label, step.label);
    }
    Ok(())
}
