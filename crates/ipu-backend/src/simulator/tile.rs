//! One tile's memory, and a vertex running in it.

use std::ops::Range;

use ops::Operands;

use super::codelets::Prepared;
use crate::{Block, Error, Place, Program, Share, Vertex, strided};

/// Words, so that every share is aligned for any element.
pub(super) struct Tile(Vec<u64>);

fn range(share: Share) -> Range<usize> {
    share.address..share.address + share.bytes
}

impl Tile {
    pub(super) fn new(bytes: usize) -> Result<Self, Error> {
        bytemuck::allocation::try_zeroed_vec(bytes.div_ceil(8))
            .map(Self)
            .map_err(|()| Error::OutOfMemory(bytes))
    }

    pub(super) fn bytes_mut(&mut self, share: Share) -> &mut [u8] {
        &mut bytemuck::cast_slice_mut(&mut self.0)[range(share)]
    }

    /// Copies a block of this tile to its place in a message or an operand.
    pub(super) fn read(&self, program: &Program, block: &Block, into: &mut [u8]) {
        let source = &bytemuck::cast_slice(&self.0)[range(program.share(block.place))];
        let loops = &program.nests[block.nest as usize];
        strided::copy(program.element_bytes(block), loops, (source, block.from), (into, block.to));
    }

    /// Runs a vertex. Its inputs are strided, so they are first loaded into `registers` in row-major order.
    pub(super) fn run(
        &mut self,
        program: &Program,
        vertex: &Vertex,
        prepared: &Prepared,
        registers: &mut Vec<Vec<u64>>,
    ) -> Result<(), ops::Error> {
        let codelet = &program.codelets[vertex.codelet as usize];
        registers.resize_with(registers.len().max(codelet.inputs.len()), Vec::new);
        let mut inputs = Vec::new();
        for ((block, ty), words) in vertex.inputs.iter().zip(&codelet.inputs).zip(registers) {
            words.resize(words.len().max(ty.byte_len().div_ceil(8)), 0);
            let bytes = &mut bytemuck::cast_slice_mut(words)[..ty.byte_len()];
            block.iter().for_each(|block| self.read(program, block, bytes));
            inputs.push(&*bytes);
        }
        let mut written = self.split(program, &vertex.outputs);
        let (outputs, scratch) = written.split_at_mut(codelet.outputs.len());
        let scratch = scratch.first_mut().map_or(&mut [][..], |bytes| bytes);
        prepared.run(&codelet.inputs, Operands::new(&inputs, outputs, scratch))
    }

    /// The bytes of some shares that do not overlap.
    fn split(&mut self, program: &Program, places: &[Place]) -> Vec<&mut [u8]> {
        let mut shares: Vec<_> = places.iter().map(|&place| program.share(place)).enumerate().collect();
        shares.sort_by_key(|(_, share)| std::cmp::Reverse(share.address));
        let mut parts: Vec<&mut [u8]> = places.iter().map(|_| Default::default()).collect();
        let mut below: &mut [u8] = bytemuck::cast_slice_mut(&mut self.0);
        for (number, share) in shares.into_iter().filter(|(_, share)| share.bytes > 0) {
            let (rest, above) = below.split_at_mut(share.address);
            (below, parts[number]) = (rest, &mut above[..share.bytes]);
        }
        parts
    }
}
