//! A program's text form, for people. Names from the model are quoted and escaped.

use core::fmt::{self, Display, Formatter};

use tensor::Variable;

use crate::{Action, Block, BufferView, Instruction, Memory, Operand, Program, Residency, Step, ValueId};

fn list<T: Display>(items: impl Iterator<Item = T> + Clone) -> impl Display {
    fmt::from_fn(move |f| {
        items
            .clone()
            .enumerate()
            .try_for_each(|(index, item)| write!(f, "{}{item}", if index > 0 { ", " } else { "" }))
    })
}

impl Display for ValueId {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "%{}", self.0)
    }
}

/// Prints as `f32[2, 3] arena+64`, followed by the strides unless they are row-major.
impl Display for BufferView {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{}[{}] ", self.dtype, list(self.shape.extents().map(|own| own.size)))?;
        match self.memory {
            Memory::Arena => write!(f, "arena+{}", self.offset)?,
            Memory::Weight(segment) => write!(f, "weight{segment}+{}", self.offset)?,
        }
        if self.is_dense() { Ok(()) } else { write!(f, " strides {:?}", self.strides) }
    }
}

impl Display for Operand {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.value.iter().try_for_each(|value| write!(f, "{value} "))?;
        self.view.fmt(f)
    }
}

impl Display for Program {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let (level, threads, cache) =
            (self.machine.level(), self.machine.threads(), self.machine.cache_bytes());
        writeln!(f, "machine: {level}, {threads} threads, {cache} bytes of cache")?;
        writeln!(f, "arena: {} bytes", self.arena_bytes)?;
        for Variable { name, low, high, .. } in self.variables() {
            writeln!(f, "length {name:?}: {low}..{high}")?;
        }
        for (index, segment) in self.weights.iter().enumerate() {
            let form = if segment.format.is_some() { ", packed" } else { "" };
            let place = if segment.residency == Residency::Streamed { ", streamed" } else { "" };
            writeln!(f, "weight{index}: {} bytes{form}{place}", segment.bytes)?;
        }
        for (index, op) in self.custom_ops.iter().enumerate() {
            writeln!(f, "custom{index}: {op:?}")?;
        }
        for port in &self.inputs {
            writeln!(f, "input {:?}: {}", port.name, value(&self.main, port.value))?;
        }
        print_block(f, &self.main, 0)?;
        for port in &self.outputs {
            writeln!(f, "output {:?}: {}", port.name, port.value)?;
        }
        self.states
            .iter()
            .try_for_each(|state| writeln!(f, "state: output {} is input {}", state.output, state.input))
    }
}

fn value(block: &Block, id: ValueId) -> impl Display {
    fmt::from_fn(move |f| {
        write!(f, "{id}")?;
        block.values.get(id.0).iter().try_for_each(|value| write!(f, " {}", value.view))
    })
}

fn print_block(f: &mut Formatter<'_>, block: &Block, indent: usize) -> fmt::Result {
    block.instructions.iter().try_for_each(|instruction| match instruction {
        Instruction::Step(step) => print_step(f, step, indent),
        Instruction::Require(own) => writeln!(f, "{:indent$}{}: require {}", "", own.label, own.condition),
        Instruction::Alias(alias) => {
            let (result, sources) = (value(block, alias.result), list(alias.sources.iter()));
            writeln!(f, "{:indent$}alias {result} = {:?} of {sources}", "", alias.kind)
        }
    })
}

fn print_step(f: &mut Formatter<'_>, step: &Step, indent: usize) -> fmt::Result {
    write!(f, "{:indent$}{}: ", "", step.label)?;
    match &step.action {
        Action::Kernel(spec) => writeln!(f, "kernel {spec:?}"),
        Action::Reference(op) => writeln!(f, "reference {op}"),
        Action::GatherRows => writeln!(f, "gather rows"),
        Action::Custom(index) => writeln!(f, "custom{index}"),
        Action::If(_) => writeln!(f, "if"),
        Action::Loop { trips: Some(trips), carried, .. } => {
            writeln!(f, "loop of {trips} trips, carrying {carried}")
        }
        Action::Loop { trips: None, carried, .. } => writeln!(f, "loop while true, carrying {carried}"),
    }?;
    let indent = indent + 2;
    for (position, input) in step.inputs.iter().enumerate() {
        let note = if step.in_place == Some(position) { ", in place" } else { "" };
        writeln!(f, "{:indent$}read {input}{note}", "")?;
    }
    step.outputs.iter().try_for_each(|output| writeln!(f, "{:indent$}write {output}", ""))?;
    if !step.scratch.is_empty() {
        writeln!(f, "{:indent$}scratch {:?}", "", step.scratch)?;
    }
    if !step.read_ahead.is_empty() {
        writeln!(f, "{:indent$}read ahead weights {}", "", list(step.read_ahead.iter()))?;
    }
    for body in step.action.bodies() {
        writeln!(f, "{:indent$}body({})", "", list(body.arguments.iter().map(|&id| value(&body.block, id))))?;
        print_block(f, &body.block, indent + 2)?;
        writeln!(f, "{:indent$}  results {}", "", list(body.results.iter()))?;
    }
    Ok(())
}
