//! One op as a superstep: an exchange that brings each tile its operands, and a vertex on each.

use std::cmp::Reverse;

use ir_core::{DType, Shape, TensorType};
use ops::{Function, Op, View};
use regions::IndexBox;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::Lowering;
use super::shared_weights::SharedWeight;
use super::value::{Form, ValueId};
use crate::grid::Grid;
use crate::plan::{Residency, Task};
use crate::{
    Block, Codelet, Contents, Culprit, Error, Message, Overflow, Peak, Place, Recipients, Share, Step,
    TileUse, Variable, Vertex,
};

impl Lowering<'_> {
    /// Adds the steps that compute an op, like `step`, and gives its outputs these names.
    pub(super) fn compute(
        &mut self,
        step: Step,
        op: &Op,
        inputs: &[ValueId],
        names: &[&str],
        shared: Option<SharedWeight>,
    ) -> Result<Vec<ValueId>, Error> {
        let types: Vec<_> = inputs.iter().map(|&input| self[input].ty.clone()).collect();
        let task = Task::new(op, &types)?;
        let (results, ipu) = (task.signature.outputs(), step.ipu);
        if results.iter().all(|ty| ty.byte_len() == 0) {
            return Ok(results
                .iter()
                .zip(names)
                .map(|(ty, name)| self.join(name, &[], 0, ty, ipu))
                .collect());
        }
        let work = self.choose_grid(&task, inputs, ipu, shared)?;
        let Some(reduction) = task.reduction.as_ref().filter(|_| work.counts[0] > 1) else {
            let axes: Vec<_> = (0..work.shape.len()).map(|axis| axis.checked_sub(1)).collect();
            let outputs =
                results.iter().zip(names).map(|(ty, &name)| (name, ty, work.moved(&ty.shape, &axes)));
            let outputs =
                outputs.map(|(name, ty, grid)| (name, ty, grid.expect("the work has the output's axes")));
            return self.superstep(step, &task, &work, inputs, outputs.collect());
        };

        let (result, mut stacked) = (&results[0], work.clone());
        if reduction.rounds_partial_results() {
            let wide = self.compute(step.clone(), &Function::Cast(DType::F32).into(), inputs, names, None)?;
            let reduced = self.compute(step.clone(), op, &wide, names, None)?;
            return self.compute(step, &Function::Cast(result.dtype).into(), &reduced, names, None);
        }
        stacked.shape[0] = work.counts[0];
        let (name, ty) =
            (format!("{} (partial)", names[0]), TensorType::new(reduction.dtype, &stacked.shape));
        let partials = self.superstep(step.clone(), &task, &work, inputs, vec![(&name, &ty, stacked)])?;
        let step = Step { op: format!("{} (merge)", step.op.trim_end_matches(" (merge)")), ..step };
        let mut merged = self.compute(step.clone(), &reduction.merge(), &partials, names, None)?;
        if reduction.dtype.size() != result.dtype.size() {
            merged = self.compute(step, &Function::Cast(result.dtype).into(), &merged, names, None)?;
        }
        Ok(vec![self.view(merged[0], &View::Reshape(result.shape.clone()), result)])
    }

    /// The cheapest of the planner's own grid and those that leave an input where it is.
    fn choose_grid(
        &mut self,
        task: &Task<'_>,
        inputs: &[ValueId],
        ipu: usize,
        shared: Option<SharedWeight>,
    ) -> Result<Grid, Error> {
        let residency =
            |&input| if self.is_unplaced(input) { Residency::Unplaced } else { Residency::Remote };
        let residencies: Vec<_> = inputs.iter().map(residency).collect();
        if let Some(shared) = shared {
            let counts = self.planner.best_with(task, &residencies, &shared.second_reader(task)?);
            return Ok(self.free_grid(&task.shape, counts, ipu));
        }
        let (counts, mut lowest) = self.planner.best(task, &residencies);
        let mut best = self.free_grid(&task.shape, counts, ipu);

        let follow = |(input, &value)| self.grid_of(value)?.moved(&task.shape, &task.axes_of(input));
        let followed: Vec<_> = inputs.iter().enumerate().map(follow).collect();
        for grid in followed.iter().flatten().filter(|grid| !grid.tiles.is_empty()) {
            let residency = |(own, &otherwise): (&Option<Grid>, _)| {
                if own.as_ref() == Some(grid) { Residency::Local } else { otherwise }
            };
            let residencies: Vec<_> = followed.iter().zip(&residencies).map(residency).collect();
            if let Some(cost) = self.planner.cost_on(task, grid, &residencies).filter(|&cost| cost < lowest) {
                (best, lowest) = (grid.clone(), cost);
            }
        }
        Ok(best)
    }

    fn superstep(
        &mut self,
        mut step: Step,
        task: &Task<'_>,
        work: &Grid,
        inputs: &[ValueId],
        outputs: Vec<(&str, &TensorType, Grid)>,
    ) -> Result<Vec<ValueId>, Error> {
        let (mut boxes, mut scratch) = (Vec::new(), Vec::new());
        for (window, &tile) in work.windows().zip(&work.tiles) {
            let uncut =
                || ops::Error::Unsupported(format!("cutting {} on several axes at once", step.describe()));
            let (codelet, taken) = task.chunk(&window).ok_or_else(uncut)?;
            if codelet.bytes() > self.machine().tile_bytes {
                let names = inputs
                    .iter()
                    .map(|&input| &*self[input].name)
                    .chain(outputs.iter().map(|output| output.0));
                return Err(self.too_large(&step, task, work, &Vec::from_iter(names)));
            }
            let (codelet, scratch_bytes) =
                self.add_codelet(codelet).map_err(|error| error.at(step.describe()))?;
            step.vertices.push(Vertex { tile, codelet, inputs: SmallVec::new(), outputs: SmallVec::new() });
            boxes.push(taken);
            scratch.push(Share { tile, address: 0, bytes: scratch_bytes });
        }
        for (input, &value) in inputs.iter().enumerate() {
            self.bring(&mut step, value, boxes.iter().map(|taken| &taken[input]));
        }

        let mut results = Vec::new();
        let first = self.program.variables.len();
        for (name, ty, grid) in outputs {
            let variable = self.add_variable(name, Contents::Tensor, ty.dtype, grid);
            results.push(self.add_value(name, ty, step.ipu, Form::Stored(variable)));
        }
        if scratch.iter().any(|share| share.bytes > 0) {
            self.add_buffer(format!("{} (scratch)", step.node), 1, scratch);
        }
        for (share, vertex) in (0..).zip(&mut step.vertices) {
            let variables = first as u32..self.program.variables.len() as u32;
            vertex.outputs.extend(variables.map(|variable| Place { variable, share }));
        }
        self.add_step(step);
        Ok(results)
    }

    /// Gives each vertex of a step its box of a value as a further input. One that lies on the vertex's tile is
    /// read there, and any other is received into a buffer.
    pub(super) fn bring<'w>(
        &mut self,
        step: &mut Step,
        value: ValueId,
        boxes: impl Iterator<Item = &'w IndexBox>,
    ) {
        let (mut numbers, mut groups) = (FxHashMap::default(), Vec::<(&IndexBox, Vec<usize>)>::new());
        for (vertex, window) in boxes.enumerate() {
            let number = *numbers.entry(window).or_insert(groups.len());
            groups.extend((number == groups.len()).then_some((window, Vec::new())));
            groups[number].1.push(vertex);
        }
        if self.is_unplaced(value) {
            let tiles =
                |vertices: &[usize]| vertices.iter().map(|&vertex| step.vertices[vertex].tile).collect();
            self.place_with_readers(
                value,
                &groups.iter().map(|(window, readers)| (*window, tiles(readers))).collect::<Vec<_>>(),
            );
        }

        let size = self[value].ty.dtype.size();
        let buffer = self.add_buffer(format!("{} (received)", self[value].name), size, Vec::new());
        for (window, readers) in groups {
            let (blocks, shape): (_, Shape) = (self.blocks(value, window), window.shape());
            let (bytes, nest, mut places) =
                (shape.element_count() * size, self.nests.dense(shape.element_count()), Vec::new());
            for reader in readers {
                let vertex = &mut step.vertices[reader];
                vertex.inputs.push(match blocks[..] {
                    [] => None,
                    [block] if self.program.share(block.place).tile == vertex.tile => Some(block),
                    _ => {
                        let shares = &mut self.program.variables[buffer].shares;
                        let place = Place { variable: buffer as u32, share: shares.len() as u32 };
                        shares.push(Share { tile: vertex.tile, address: 0, bytes });
                        places.push(place);
                        Some(Block { place, from: 0, to: 0, nest })
                    }
                });
            }
            if !places.is_empty() {
                step.messages.push(Message { bytes, blocks, to: Recipients::Tiles(places) });
            }
        }
        if self.program.variables.last().is_some_and(|last| last.grid.is_none() && last.shares.is_empty()) {
            self.program.variables.pop();
        }
    }

    fn add_buffer(&mut self, name: String, element_bytes: usize, shares: Vec<Share>) -> usize {
        self.program.variables.push(Variable {
            name,
            contents: Contents::Buffer,
            element_bytes,
            grid: None,
            shares,
        });
        self.program.variables.len() - 1
    }

    /// A codelet's number, and the scratch that it needs.
    pub(super) fn add_codelet(&mut self, codelet: Codelet) -> Result<(u32, usize), ops::Error> {
        if let Some(&known) = self.codelets.get(&codelet) {
            return Ok(known);
        }
        let added = (self.program.codelets.len() as u32, crate::simulator::scratch_bytes(&codelet)?);
        self.program.codelets.push(codelet.clone());
        self.codelets.insert(codelet, added);
        Ok(added)
    }

    /// The refusal of an op whose operands alone overflow some of its tiles.
    fn too_large(&self, step: &Step, task: &Task<'_>, work: &Grid, names: &[&str]) -> Error {
        let (machine, ipus) = (self.machine(), self.program.options.ipus);
        let (mut tiles, mut peaks) = (vec![TileUse::default(); ipus * machine.tiles], Vec::new());
        for (window, &tile) in work.windows().zip(&work.tiles) {
            let Some((codelet, _)) = task.chunk(&window) else { continue };
            tiles[tile as usize].data_bytes = codelet.bytes();
            if codelet.bytes() > machine.tile_bytes {
                let sizes = codelet.inputs.iter().chain(&codelet.outputs).map(TensorType::byte_len);
                let variables = names.iter().map(|&name| name.into()).zip(sizes).collect();
                peaks.push((codelet.bytes(), Peak::new(machine, tile as usize, step.describe(), variables)));
            }
        }
        let (needed_bytes, peak) =
            peaks.iter().min_by_key(|(bytes, _)| Reverse(bytes)).cloned().unwrap_or_default();
        let culprits = Culprit::among(peaks.into_iter().map(|(_, peak)| peak));
        Box::new(Overflow {
            peak,
            needed_bytes,
            tile_bytes: machine.tile_bytes,
            is_one_vertex: true,
            ipus,
            tiles,
            culprits,
        })
        .into()
    }
}
