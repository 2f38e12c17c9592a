//! Where each step's operands are, worked out once so that a run only looks them up.

use std::ops::Range;

use ir_core::TensorId;

use crate::lower::{Action, Form};
use crate::plan::Lender;
use crate::weights::{WeightPlan, Weights};
use crate::{Error, Plan};

/// Some bytes that a step reads.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Location {
    Arena(Range<usize>),
    Weight(usize, Range<usize>),
}

const NOWHERE: Location = Location::Arena(0..0);

/// Where one step's operands are.
#[derive(Debug)]
pub(crate) struct Binding {
    pub(crate) inputs: Vec<Location>,
    pub(crate) outputs: Vec<Range<usize>>,
    pub(crate) scratch: Range<usize>,
    pub(crate) bodies: Vec<BodyBinding>,
}

#[derive(Debug)]
pub(crate) struct BodyBinding {
    pub(crate) steps: Vec<Binding>,
    /// Where a loop's body reads the trip's number.
    pub(crate) trip: Range<usize>,
    /// Where it leaves the value for each of the step's outputs.
    pub(crate) results: Vec<Location>,
}

/// Where a plan's bytes really are.
#[derive(Default)]
struct Frame {
    /// The start of its own in the arena.
    start: usize,
    /// Those that are lent to it, in order, each with its lender and that one's bytes.
    loans: Vec<(Range<usize>, Lender, Location)>,
}

impl Frame {
    fn loan(&self, bytes: &Range<usize>) -> Option<&(Range<usize>, Lender, Location)> {
        self.loans[..self.loans.partition_point(|(lent, ..)| lent.start <= bytes.start)].last()
    }

    fn read(&self, bytes: Range<usize>) -> Result<Location, Error> {
        if bytes.is_empty() {
            return Ok(NOWHERE);
        }
        let Some((lent, _, location)) = self.loan(&bytes) else {
            return Ok(Location::Arena(self.start + bytes.start..self.start + bytes.end));
        };
        let (Location::Arena(real) | Location::Weight(_, real)) = location;
        let part = real.start + (bytes.start - lent.start)..real.start + (bytes.end - lent.start);
        match location {
            _ if part.end > real.end => Err(Error::BadPlan("a body reaches past what is lent to it".into())),
            Location::Arena(_) => Ok(Location::Arena(part)),
            Location::Weight(number, _) => Ok(Location::Weight(*number, part)),
        }
    }

    fn write(&self, bytes: Range<usize>) -> Result<Range<usize>, Error> {
        let is_captured = !bytes.is_empty() && matches!(self.loan(&bytes), Some((_, Lender::Input(_), _)));
        match self.read(bytes)? {
            Location::Arena(bytes) if !is_captured => Ok(bytes),
            _ => Err(Error::BadPlan("a body writes to a value that it captures".into())),
        }
    }
}

pub(crate) fn bind(plan: &Plan, weights: &Weights) -> Result<Vec<Binding>, Error> {
    Binder { numbers: &plan.weights, weights, parts: 0 }.steps(plan, &Frame::default())
}

struct Binder<'a> {
    numbers: &'a WeightPlan,
    weights: &'a Weights,
    /// How many of the [parts](Plan::parts) it has begun.
    parts: usize,
}

impl Binder<'_> {
    fn steps(&mut self, plan: &Plan, frame: &Frame) -> Result<Vec<Binding>, Error> {
        let part = self.parts;
        self.parts += 1;
        (0..plan.steps.len()).map(|number| self.step(plan, part, number, frame)).collect()
    }

    fn step(&mut self, plan: &Plan, part: usize, number: usize, frame: &Frame) -> Result<Binding, Error> {
        let (step, node) = (&plan.steps[number], &plan.graph[plan.steps[number].op]);
        // A kernel finds its elements in their buffer, but any other action is given just the elements.
        let bytes = |tensor: TensorId| match step.lowered.action {
            Action::Kernel(_) => plan.locate(tensor).map(|(buffer, _)| buffer),
            _ => plan.span(tensor),
        };
        let inputs = step.lowered.arguments.iter().enumerate().map(|(position, argument)| {
            match self.numbers.number(part, number, position) {
                Some(weight) => Ok(Location::Weight(weight, 0..self.weights.get(weight).len())),
                None if argument.form == Form::Overwritten => Ok(NOWHERE),
                None => frame.read(bytes(node.inputs()[argument.input])?),
            }
        });
        let mut binding = Binding {
            inputs: inputs.collect::<Result<_, _>>()?,
            outputs: node
                .outputs()
                .iter()
                .map(|&output| frame.write(bytes(output)?))
                .collect::<Result<_, _>>()?,
            scratch: frame.write(plan.arena.scratch_of(number))?,
            bodies: Vec::new(),
        };
        for body in step.bodies() {
            let lent = |lender: Lender| match lender {
                Lender::Output(output) => Location::Arena(binding.outputs[output].clone()),
                Lender::Input(input) => {
                    let position =
                        step.lowered.arguments.binary_search_by_key(&input, |argument| argument.input);
                    position.map_or(NOWHERE, |position| binding.inputs[position].clone())
                }
            };
            let loans = body.arena.loans.iter().filter(|(bytes, _)| !bytes.is_empty());
            let loans = loans.map(|(bytes, lender)| (bytes.clone(), *lender, lent(*lender))).collect();
            let frame = Frame { start: binding.scratch.start, loans };
            let trip = body.graph.inputs().first().filter(|_| step.is_loop());
            let results = body.graph.outputs()[..binding.outputs.len()].iter();
            binding.bodies.push(BodyBinding {
                steps: self.steps(body, &frame)?,
                trip: trip.map_or(Ok(0..0), |&trip| frame.write(body.span(trip)?))?,
                results: results
                    .map(|output| frame.read(body.span(output.tensor)?))
                    .collect::<Result<_, _>>()?,
            });
        }
        Ok(binding)
    }
}
