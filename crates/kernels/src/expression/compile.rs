//! From an expression to instructions on a few registers.

use tensor::DType;

use super::nodes::{Expression, Function, Node, Source, Value};
use super::requantise::Requantiser;
use crate::View;
use crate::error::{Error, Result, ensure};
use crate::list::{List, list};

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
    /// Whether no other instruction writes that register.
    pub(super) is_sole_writer: bool,
}

/// A compiled expression. The last instruction gives the result.
#[derive(Clone, Debug)]
pub(crate) struct Code {
    pub(super) instructions: List<Instruction>,
    pub(super) output: DType,
    /// Does the same in one pass, if the expression has that form.
    pub(super) requantiser: Option<Requantiser>,
}

impl Expression {
    /// The expression's nodes, checked, with one node for each input and only those that the result needs.
    pub(super) fn tidied(&self, inputs: usize) -> Result<List<Node>> {
        if inputs > Self::MAX_INPUTS {
            return Err(Error::ExpressionTooLarge { what: "inputs", limit: Self::MAX_INPUTS });
        }
        let nodes = if self.nodes.is_empty() { &[Node::Input(0)] } else { &self.nodes[..] };
        for (index, node) in nodes.iter().enumerate() {
            match node {
                Node::Input(input) => {
                    ensure!(*input < inputs, "the expression reads input {input} of {inputs}")
                }
                Node::Apply(Function::Quantise(to), _) if !to.is_integer() || to.size() > 2 => {
                    return Err(Error::Invalid(alloc::format!("an expression cannot quantise to {to}")));
                }
                Node::Apply(_, operands) => {
                    ensure!(
                        operands.iter().all(|value| value.0 < index),
                        "a value is from another expression"
                    );
                }
                Node::Constant(_) => {}
            }
        }
        Ok(needed(nodes))
    }
}

/// Drops what the last node does not need, and moves each input and constant to just before its first use.
pub(super) fn needed(nodes: &[Node]) -> List<Node> {
    let result = nodes.len() - 1;
    let mut live = list![false; nodes.len()];
    live[result] = true;
    for (index, node) in nodes.iter().enumerate().rev() {
        if let (true, Node::Apply(_, operands)) = (live[index], node) {
            operands.iter().for_each(|value| live[value.0] = true);
        }
    }
    let (mut kept, mut moved) = (List::new(), list![None; nodes.len()]);
    let mut inputs = [None; Expression::MAX_INPUTS];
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
    if kept.is_empty() { list![nodes[result]] } else { kept }
}

impl Code {
    /// Compiles an expression whose inputs are the operands from slot 1 on.
    pub(crate) fn new(expression: &Expression, inputs: &[View], output: DType) -> Result<Self> {
        Self::from_nodes(expression.tidied(inputs.len())?, &Source::of(inputs, 1), output)
    }

    pub(super) fn from_nodes(mut nodes: List<Node>, sources: &[Source], output: DType) -> Result<Self> {
        let is_cast = matches!(nodes.last(), Some(Node::Apply(Function::Cast(to) | Function::Quantise(to), _)) if *to == output);
        if !output.is_float() && output != DType::Bool && !is_cast {
            let result = Value(nodes.len() - 1);
            nodes.push(Node::Apply(Function::Cast(output), [result; 3]));
        }
        let instructions =
            Self::allocate(&nodes, sources, true).or_else(|_| Self::allocate(&nodes, sources, false))?;
        Ok(Self { instructions, output, requantiser: Requantiser::new(&nodes, sources, output) })
    }

    /// With `keeps_inputs`, each input has a register to itself.
    fn allocate(nodes: &[Node], sources: &[Source], keeps_inputs: bool) -> Result<List<Instruction>> {
        let mut last_use = list![usize::MAX; nodes.len()];
        for (index, node) in nodes.iter().enumerate() {
            if let Node::Apply(_, operands) = node {
                operands.iter().for_each(|value| last_use[value.0] = index);
            }
        }
        let mut taken_until = [0; Expression::MAX_LIVE];
        let mut instructions: List<Instruction> = List::new();
        for (index, node) in nodes.iter().enumerate() {
            let action = match *node {
                Node::Input(input) => Action::Load(sources[input]),
                Node::Constant(value) => Action::Constant(value.get()),
                Node::Apply(function, of) => Action::Apply(function, of.map(|v| instructions[v.0].register)),
            };
            // A result never takes an operand's register: a constant there is read again and again.
            let too_many = Error::ExpressionTooLarge { what: "values at once", limit: Expression::MAX_LIVE };
            let is_sole_writer = keeps_inputs && matches!(action, Action::Load(_));
            let is_free = |&until: &usize| until <= if is_sole_writer { 0 } else { index };
            let register = taken_until.iter().position(is_free).ok_or(too_many)?;
            taken_until[register] =
                if is_sole_writer { usize::MAX } else { last_use[index].saturating_add(1) };
            instructions.push(Instruction { action, register, is_sole_writer });
        }
        Ok(instructions)
    }

    pub(super) fn is_identity(&self) -> bool {
        self.output == DType::F32
            && matches!(
                self.instructions[..],
                [Instruction { action: Action::Load(Source::Accumulator), .. }]
            )
    }

    /// The number of functions applied to each element.
    pub(crate) fn operations(&self) -> usize {
        self.instructions.iter().filter(|i| matches!(i.action, Action::Apply(..))).count()
    }

    /// Roughly the cycles that a vector of elements takes.
    pub(crate) fn cycles(&self) -> usize {
        use super::nodes::Unary::{Cos, Erf, Exp, Gelu, GeluTanh, Log, Sigmoid, Silu, Sin, Tanh};
        let cycles = |instruction: &Instruction| match instruction.action {
            Action::Apply(
                Function::Unary(Exp | Log | Tanh | Sigmoid | Erf | Gelu | GeluTanh | Silu | Sin | Cos),
                _,
            ) => 12,
            Action::Apply(Function::Binary(super::nodes::Binary::Pow), _) => 120,
            Action::Apply(Function::Quantise(_), _) => 4,
            Action::Constant(_) => 0,
            _ => 2,
        };
        self.instructions.iter().map(cycles).sum::<usize>().max(1)
    }
}
