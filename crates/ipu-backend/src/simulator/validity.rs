//! Which variables each tile holds at present, so that a wrong program fails instead of giving wrong values.

use std::collections::BTreeMap;

use crate::{Place, Program};

#[derive(Debug)]
pub(super) struct ValidShares {
    /// For each share of each variable, whether it was written and has not been written over since.
    is_valid: Vec<Vec<bool>>,
    /// For each tile, those shares by their addresses.
    tiles: Vec<BTreeMap<usize, Place>>,
}

impl ValidShares {
    pub(super) fn new(program: &Program) -> Self {
        let is_valid = program.variables.iter().map(|variable| vec![false; variable.shares.len()]).collect();
        Self { is_valid, tiles: vec![BTreeMap::new(); program.tiles.len()] }
    }

    pub(super) fn write(&mut self, program: &Program, place: Place) {
        let share = program.share(place);
        let tile = &mut self.tiles[share.tile as usize];
        while let Some((&address, &old)) = tile.range(..share.address + share.bytes).next_back()
            && address + program.share(old).bytes > share.address
            && share.bytes > 0
        {
            self.is_valid[old.variable as usize][old.share as usize] = false;
            tile.remove(&address);
        }
        if share.bytes > 0 {
            tile.insert(share.address, place);
        }
        self.is_valid[place.variable as usize][place.share as usize] = true;
    }

    /// What is wrong with reading a share, if anything.
    pub(super) fn check(&self, program: &Program, place: Place) -> Result<(), String> {
        if self.is_valid[place.variable as usize][place.share as usize] {
            return Ok(());
        }
        let (name, tile) = (&program.variables[place.variable as usize].name, program.share(place).tile);
        Err(format!("reads {name:?} on tile {tile}, which does not hold it"))
    }
}

/// Programs that are broken on purpose.
#[cfg(test)]
mod tests {
    use ir_core::{DType, Data, TensorType};
    use ops::{Builder, Graph, MatMul, Softmax};

    use crate::{Error, Machine, Options, Program, Simulator};

    fn program() -> Program {
        let mut graph = Graph::new("test");
        let x = graph.add_input("x", TensorType::new(DType::F32, [16, 16])).unwrap();
        let mut builder = Builder::new(&mut graph);
        let product = builder.apply(MatMul, &[x, x]).unwrap();
        let y = builder.apply(Softmax { axis: 0, log: false }, &[product]).unwrap();
        graph.add_output("y", y).unwrap();
        let options = Options::new(Machine::MK2.with_tiles(8).with_tile_bytes(2048));
        Program::compile(&graph, &options, &mut Default::default()).unwrap()
    }

    fn run(program: Program) -> Result<Vec<Data>, Error> {
        let x = Data::new([16, 16], (0..256).map(|value| (value as f32).sin()).collect()).unwrap();
        Simulator::new(program.into(), 1)?.run(&[x])
    }

    /// Each message between tiles, by its step and its number there.
    fn exchanges(program: &Program) -> Vec<(usize, usize)> {
        let steps = program.steps.iter().enumerate().filter(|(_, step)| !step.vertices.is_empty());
        let all: Vec<_> = steps
            .flat_map(|(number, step)| (0..step.messages.len()).map(move |message| (number, message)))
            .collect();
        assert!(all.len() > 4);
        all
    }

    #[test]
    fn dropping_any_one_message_is_a_fault() {
        let whole = program();
        for (step, message) in exchanges(&whole) {
            let mut broken = whole.clone();
            broken.steps[step].messages.remove(message);
            assert!(
                matches!(run(broken), Err(Error::Fault(fault)) if fault.contains("which does not hold it"))
            );
        }
    }

    #[test]
    fn dropping_one_block_of_a_message_changes_the_values() {
        let whole = program();
        let right = run(whole.clone()).unwrap();
        for (step, message) in exchanges(&whole) {
            let mut broken = whole.clone();
            broken.steps[step].messages[message].blocks.pop();
            assert_ne!(run(broken).unwrap(), right);
        }
    }

    #[test]
    fn a_vertex_cannot_read_another_tile() {
        let mut broken = program();
        let vertices = &mut broken.steps[1].vertices;
        vertices[0].inputs = vertices[1].inputs.clone();
        assert!(matches!(run(broken), Err(Error::Fault(fault)) if fault.contains("reaches for another")));
    }

    #[test]
    fn variables_that_overlap_are_a_fault() {
        let mut broken = program();
        broken
            .variables
            .iter_mut()
            .flat_map(|variable| &mut variable.shares)
            .for_each(|share| share.address = 0);
        assert!(matches!(run(broken), Err(Error::Fault(_))));
    }
}
