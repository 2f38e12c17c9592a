//! Updating weights on the tiles, and moving them to and from the host.

use std::sync::Arc;

use ir_core::Layout;
use transforms::Rates;

use super::{Host, Simulator};
use crate::program::Part;
use crate::{Error, Program};

impl Simulator {
    /// Updates the weights by the gradients that the runs since the last update have added up. It takes
    /// [`Optimizer::rates`](transforms::Optimizer::rates).
    pub fn update(&mut self, rates: Rates) -> Result<(), Error> {
        let program = Arc::clone(&self.program);
        let update = program.update().ok_or_else(|| Error::BadInputs("the program does not train".into()))?;
        for (&variable, rate) in update.rates.iter().zip(&*rates) {
            self.fill(variable, &rate.to_ne_bytes(), &Layout::dense([]));
        }
        let mut host = Host { inputs: &[], outputs: Vec::new(), condition: false };
        update.steps.iter().try_for_each(|&step| self.step(&program.steps[step], 0, &mut host))
    }

    /// Copies a part of one of the [trained](crate::Update::tensors) tensors to the host, in row-major order. Part 0 is
    /// its value. Its moments follow, and then the sum of its gradients.
    pub fn download(&self, tensor: usize, part: usize, bytes: &mut [u8]) -> Result<(), Error> {
        for block in &find(&self.program, tensor, part, bytes.len())?.download.blocks {
            self.tiles[self.program.share(block.place).tile as usize].read(&self.program, block, bytes);
        }
        Ok(())
    }

    /// The reverse of [`download`](Self::download).
    pub fn upload(&mut self, tensor: usize, part: usize, bytes: &[u8]) -> Result<(), Error> {
        let program = Arc::clone(&self.program);
        for &variable in &find(&program, tensor, part, bytes.len())?.variables {
            if let Some(grid) = &program.variables[variable].grid {
                self.fill(variable, bytes, &Layout::dense(&grid.shape));
            }
        }
        Ok(())
    }
}

fn find(program: &Program, tensor: usize, part: usize, bytes: usize) -> Result<&Part, Error> {
    let found = program.update().and_then(|update| update.tensors.get(tensor)?.parts.get(part));
    let refusal = || Error::BadInputs(format!("trained tensor {tensor} has no part {part} of {bytes} bytes"));
    found.filter(|found| found.download.bytes == bytes).ok_or_else(refusal)
}
