//! From a program to instructions on a few registers.

use super::{Function, Node, Program, Value};
use crate::View;
use crate::error::{Error, Result, ensure};

/// Where a program's input comes from.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Source {
    Accumulator,
    Floats(usize),
    Bools(usize),
}

impl Source {
    /// The sources of operands in consecutive slots.
    pub(super) fn of(views: &[View], first_slot: usize) -> Result<Vec<Self>> {
        let source =
            |(view, slot)| Ok(if holds_bools(view)? { Self::Bools(slot) } else { Self::Floats(slot) });
        views.iter().zip(first_slot..).map(source).collect()
    }
}

fn holds_bools(view: &View) -> Result<bool> {
    ensure!(matches!(view.element_bytes, 1 | 4), "a program's operands must hold f32 or bool");
    Ok(view.element_bytes == 1)
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Action {
    Load(Source),
    Constant(f32),
    Apply(Function, [usize; 3]),
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Instruction {
    pub(super) action: Action,
    pub(super) register: usize,
}

/// A compiled program. The last instruction gives the result.
#[derive(Clone, Debug)]
pub(crate) struct Code {
    pub(super) instructions: Vec<Instruction>,
    pub(super) writes_bools: bool,
}

impl Program {
    /// The program's nodes, checked, with one node for each input and only those that the result needs.
    pub(super) fn tidied(&self, inputs: usize) -> Result<Vec<Node>> {
        if inputs > Self::MAX_INPUTS {
            return Err(Error::ProgramTooLarge { what: "inputs", limit: Self::MAX_INPUTS });
        }
        let nodes = if self.nodes.is_empty() { &[Node::Input(0)] } else { &self.nodes[..] };
        for (index, node) in nodes.iter().enumerate() {
            match node {
                Node::Input(input) => ensure!(*input < inputs, "the program reads input {input} of {inputs}"),
                Node::Apply(_, operands) => {
                    ensure!(operands.iter().all(|value| value.0 < index), "a value is from another program");
                }
                Node::Constant(_) => {}
            }
        }
        Ok(needed(nodes))
    }
}

/// Drops what the last node does not need, and moves each input and constant to just before its first use.
pub(super) fn needed(nodes: &[Node]) -> Vec<Node> {
    let result = nodes.len() - 1;
    let mut live = vec![false; nodes.len()];
    live[result] = true;
    for (index, node) in nodes.iter().enumerate().rev() {
        if let (true, Node::Apply(_, operands)) = (live[index], node) {
            operands.iter().for_each(|value| live[value.0] = true);
        }
    }
    let (mut kept, mut moved) = (Vec::new(), vec![None; nodes.len()]);
    let mut inputs = [None; Program::MAX_INPUTS];
    for (index, node) in nodes.iter().enumerate().filter(|(index, _)| live[*index]) {
        let Node::Apply(function, operands) = *node else { continue };
        let operands = operands.map(|Value(old)| {
            let place =
                if let Node::Input(input) = nodes[old] { &mut inputs[input] } else { &mut moved[old] };
            *place.get_or_insert_with(|| {
                kept.push(nodes[old]);
                Value(kept.len() - 1)
            })
        });
        moved[index] = Some(Value(kept.len()));
        kept.push(Node::Apply(function, operands));
    }
    if kept.is_empty() { vec![nodes[result]] } else { kept }
}

impl Code {
    /// Compiles a program whose inputs are the operands from slot 1 on.
    pub(crate) fn new(program: &Program, inputs: &[View], output: &View) -> Result<Self> {
        let code = Self::from_nodes(&program.tidied(inputs.len())?, &Source::of(inputs, 1)?)?;
        Ok(Self { writes_bools: holds_bools(output)?, ..code })
    }

    pub(super) fn from_nodes(nodes: &[Node], sources: &[Source]) -> Result<Self> {
        let mut last_use = vec![usize::MAX; nodes.len()];
        for (index, node) in nodes.iter().enumerate() {
            if let Node::Apply(_, operands) = node {
                operands.iter().for_each(|value| last_use[value.0] = index);
            }
        }
        let mut taken_until = [0; Program::MAX_LIVE];
        let mut instructions: Vec<Instruction> = Vec::with_capacity(nodes.len());
        for (index, node) in nodes.iter().enumerate() {
            let action = match *node {
                Node::Input(input) => Action::Load(sources[input]),
                Node::Constant(value) => Action::Constant(value),
                Node::Apply(function, of) => Action::Apply(function, of.map(|v| instructions[v.0].register)),
            };
            // A result never takes an operand's register: a constant there is read again and again.
            let too_many = Error::ProgramTooLarge { what: "values at once", limit: Program::MAX_LIVE };
            let register = taken_until.iter().position(|&until| until <= index).ok_or(too_many)?;
            taken_until[register] = last_use[index].saturating_add(1);
            instructions.push(Instruction { action, register });
        }
        Ok(Self { instructions, writes_bools: false })
    }

    pub(super) fn is_identity(&self) -> bool {
        matches!(self.instructions[..], [Instruction { action: Action::Load(Source::Accumulator), .. }])
    }

    /// The number of functions applied to each element.
    pub(crate) fn operations(&self) -> usize {
        self.instructions.iter().filter(|i| matches!(i.action, Action::Apply(..))).count()
    }

    /// Roughly the cycles that a vector of elements takes.
    pub(crate) fn cycles(&self) -> usize {
        use super::Unary::{Erf, Exp, Gelu, GeluTanh, Log, Sigmoid, Tanh};
        let cycles = |instruction: &Instruction| match instruction.action {
            Action::Apply(Function::Unary(Exp | Log | Tanh | Sigmoid | Erf | Gelu | GeluTanh), _) => 12,
            Action::Constant(_) => 0,
            _ => 2,
        };
        self.instructions.iter().map(cycles).sum::<usize>().max(1)
    }
}
