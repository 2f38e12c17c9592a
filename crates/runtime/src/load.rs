//! Prepares each step of a checked program once, so that a run only looks things up.

use alloc::boxed::Box;
use alloc::string::String;
use alloc::vec::Vec;
use core::fmt::Display;
use core::ops::Range;

use kernels::{Kernel, Spec, View};
use reference::Evaluation;

use crate::error::{bad_program, ensure};
use crate::{Action, Block, Body, BufferView, Error, Memory, Operand, Program, Size, Step, ValueId};

/// A step with more inputs or more outputs than this allocates when it runs, unless it is a branch or a loop.
pub const MAX_OPERANDS: usize = 16;

/// Some bytes that a step reads.
#[derive(Debug)]
pub(crate) struct Span {
    pub(crate) memory: Memory,
    pub(crate) bytes: Range<usize>,
}

#[derive(Debug)]
pub(crate) struct LoadedStep {
    pub(crate) label: String,
    pub(crate) action: LoadedAction,
    pub(crate) inputs: Vec<Span>,
    pub(crate) outputs: Vec<Range<usize>>,
    pub(crate) scratch: Range<usize>,
}

#[derive(Debug)]
pub(crate) enum LoadedAction {
    Kernel(Box<Kernel>),
    Reference(Box<Evaluation>),
    Custom(usize),
    If([LoadedBody; 2]),
    Loop { trips: Option<usize>, carried: usize, counter: Range<usize>, body: LoadedBody },
}

#[derive(Debug)]
pub(crate) struct LoadedBody {
    pub(crate) steps: Vec<LoadedStep>,
    pub(crate) results: Vec<Span>,
}

pub(crate) fn steps(program: &Program, block: &Block) -> Result<Vec<LoadedStep>, Error> {
    block.steps().map(|step| load_step(program, step)).collect()
}

/// The kernel that copies an input from row-major order to its place.
pub(crate) fn input_copy(program: &Program, view: &BufferView) -> Result<Kernel, Error> {
    let dense = View::contiguous(&view.dims()[..]).with_element(view.dtype);
    Ok(Spec::Copy.plan(&[dense], &kernel_view(view), &program.machine)?)
}

fn load_step(program: &Program, step: &Step) -> Result<LoadedStep, Error> {
    let action = match &step.action {
        Action::Kernel(spec) => LoadedAction::Kernel(load_kernel(program, step, spec)?.into()),
        Action::Reference(op) => LoadedAction::Reference(load_reference(step, op)?.into()),
        &Action::Custom(index) => {
            ensure!(index < program.custom_ops.len(), "{} is no custom op of the program", step.label);
            LoadedAction::Custom(index)
        }
        Action::If([then, otherwise]) => {
            LoadedAction::If([load_body(program, then)?, load_body(program, otherwise)?])
        }
        Action::Loop { trips, carried, body } => LoadedAction::Loop {
            trips: trips.as_ref().map(Size::bound),
            carried: *carried,
            counter: view_in(body, body.arguments[0]).bytes(),
            body: load_body(program, body)?,
        },
    };
    // An action that takes slices cannot have one memory twice, and finds the overwritten input in its output.
    let omitted =
        step.in_place.filter(|_| matches!(action, LoadedAction::Reference(_) | LoadedAction::Custom(_)));
    let input = |(position, input): (usize, &Operand)| match omitted == Some(position) {
        true => Span { memory: Memory::Arena, bytes: 0..0 },
        false => span(program, &input.view),
    };
    Ok(LoadedStep {
        label: step.label.clone(),
        inputs: step.inputs.iter().enumerate().map(input).collect(),
        outputs: step.outputs.iter().map(|output| output.view.bytes()).collect(),
        scratch: step.scratch.clone(),
        action,
    })
}

fn load_kernel(program: &Program, step: &Step, spec: &Spec) -> Result<Kernel, Error> {
    let [output] = &step.outputs[..] else { return Err(refusal(step, "a kernel has one output")) };
    let inputs: Vec<_> = step.inputs.iter().map(|input| kernel_view(&input.view)).collect();
    let kernel = spec
        .plan(&inputs, &kernel_view(&output.view), &program.machine)
        .map_err(|error| refusal(step, error))?;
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

fn load_reference(step: &Step, op: &reference::Op) -> Result<Evaluation, Error> {
    let types = |operands: &[Operand]| operands.iter().map(|operand| operand.view.ty()).collect();
    let evaluation = Evaluation::new(op.clone(), types(&step.inputs), types(&step.outputs))
        .map_err(|error| refusal(step, error))?;
    check_scratch(step, evaluation.scratch_bytes())?;
    let is_allowed = step.in_place.is_none() || step.in_place == evaluation.updated_input();
    ensure!(is_allowed, "{} cannot run in place on that input", step.label);
    Ok(evaluation)
}

fn load_body(program: &Program, body: &Body) -> Result<LoadedBody, Error> {
    let results = body.results.iter().map(|&result| span(program, view_in(body, result))).collect();
    Ok(LoadedBody { steps: steps(program, &body.block)?, results })
}

fn view_in(body: &Body, value: ValueId) -> &BufferView {
    &body.block.values[value.0].view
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
    Span { memory: view.memory, bytes }
}

/// A view as a kernel takes it, in a buffer that starts at its lowest element.
fn kernel_view(view: &BufferView) -> View {
    let bytes = view.bytes();
    let offset = if bytes.is_empty() { 0 } else { (view.offset - bytes.start) / view.dtype.size() };
    View::new(&view.dims()[..], &view.strides[..]).with_element(view.dtype).with_offset(offset)
}
