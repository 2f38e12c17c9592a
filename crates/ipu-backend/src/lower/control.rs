//! Branches and loops. Each body is lowered once, as a function that reads what it captures where that lies.

use std::mem;

use aliases::Aliases;
use ir_core::{Data, Layout, Placement, TensorType};
use ops::{Control, Flow, Function, Graph};
use regions::IndexBox;
use smallvec::{SmallVec, smallvec};
use topocons::TopoCons;

use super::value::{Form, ValueId};
use super::{Body, Lowering, schedule};
use crate::{Action, Codelet, Contents, Error, Message, Place, Recipients, Step, Vertex, Work};

impl Lowering<'_> {
    pub(super) fn control(
        &mut self,
        step: &Step,
        control: &Control,
        inputs: &[ValueId],
        names: &[&str],
    ) -> Result<Vec<ValueId>, Error> {
        let (given, captured) = inputs.split_at(control.flow().op_inputs());
        match control.bodies() {
            [then, otherwise] => self.branch(step, [then, otherwise], given[0], captured, names),
            bodies => self.repeat(step, (control.flow(), &bodies[0]), given, captured, names),
        }
    }

    fn branch(
        &mut self,
        step: &Step,
        bodies: [&Graph; 2],
        condition: ValueId,
        captured: &[ValueId],
        names: &[&str],
    ) -> Result<Vec<ValueId>, Error> {
        let (test, mut branches) = (self.test(step, condition), [0; 2]);
        let types = bodies[0].outputs().iter().map(|output| bodies[0][output.tensor].ty());
        let results = Vec::from_iter(types.zip(names).map(|(ty, name)| self.declare(name, ty, step.ipu)));
        for (number, body) in branches.iter_mut().zip(bodies) {
            *number = self.in_function(|own| {
                let values = own.inline(body, captured, step.ipu)?;
                let messages = own.assignments(&results, &values);
                own.add_step(Step { messages, ..step.part("results") });
                Ok(())
            })?;
        }
        self.add_action(Action::If { test, branches });
        Ok(results)
    }

    fn repeat(
        &mut self,
        step: &Step,
        (flow, body): (Flow, &Graph),
        first: &[ValueId],
        captured: &[ValueId],
        names: &[&str],
    ) -> Result<Vec<ValueId>, Error> {
        let (start, ipu) = (self.add_step(step.part("start")), step.ipu);
        let zero = self.constant(Data::scalar(0i64), ipu);
        let mut states = vec![self.declare(&format!("{} (trip)", step.node), &self[zero].ty.clone(), ipu)];
        states.extend(
            first.iter().zip(names).map(|(&value, name)| self.declare(name, &self[value].ty.clone(), ipu)),
        );
        let (trip, mut stacks) = (states[0], Vec::new());

        let function = self.in_function(|own| {
            let mut values = own.inline(body, &[&states, captured].concat(), ipu)?;
            if let Flow::For { trips, carried } = flow {
                for (row, name) in values.split_off(carried).into_iter().zip(&names[carried..]) {
                    let ty = TensorType::new(own[row].ty.dtype, [&[trips], &own[row].ty.shape[..]].concat());
                    stacks.push(own.declare(name, &ty, ipu));
                    own.stack(step.part("stack"), stacks[stacks.len() - 1], row, trip)?;
                }
            }
            let one = own.constant(Data::scalar(1i64), ipu);
            let next =
                own.compute(step.part("count"), &Function::Add.into(), &[trip, one], &[&step.node], None)?;
            own.carry(step, &states, [next, values].concat());
            Ok(())
        })?;

        self.program.steps[start].messages = self.assignments(&states, &[&[zero], first].concat());
        self.program.steps[start].fills = stacks.iter().filter_map(|&stack| self.stored(stack)).collect();
        let action = match flow {
            Flow::For { trips, .. } => Action::Repeat { trips, body: function },
            _ => Action::While { test: self.test(step, states[states.len() - 1]), body: function },
        };
        self.add_action(action);
        Ok([&states[1..], &stacks].concat())
    }

    /// Adds a function with the steps that `build` adds, and gives its number.
    fn in_function(&mut self, build: impl FnOnce(&mut Self) -> Result<(), Error>) -> Result<usize, Error> {
        let number = self.program.functions.len();
        self.program.functions.push(Vec::new());
        let caller = mem::replace(&mut self.body, Body::Function(number));
        build(self)?;
        self.body = caller;
        Ok(number)
    }

    /// Adds the steps of a body, all on one IPU, and gives its results.
    fn inline(&mut self, body: &Graph, arguments: &[ValueId], ipu: usize) -> Result<Vec<ValueId>, Error> {
        let (mut body, placement) = (body.clone(), Placement::default().with_virtual_graph(ipu as u32));
        body.ops_since(0).into_iter().try_for_each(|op| body.set_placement(op, placement))?;
        // A body stands alone, so its ids would clash with those around it.
        let tensors = body.inputs().iter().copied().zip(arguments.iter().copied()).collect();
        let outer = (mem::replace(&mut self.tensors, tensors), mem::take(&mut self.weights));
        for op in schedule(&Aliases::new(&body)?, &TopoCons::new())? {
            self.define(&body, op)?;
        }
        let results = body.outputs().iter().map(|output| self.value(&body, output.tensor, ipu)).collect();
        (self.tensors, self.weights) = outer;
        results
    }

    /// A step that is in no body yet.
    fn test(&mut self, step: &Step, condition: ValueId) -> usize {
        let messages =
            vec![self.message(condition, &IndexBox::full(&self[condition].ty.shape), Recipients::Control)];
        self.program.steps.push(Step { messages, ..step.part("test") });
        self.program.steps.len() - 1
    }

    /// A variable that several steps may write. It gets its tiles from its first reader or writer.
    fn declare(&mut self, name: &str, ty: &TensorType, ipu: usize) -> ValueId {
        if ty.byte_len() == 0 {
            return self.join(name, &[], 0, ty, ipu);
        }
        self.add_value(name, ty, ipu, Form::Unplaced(Contents::Tensor, None))
    }

    fn constant(&mut self, value: Data, ipu: usize) -> ValueId {
        let (ty, layout) = (value.ty().clone(), Layout::dense(&value.ty().shape));
        self.add_value("constant", &ty, ipu, Form::Unplaced(Contents::Weight(value, layout), None))
    }

    /// The variable of what was [declared](Self::declare), unless that is empty.
    fn stored(&mut self, declared: ValueId) -> Option<usize> {
        (self[declared].ty.byte_len() > 0).then(|| self.variable_of(declared))
    }

    fn assignments(&mut self, targets: &[ValueId], values: &[ValueId]) -> Vec<Message> {
        let mut messages = Vec::new();
        for (&target, &value) in targets.iter().zip(values).filter(|(target, value)| target != value) {
            // What lies alike is copied within each tile.
            self.grid_of(value).iter().for_each(|grid| self.place(target, grid));
            if let Some(variable) = self.stored(target) {
                messages.extend(self.fill(variable, value));
            }
        }
        messages
    }

    /// Gives a loop's states their next values. They all change at once, so a value that lies in one is first set aside.
    fn carry(&mut self, step: &Step, states: &[ValueId], mut next: Vec<ValueId>) {
        let mut held = Vec::new();
        for (value, _) in next.iter_mut().zip(states).filter(|(value, state)| **value != **state) {
            let blocks = self.blocks(*value, &IndexBox::full(&self[*value].ty.shape));
            let is_read = |&state: &ValueId| matches!(self[state].form, Form::Stored(own) if blocks.iter().any(|block| block.place.variable as usize == own));
            if states.iter().any(is_read) {
                let (copy, messages) = self.duplicate(*value, &self[*value].name.clone(), step.ipu);
                *value = copy;
                held.extend(messages);
            }
        }
        if !held.is_empty() {
            self.add_step(Step { messages: held, ..step.part("hold") });
        }
        let messages = self.assignments(states, &next);
        self.add_step(Step { messages, ..step.part("carry") });
    }

    /// Writes a trip's row of a stack in place. An exchange cannot depend on the trip, so the row goes to all that may have it.
    fn stack(&mut self, mut step: Step, stack: ValueId, row: ValueId, trip: ValueId) -> Result<(), Error> {
        let (Some(variable), Some(grid)) = (self.stored(stack), self.grid_of(stack)) else { return Ok(()) };
        let (dtype, mut columns) = (self[row].ty.dtype, Vec::new());
        for ((share, window), &tile) in (0..).zip(grid.windows()).zip(&grid.tiles) {
            let shape = window.shape();
            let (codelet, _) = self.add_codelet(Codelet {
                work: Work::Stack { start: window[0].start },
                inputs: vec![TensorType::new(dtype, &shape[1..]), self[trip].ty.clone()],
                outputs: vec![TensorType::new(dtype, shape)],
            })?;
            let outputs = smallvec![Place { variable: variable as u32, share }];
            step.vertices.push(Vertex { tile, codelet, inputs: SmallVec::new(), outputs });
            columns.push(IndexBox::from(&window[1..]));
        }
        let scalar = IndexBox::full(&self[trip].ty.shape);
        self.bring(&mut step, row, columns.iter());
        self.bring(&mut step, trip, columns.iter().map(|_| &scalar));
        self.add_step(step);
        Ok(())
    }
}

impl Step {
    /// A step that does a part of the same node's work.
    fn part(&self, what: &str) -> Self {
        Self { op: format!("{} ({what})", self.op), ..self.clone() }
    }
}
