//! Adding up gradients on the tiles, and the update that follows.

use ir_core::{Data, Layout, Placement, TensorId, TensorType};
use ops::Function;
use regions::IndexBox;
use rustc_hash::FxHashMap;

use super::value::{Form, ValueId};
use super::{Body, Lowering, ipu_of};
use crate::program::Part;
use crate::training::TrainingGraphs;
use crate::{Contents, Error, Recipients, Step, Trained, Update};

impl Lowering<'_> {
    /// The variable that a value, which is no view, lies in. If it has no tiles yet, it gets some.
    pub(super) fn variable_of(&mut self, value: ValueId) -> usize {
        if matches!(self[value].form, Form::Unplaced(..)) {
            let grid = self.even_grid(&self[value].ty, self[value].ipu);
            self.place(value, &grid);
        }
        let Form::Stored(variable) = self[value].form else { unreachable!("it is no view") };
        variable
    }

    /// A variable that starts as zeros and stays on its tiles, which are those of `like` if a grid can tell.
    fn zeros(&mut self, name: &str, like: ValueId) -> Result<ValueId, Error> {
        let (ty, ipu) = (self[like].ty.clone(), self[like].ipu);
        let zeros = self.add_value(name, &ty, ipu, Form::Unplaced(zero_contents(&ty)?, None));
        if let Some(grid) = self.grid_of(like) {
            self.place(zeros, &grid);
        }
        Ok(zeros)
    }

    fn store(&mut self, target: ValueId, value: ValueId) {
        let variable = self.variable_of(target);
        let messages = self.fill(variable, value);
        self.add_step(Step { messages, ..Step::new("Store", &self[target].name, self[target].ipu) });
    }

    /// Adds a tensor to its sum if it is a gradient, so that it need not outlive its last reader.
    pub(super) fn add_up(&mut self, tensor: TensorId) -> Result<(), Error> {
        let graph = self.ir.main();
        let Some(training) = self.training.filter(|_| graph.tensor(tensor).is_ok_and(|own| own.is_output()))
        else {
            return Ok(());
        };
        for (output, &(parameter, _)) in graph.outputs()[1..].iter().zip(training.backward.trained()) {
            if output.tensor == tensor && !self.sums.contains_key(&parameter) {
                let gradient = self.value(graph, tensor, ipu_of(self.location(tensor)))?;
                let name = format!("{}.sum", graph[parameter].name());
                let sum = self.zeros(&name, gradient)?;
                let step = Step::new("Add", &name, self[sum].ipu);
                let total = self.compute(step, &Function::Add.into(), &[sum, gradient], &[&name], None)?[0];
                self.store(sum, total);
                self.sums.insert(parameter, sum);
            }
        }
        Ok(())
    }

    /// Lowers the update of each tensor on the IPU that has its sum.
    pub(super) fn update(&mut self, training: &TrainingGraphs) -> Result<Update, Error> {
        let (main, mut graph) = (self.ir.main(), training.update.graph.clone());
        // One that is constant has no op to follow.
        for output in &main.outputs()[1..] {
            self.body = Body::Stage(self.stage_of(self.location(output.tensor)));
            self.add_up(output.tensor)?;
        }
        let trained = training.backward.trained();
        let states = training.update.states.chunks(training.update.states.len() / trained.len());
        let (mut inputs, mut owners, mut holders) = (FxHashMap::default(), FxHashMap::default(), Vec::new());
        for (number, (states, &(parameter, _))) in states.clone().zip(trained).enumerate() {
            let sum = self.sums[&parameter];
            let own = self.value(main, parameter, self[sum].ipu)?;
            let others = (0..self.program.options.ipus).filter_map(|ipu| self.weights.get(&(parameter, ipu)));
            let mut parts =
                vec![[own].into_iter().chain(others.copied().filter(|&other| other != own)).collect()];
            for moment in &states[1..states.len() - 1] {
                parts.push(vec![self.zeros(graph[moment.input].name(), own)?]);
            }
            parts.push(vec![sum]);
            inputs.extend(
                states.iter().zip(&parts).map(|(state, copies): (_, &Vec<_>)| (state.input, copies[0])),
            );
            owners.extend(states.iter().map(|state| (state.input, number)));
            holders.push(parts);
        }
        let mut rates = Vec::new();
        for &rate in &training.update.rates {
            let (name, ty) = (graph[rate].name(), graph[rate].ty());
            let value = self.add_value(name, ty, 0, Form::Unplaced(zero_contents(ty)?, None));
            inputs.insert(rate, value);
            rates.push(self.variable_of(value));
        }

        // The ops of each tensor, after those that all share.
        let mut groups = vec![Vec::new(); 1 + trained.len()];
        for op in graph.topological_order() {
            let owner = graph[op].inputs().iter().find_map(|input| owners.get(input)).copied();
            owners.extend(graph[op].outputs().iter().filter_map(|&output| Some((output, owner?))));
            let ipu = owner.map_or(0, |owner| self[holders[owner][0][0]].ipu);
            graph.set_placement(op, Placement::default().with_virtual_graph(ipu as u32))?;
            groups[owner.map_or(0, |owner| owner + 1)].push(op);
        }
        // The two graphs' ids would clash.
        (self.tensors, self.weights) = (inputs, FxHashMap::default());
        self.body = Body::Function(self.program.functions.len());
        self.program.functions.push(Vec::new());
        let mut results = graph.outputs().iter();
        for (group, parts) in groups.into_iter().zip([&Vec::new()].into_iter().chain(&holders)) {
            for op in group {
                let values = self.op(&graph, op)?;
                self.tensors.extend(graph[op].outputs().iter().copied().zip(values));
            }
            for (part, (copies, result)) in parts.iter().zip(&mut results).enumerate() {
                let ipu = self[copies[0]].ipu;
                let value = match part + 1 == parts.len() {
                    true => self.zero_like(copies[0])?,
                    false => self.value(&graph, result.tensor, ipu)?,
                };
                copies.iter().for_each(|&copy| self.store(copy, value));
            }
        }

        let tensors = holders.into_iter().zip(trained).map(|(parts, (parameter, initial))| {
            let parts = parts.into_iter().map(|copies| Part {
                variables: copies.iter().map(|&copy| self.variable_of(copy)).collect(),
                download: self.message(
                    copies[0],
                    &IndexBox::full(&initial.ty().shape),
                    Recipients::Output(0),
                ),
            });
            Trained { name: main[*parameter].name().into(), initial: initial.clone(), parts: parts.collect() }
        });
        let (tensors, classes) = (tensors.collect(), training.backward.classes());
        let (actions, mut steps) = (self.program.functions.pop().unwrap_or_default(), Vec::new());
        self.program.unroll(&actions, false, &mut steps);
        Ok(Update { steps, tensors, classes, rates })
    }

    /// One zero, broadcast.
    fn zero_like(&mut self, like: ValueId) -> Result<ValueId, Error> {
        let (ty, ipu) = (self[like].ty.clone(), self[like].ipu);
        let one = TensorType::new(ty.dtype, []);
        let zero = self.add_value("zero", &one, ipu, Form::Unplaced(zero_contents(&one)?, None));
        Ok(self.view(zero, &ops::View::Expand(ty.shape.clone()), &ty))
    }
}

fn zero_contents(ty: &TensorType) -> Result<Contents, Error> {
    let zero: Data = Data::from_scalars(TensorType::new(ty.dtype, []), [])?;
    Ok(Contents::Weight(
        zero,
        Layout::dense([]).broadcast(&ty.shape).expect("a scalar broadcasts to any shape"),
    ))
}
