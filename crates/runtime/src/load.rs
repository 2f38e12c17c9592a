//! Prepares each step of a checked program once, so that a run only looks things up.

use alloc::boxed::Box;
use alloc::string::String;
use alloc::vec::Vec;
use core::fmt::Display;
use core::ops::Range;

use kernels::{Kernel, Machine, Spec, View, WeightFormat};
use reference::{Evaluation, Measure, Op, Sizes};
use tensor::{DType, TensorType};

use crate::error::{bad_program, ensure};
use crate::lengths::Lengths;
use crate::streaming::{self, Fetch};
use crate::{
    Action, Block, Body, BufferView, Error, Instruction, Memory, Operand, Program, Requirement, Step, ValueId,
};

/// A step with more inputs or more outputs than this allocates when it runs, unless it is a branch or a loop.
pub const MAX_OPERANDS: usize = 16;

/// The bytes of an operand, at its bounds.
#[derive(Debug)]
pub(crate) struct Span {
    pub(crate) memory: Memory,
    pub(crate) bytes: Range<usize>,
    /// Its view, if a run may need only some of those bytes.
    pub(crate) ranged: Option<Box<BufferView>>,
}

#[derive(Debug)]
pub(crate) struct LoadedStep {
    pub(crate) label: String,
    pub(crate) action: LoadedAction,
    /// What must hold before it runs.
    pub(crate) requirements: Vec<Requirement>,
    /// The weights that it streams, and the bytes of the store that it has read ahead.
    pub(crate) fetches: Vec<Fetch>,
    pub(crate) read_ahead: Vec<Range<usize>>,
    pub(crate) inputs: Vec<Span>,
    pub(crate) outputs: Vec<Span>,
    pub(crate) scratch: Range<usize>,
}

#[derive(Debug)]
pub(crate) enum LoadedAction {
    Kernel(Box<Kernel>),
    Reference(Box<Evaluation>),
    /// With the format of its packed weights, if it has any.
    RangedKernel(Box<(Ranged, Spec, Option<WeightFormat>)>),
    /// With the position of any input that it overwrites.
    RangedReference(Box<(Ranged, Option<usize>)>),
    Sizes(Sizes),
    Measure(Measure),
    /// With the offset of the table in the store if it is streamed, and its number of rows.
    GatherRows {
        stored: Option<usize>,
        rows: usize,
        indices: Box<BufferView>,
    },
    Custom(usize),
    If([LoadedBody; 2]),
    Loop {
        trips: Option<usize>,
        carried: usize,
        counter: Range<usize>,
        body: LoadedBody,
    },
}

/// A step that each runner prepares anew when its lengths change.
#[derive(Debug)]
pub(crate) struct Ranged {
    /// Its position among the [`Templates`] of its kind.
    pub(crate) number: usize,
    /// Its inputs, and then its output.
    pub(crate) views: Vec<BufferView>,
    /// Where the templates list the variables that it depends on.
    pub(crate) watched: Range<usize>,
}

/// What each runner starts from.
#[derive(Debug, Default)]
pub(crate) struct Templates {
    pub(crate) lengths: Lengths,
    pub(crate) kernels: Vec<Vec<View>>,
    pub(crate) evaluations: Vec<Evaluation>,
    /// Positions among the lengths.
    pub(crate) watched: Vec<usize>,
    /// Those that the inputs' shapes alone decide, so that a run checks them before it changes anything.
    pub(crate) first_requirements: Vec<Requirement>,
}

#[derive(Debug)]
pub(crate) struct LoadedBody {
    pub(crate) steps: Vec<LoadedStep>,
    /// What must hold after the last step.
    pub(crate) requirements: Vec<Requirement>,
    pub(crate) results: Vec<Span>,
}

/// The scratch of a step that runs an evaluation on inputs of these types.
///
/// An input with gaps between its rows is first packed there, unless the step overwrites it.
pub fn reference_scratch_bytes<'a>(
    evaluation: &Evaluation,
    inputs: impl IntoIterator<Item = &'a TensorType>,
    in_place: Option<usize>,
) -> usize {
    let is_staged = |(position, ty): &(usize, &TensorType)| {
        !ty.shape.is_compact() && in_place != Some(*position) && !matches!(evaluation.op(), Op::Repack(_))
    };
    let staged =
        inputs.into_iter().enumerate().filter(is_staged).map(|(_, ty)| ty.byte_len().next_multiple_of(8));
    staged.fold(evaluation.scratch_bytes(), usize::saturating_add)
}

/// `stored` has the offset of each weight segment that is streamed.
pub(crate) fn main(program: &Program, stored: &[Option<usize>]) -> Result<(LoadedBody, Templates), Error> {
    let mut loader = Loader {
        program,
        stored,
        templates: Templates { lengths: Lengths::new(program), ..Templates::default() },
    };
    Ok((loader.block(&program.main, &[])?, loader.templates))
}

/// The kernel that copies an input of a fixed shape from row-major order to its place.
pub(crate) fn input_copy(program: &Program, view: &BufferView) -> Result<Kernel, Error> {
    let dense = View::contiguous(&view.shape[..]).with_element(view.dtype);
    Ok(Spec::Copy.plan(&[dense], &kernel_view(view), &program.machine)?)
}

struct Loader<'a> {
    program: &'a Program,
    stored: &'a [Option<usize>],
    templates: Templates,
}

impl Loader<'_> {
    fn block(&mut self, block: &Block, results: &[ValueId]) -> Result<LoadedBody, Error> {
        let (mut steps, mut requirements) = (Vec::new(), Vec::new());
        for instruction in &block.instructions {
            match instruction {
                Instruction::Step(step) => steps.push(self.step(step, core::mem::take(&mut requirements))?),
                Instruction::Require(own) => {
                    let is_measured = own
                        .condition
                        .sides()
                        .iter()
                        .flat_map(|side| side.variables())
                        .any(|own| own.is_measured);
                    let is_first = core::ptr::eq(block, &self.program.main) && !is_measured;
                    let list =
                        if is_first { &mut self.templates.first_requirements } else { &mut requirements };
                    if list.iter().all(|earlier: &Requirement| earlier.condition != own.condition) {
                        list.push(own.clone());
                    }
                }
                Instruction::Alias(_) => {}
            }
        }
        let results: Vec<_> =
            results.iter().map(|result| span(self.program, &block.values[result.0].view)).collect();
        ensure!(
            results.iter().all(|result| self.offset(result.memory).is_none()),
            "a body cannot stream its result"
        );
        steps.shrink_to_fit();
        Ok(LoadedBody { steps, requirements, results })
    }

    /// Where some memory lies in the store, if it is a weight that is streamed.
    fn offset(&self, memory: Memory) -> Option<usize> {
        if let Memory::Weight(segment) = memory { self.stored[segment] } else { None }
    }

    fn body(&mut self, body: &Body) -> Result<LoadedBody, Error> {
        self.block(&body.block, &body.results)
    }

    fn step(&mut self, step: &Step, requirements: Vec<Requirement>) -> Result<LoadedStep, Error> {
        let (program, is_ranged) = (self.program, views(step).any(|view| view.shape.is_ranged()));
        let (step, fetches) = streaming::staged(program, step, self.stored)?;
        let step = &*step;
        let action = match &step.action {
            Action::Kernel(spec) => match load_kernel(program, step, spec)? {
                kernel if is_ranged => {
                    let ranged = self.ranged(step, self.templates.kernels.len());
                    self.templates.kernels.push(views(step).map(kernel_view).collect());
                    LoadedAction::RangedKernel((ranged, spec.clone(), kernel.weight_format().cloned()).into())
                }
                kernel => LoadedAction::Kernel(kernel.into()),
            },
            Action::Reference(op) => match (op, load_reference(step, op)?) {
                (Op::Sizes(sizes), _) => LoadedAction::Sizes(sizes.clone()),
                (Op::Measure(measure), _) => LoadedAction::Measure(measure.clone()),
                (_, evaluation) if is_ranged => {
                    let ranged = self.ranged(step, self.templates.evaluations.len());
                    self.templates.evaluations.push(evaluation);
                    LoadedAction::RangedReference((ranged, step.in_place).into())
                }
                (_, evaluation) => LoadedAction::Reference(evaluation.into()),
            },
            Action::GatherRows => {
                plan_reference(step, &reference::Gather { axis: 0 }.into())?;
                let [table, indices] = [0, 1].map(|input| &step.inputs[input].view);
                let is_table = table.memory != Memory::Arena && !table.shape.is_ranged();
                ensure!(
                    is_table && matches!(indices.dtype, DType::I32 | DType::I64),
                    "{} cannot gather rows of {table}",
                    step.label
                );
                LoadedAction::GatherRows {
                    stored: self.offset(table.memory),
                    rows: table.shape[0],
                    indices: indices.clone().into(),
                }
            }
            &Action::Custom(index) => {
                ensure!(index < program.custom_ops.len(), "{} is no custom op of the program", step.label);
                ensure!(!is_ranged, "{} is a custom op, whose shapes cannot vary", step.label);
                LoadedAction::Custom(index)
            }
            Action::If([then, otherwise]) => LoadedAction::If([self.body(then)?, self.body(otherwise)?]),
            &Action::Loop { trips, carried, ref body } => {
                let counter = body.block.values[body.arguments[0].0].view.bytes();
                LoadedAction::Loop { trips, carried, counter, body: self.body(body)? }
            }
        };
        // An action that takes slices cannot have one memory twice, and finds the overwritten input in its output.
        let omitted =
            step.in_place.filter(|_| matches!(step.action, Action::Reference(_) | Action::Custom(_)));
        let input = |(position, input): (usize, &Operand)| match omitted == Some(position) {
            true => Span { memory: Memory::Arena, bytes: 0..0, ranged: None },
            false => span(program, &input.view),
        };
        let mut inputs: Vec<_> = step.inputs.iter().enumerate().map(input).collect();
        for fetch in &fetches {
            if inputs[fetch.position].memory != Memory::Arena {
                inputs[fetch.position] =
                    Span { memory: Memory::Arena, bytes: fetch.to.clone(), ranged: None };
            }
        }
        Ok(LoadedStep {
            label: step.label.clone(),
            read_ahead: streaming::read_ahead(program, step, self.stored)?,
            fetches,
            inputs,
            outputs: step.outputs.iter().map(|output| span(program, &output.view)).collect(),
            scratch: step.scratch.clone(),
            requirements,
            action,
        })
    }

    fn ranged(&mut self, step: &Step, number: usize) -> Ranged {
        let Templates { lengths, watched, .. } = &mut self.templates;
        let mut own: Vec<_> =
            views(step).flat_map(|view| view.shape.variables()).map(|own| lengths.position(own)).collect();
        own.sort_unstable();
        own.dedup();
        let first = watched.len();
        watched.extend(own);
        Ranged { number, views: views(step).cloned().collect(), watched: first..watched.len() }
    }
}

fn views(step: &Step) -> impl Iterator<Item = &BufferView> {
    step.inputs.iter().chain(&step.outputs).map(|operand| &operand.view)
}

/// The kernel of a step, on this machine.
pub(crate) fn plan_kernel(step: &Step, spec: &Spec, machine: &Machine) -> Result<Kernel, Error> {
    let [output] = &step.outputs[..] else { return Err(refusal(step, "a kernel has one output")) };
    let inputs: Vec<_> = step.inputs.iter().map(|input| kernel_view(&input.view)).collect();
    spec.plan(&inputs, &kernel_view(&output.view), machine).map_err(|error| refusal(step, error))
}

fn load_kernel(program: &Program, step: &Step, spec: &Spec) -> Result<Kernel, Error> {
    let kernel = plan_kernel(step, spec, &program.machine)?;
    check_scratch(step, kernel.scratch_bytes())?;
    for (position, input) in step.inputs.iter().enumerate() {
        let given = match input.view.memory {
            Memory::Weight(segment) => program.weights[segment].format.as_ref(),
            Memory::Arena => None,
        };
        let wanted = kernel.weight_format().filter(|_| position == Kernel::PACKED_INPUT);
        ensure!(given == wanted, "{} reads its input {position} in another packing", step.label);
    }
    Ok(kernel)
}

/// The reference evaluation of a step, and the scratch that it needs.
pub(crate) fn plan_reference(step: &Step, op: &Op) -> Result<(Evaluation, usize), Error> {
    let types =
        |operands: &[Operand]| -> Vec<_> { operands.iter().map(|operand| operand.view.ty()).collect() };
    let evaluation = Evaluation::new(op.clone(), types(&step.inputs), types(&step.outputs))
        .map_err(|error| refusal(step, error))?;
    let scratch_bytes = reference_scratch_bytes(&evaluation, &types(&step.inputs), step.in_place);
    Ok((evaluation, scratch_bytes))
}

fn load_reference(step: &Step, op: &Op) -> Result<Evaluation, Error> {
    let (evaluation, scratch_bytes) = plan_reference(step, op)?;
    check_scratch(step, scratch_bytes)?;
    let is_allowed = step.in_place.is_none() || step.in_place == evaluation.updated_input();
    ensure!(is_allowed, "{} cannot run in place on that input", step.label);
    Ok(evaluation)
}

fn check_scratch(step: &Step, needed: usize) -> Result<(), Error> {
    let given = step.scratch.len();
    ensure!(needed <= given, "{} needs {needed} bytes of scratch, but has {given}", step.label);
    Ok(())
}

fn refusal(step: &Step, cause: impl Display) -> Error {
    bad_program!("{}: {cause}", step.label)
}

fn span(program: &Program, view: &BufferView) -> Span {
    let bytes = match view.memory {
        Memory::Weight(segment) if program.weights[segment].format.is_some() => {
            0..program.weights[segment].bytes
        }
        _ => view.bytes(),
    };
    Span { memory: view.memory, bytes, ranged: view.shape.is_ranged().then(|| view.clone().into()) }
}

/// A view as a kernel takes it, in a buffer that starts at its lowest element.
fn kernel_view(view: &BufferView) -> View {
    let bytes = view.bytes();
    let offset = if bytes.is_empty() { 0 } else { (view.offset - bytes.start) / view.dtype.size() };
    View::new(&view.shape[..], &view.strides[..]).with_element(view.dtype).with_offset(offset)
}
