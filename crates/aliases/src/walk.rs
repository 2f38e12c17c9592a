//! Finding every tensor that shares some memory: up the views to where it starts, then down them.
//!
//! Each step follows only the elements in question, so the cost follows the length of the answer.

use std::collections::BTreeMap;

use ir_core::{OpId, Port, TensorId};
use regions::{Region, RegionMap};
use smallvec::SmallVec;

use crate::{Aliases, Error};

/// Sorts each tensor after those that it views.
pub(crate) type Place = (Option<i128>, TensorId);

/// Regions that wait their turn, so that a tensor reached by many paths is visited once.
#[derive(Default)]
struct Frontier(BTreeMap<Place, SmallVec<[Region; 1]>>);

impl Frontier {
    fn add(&mut self, place: Place, region: Region) {
        if !region.is_empty() {
            self.0.entry(place).or_default().push(region);
        }
    }
}

fn merged(mut regions: SmallVec<[Region; 1]>) -> Result<Region, regions::Error> {
    if regions.len() == 1 {
        Ok(regions.remove(0))
    } else {
        Region::union_of(regions[0].shape().clone(), regions)
    }
}

/// Which of the tensors that share the memory are wanted.
#[derive(Clone, Copy, PartialEq)]
enum Wanted {
    All,
    /// Not those that were overwritten on the way here, nor those that come of this writer.
    Intact(Option<OpId>),
}

impl<O> Aliases<'_, O> {
    /// Every tensor that shares memory with this one, itself included, in id order, each with the
    /// elements that it shares.
    pub fn aliases_of(&self, tensor: TensorId) -> Result<Vec<(TensorId, Region)>, Error> {
        self.sharers(tensor, &Region::full(self.graph().tensor(tensor)?.shape()), Wanted::All)
    }

    /// Every alias of a tensor, as in [`aliases_of`](Self::aliases_of), with its [`chains`](Self::chains).
    pub fn chains_from(&self, tensor: TensorId) -> Result<Vec<(TensorId, RegionMap)>, Error> {
        self.aliases_of(tensor)?
            .into_iter()
            .map(|(alias, _)| Ok((alias, self.chains(tensor, alias)?)))
            .collect()
    }

    /// The values that a write to a region of a tensor would destroy, in id order.
    ///
    /// These are the elements of each tensor that share the memory, less those that were already
    /// overwritten to make this tensor. So in a chain of in-place ops, the earlier links are left out.
    pub fn clobbered(&self, tensor: TensorId, region: &Region) -> Result<Vec<(TensorId, Region)>, Error> {
        self.sharers(tensor, region, Wanted::Intact(None))
    }

    /// What an op would destroy by writing a region of one of its inputs: as
    /// [`clobbered`](Self::clobbered), less its own outputs and the views of them. The answer is the
    /// same whether or not the op is in place yet.
    pub fn clobbered_by(&self, writer: Port, region: &Region) -> Result<Vec<(TensorId, Region)>, Error> {
        self.sharers(self.input(writer)?, region, Wanted::Intact(Some(writer.op)))
    }

    /// The op inputs that read or write anything that is [`clobbered_by`](Self::clobbered_by) this
    /// write, in id order. The writer's other inputs count, and `writer` itself does not.
    pub fn conflicts(&self, writer: Port, region: &Region) -> Result<Vec<Port>, Error> {
        let mut ports = Vec::new();
        for (tensor, lost) in self.clobbered_by(writer, region)? {
            ports.extend(self.accessors(tensor, &lost)?.into_iter().filter(|&port| port != writer));
        }
        ports.sort_unstable();
        Ok(ports)
    }

    pub(crate) fn place(&self, tensor: TensorId) -> Place {
        (self.graph()[tensor].producer().map(|op| self.graph().rank(op)), tensor)
    }

    fn sharers(
        &self,
        tensor: TensorId,
        region: &Region,
        wanted: Wanted,
    ) -> Result<Vec<(TensorId, Region)>, Error> {
        self.check_region(tensor, region)?;
        let mut frontier = self.starts(tensor, region, wanted)?;
        let mut found = Vec::new();
        while let Some(((_, tensor), regions)) = frontier.0.pop_first() {
            let region = merged(regions)?;
            for (view, number) in self.table().facts(tensor).views.near(|| &region) {
                if wanted != Wanted::Intact(self.graph()[view].producer()) {
                    frontier.add(self.place(view), self.table().part((view, number)).map.forward(&region)?);
                }
            }
            found.push((tensor, region));
        }
        found.sort_unstable_by_key(|&(tensor, _)| tensor);
        Ok(found)
    }

    /// Where the region's memory was allocated or, if only intact values are wanted, last overwritten.
    fn starts(&self, tensor: TensorId, region: &Region, wanted: Wanted) -> Result<Frontier, Error> {
        let (mut starts, mut frontier) = (Frontier::default(), Frontier::default());
        frontier.add(self.place(tensor), region.clone());
        while let Some((place @ (_, tensor), regions)) = frontier.0.pop_last() {
            let (facts, region) = (self.table().facts(tensor), merged(regions)?);
            starts.add(place, region.intersection(&facts.makeup.fresh)?);
            let Some(op) = self.graph()[tensor].producer() else { continue };
            for part in facts.parts.near(|| &region).into_iter().map(|number| &facts.makeup.parts[number]) {
                let mut viewed = part.map.backward(&region)?;
                let port = Port { op, index: part.input };
                let written = self.table().accesses(port).written();
                let overwrites = wanted != Wanted::All && written.is_exact() && !written.is_empty();
                // Repeats can only be found from further up.
                if overwrites && !self.repeats(part.source)? {
                    self.start_at_outputs(port, &viewed.intersection(written)?, &mut starts)?;
                    viewed = viewed.difference(written)?;
                }
                frontier.add(self.place(part.source), viewed);
            }
        }
        Ok(starts)
    }

    /// Any of the op's outputs may hold what it wrote to this region of its input.
    fn start_at_outputs(&self, port: Port, region: &Region, starts: &mut Frontier) -> Result<(), Error> {
        let source = self.input(port)?;
        for &output in self.graph()[port.op].outputs() {
            for part in self.table().facts(output).makeup.parts.iter().filter(|part| part.source == source) {
                starts.add(self.place(output), part.map.forward(region)?);
            }
        }
        Ok(())
    }
}
