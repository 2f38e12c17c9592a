//! The bodies of branches and loops.
//!
//! Each is a plan of its own, checked as any other, whose arena is its step's scratch. But the buffers of what
//! it captures, carries and returns are lent by the step: they are the step's own operands, where those lie.
//! The body's check sees them as distinct bytes past its arena, and proves that it leaves the captured ones
//! intact. The outer check proves that the step's outputs and scratch overlap nothing else.

use std::cell::RefCell;
use std::sync::Arc;

use ir_core::{Layout, OpId, TensorId};
use ops::{Control, Flow, Graph, OpKind};
use rustc_hash::FxHashMap;
use transforms::{Budget, Layouts, PassLog, State, Storage, Weight};

use super::{Options, Plan};
use crate::Error;
use crate::lower::{Action, Argument, Form, Lowered, WeightSource};

/// The operand of a step that one of its body's buffers really is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Lender {
    Input(usize),
    Output(usize),
}

/// Each buffer that is lent, by the tensor that names it.
pub(crate) type Loans = Vec<(TensorId, Lender)>;

#[derive(Debug)]
pub(crate) struct Bodies {
    pub(crate) flow: Flow,
    pub(crate) plans: Vec<Plan>,
}

impl Bodies {
    /// Branches share their bytes.
    pub(crate) fn scratch_bytes(&self) -> usize {
        self.plans.iter().map(|plan| plan.arena.own_bytes).max().unwrap_or_default()
    }
}

/// Plans each op's bodies once, however often its layouts are asked about.
pub(crate) struct BodyPlanner {
    options: Options,
    planned: RefCell<FxHashMap<Control, Arc<Bodies>>>,
}

impl BodyPlanner {
    pub(crate) fn new(outer: &Options) -> Self {
        let mut options = Options::new(outer.machine.clone());
        options.weights = outer.weights.clone();
        // What a body may take is not known until the rest is planned, so any budget gets its least.
        options.budget = if matches!(outer.budget, Budget::Bytes(_)) { Budget::Min } else { outer.budget };
        options.storage.scheduler = outer.storage.scheduler.clone();
        Self { options, planned: RefCell::default() }
    }

    /// Plans ahead, because a pass that asks about an op does not pass on why it cannot run.
    pub(crate) fn plan_all(&self, graph: &Graph) -> Result<(), Error> {
        graph.nodes().try_for_each(|(_, node)| match node.op().kind() {
            OpKind::Control(control) => self.bodies(control).map(drop),
            _ => Ok(()),
        })
    }

    fn bodies(&self, control: &Control) -> Result<Arc<Bodies>, Error> {
        if let Some(bodies) = self.planned.borrow().get(control) {
            return Ok(Arc::clone(bodies));
        }
        let plans = control.bodies().iter().map(|body| self.plan(control.flow(), body.clone()));
        let bodies = Arc::new(Bodies { flow: control.flow(), plans: plans.collect::<Result<_, _>>()? });
        self.planned.borrow_mut().insert(control.clone(), Arc::clone(&bodies));
        Ok(bodies)
    }

    /// Carried values are states. So are captured ones, each its own next value, which keeps them intact and in place.
    fn plan(&self, flow: Flow, mut body: Graph) -> Result<Plan, Error> {
        let (mut options, inputs) = (self.options.clone(), body.inputs().to_vec());
        let (own, captured) = inputs.split_at(flow.body_inputs());
        let results = body.outputs().to_vec();
        let mut loans = Loans::new();
        for (position, (&input, output)) in own.iter().skip(1).zip(&results).enumerate() {
            options.storage.states.push(State::new(&output.name, input));
            loans.push((input, Lender::Output(position)));
        }
        for (position, &input) in (flow.op_inputs()..).zip(captured) {
            let mut name = format!("captured {position}");
            while results.iter().any(|output| output.name == name) {
                name.push('\'');
            }
            body.add_output(&name, input)?;
            options.storage.states.push(State::new(name, input));
            loans.push((input, Lender::Input(position)));
        }
        let lend = |graph: &Graph, storage: &Storage| {
            let mut loans = loans.clone();
            if let Some(&(moved, _)) =
                loans.iter().find(|&&(input, _)| filled(graph, storage, input) != Some(input))
            {
                return Err(Error::BadPlan(format!(
                    "{:?} does not stay where it is lent",
                    graph[moved].name()
                )));
            }
            // A branch writes its results straight into the step's outputs, where they fill their buffers.
            let returned = graph.outputs()[..if flow == Flow::If { results.len() } else { 0 }].iter();
            for (position, output) in returned.enumerate() {
                let buffer = filled(graph, storage, output.tensor);
                let free = buffer.filter(|buffer| loans.iter().all(|(lent, _)| lent != buffer));
                loans.extend(free.map(|buffer| (buffer, Lender::Output(position))));
            }
            Ok(loans)
        };
        Plan::with_loans(body, &options, &mut PassLog::default(), &lend)
    }

    /// The step for a branch or a loop, if its operands are in row-major order.
    pub(crate) fn lower(
        &self,
        graph: &Graph,
        op: OpId,
        control: &Control,
        layouts: &Layouts,
    ) -> Result<Option<Lowered>, Error> {
        let flow = control.flow();
        let is_read = |input: usize| {
            let is_used =
                |body: &Graph| body[body.inputs()[input + flow.body_inputs() - flow.op_inputs()]].is_used();
            input < flow.op_inputs() || control.bodies().iter().any(is_used)
        };
        let argument = |(input, &tensor)| {
            let form = match Weight::of(graph, tensor) {
                Some(_) => Form::Weight { source: WeightSource::Dense, aligned: true },
                None if layouts.overwritten == Some(input) => Form::Overwritten,
                None => Form::Arena,
            };
            Argument { input, form }
        };
        let read = graph[op].inputs().iter().enumerate().filter(|&(input, _)| is_read(input));
        let lowered = Lowered {
            action: Action::Bodies(self.bodies(control)?),
            arguments: read.map(argument).collect(),
        };
        Ok(layouts.inputs.iter().chain(&layouts.outputs).all(Layout::is_dense).then_some(lowered))
    }
}

/// The buffer that a tensor fills in row-major order, if it fills one.
fn filled(graph: &Graph, storage: &Storage, tensor: TensorId) -> Option<TensorId> {
    let (home, ty) = (storage.location(tensor)?, graph[tensor].ty());
    let whole = graph[home.buffer].ty();
    (home.layout == Layout::dense(&ty.shape) && whole.byte_len() == ty.byte_len()).then_some(home.buffer)
}
