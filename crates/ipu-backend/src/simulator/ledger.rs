//! Which variables each tile holds at present, so that a wrong program fails instead of giving wrong values.

use std::collections::BTreeMap;

use crate::{Place, Program};

#[derive(Debug)]
pub(super) struct Ledger {
    /// For each share of each variable, whether it was written and has not been written over since.
    is_held: Vec<Vec<bool>>,
    /// For each tile, those shares by their addresses.
    tiles: Vec<BTreeMap<usize, Place>>,
}

impl Ledger {
    pub(super) fn new(program: &Program) -> Self {
        let is_held = program.variables.iter().map(|variable| vec![false; variable.shares.len()]).collect();
        Self { is_held, tiles: vec![BTreeMap::new(); program.tiles.len()] }
    }

    pub(super) fn write(&mut self, program: &Program, place: Place) {
        let share = program.share(place);
        let tile = &mut self.tiles[share.tile as usize];
        while let Some((&address, &old)) = tile.range(..share.address + share.bytes).next_back()
            && address + program.share(old).bytes > share.address
            && share.bytes > 0
        {
            self.is_held[old.variable as usize][old.share as usize] = false;
            tile.remove(&address);
        }
        if share.bytes > 0 {
            tile.insert(share.address, place);
        }
        self.is_held[place.variable as usize][place.share as usize] = true;
    }

    /// What is wrong with reading a share, if anything.
    pub(super) fn check(&self, program: &Program, place: Place) -> Result<(), String> {
        if self.is_held[place.variable as usize][place.share as usize] {
            return Ok(());
        }
        let (name, tile) = (&program.variables[place.variable as usize].name, program.share(place).tile);
        Err(format!("reads {name:?} on tile {tile}, which does not hold it"))
    }
}
