//! Finding every tensor that shares some memory: up the views to where it starts, then down them.
//!
//! Each step follows only the elements in question, so the cost follows the length of the answer.

use std::collections::BTreeMap;

use ir_core::{OpId, Port, TensorId};
use regions::{Region, RegionMap};
use smallvec::SmallVec;

use crate::{Aliases, Error};

/// Sorts each tensor after those that it views.
pub(crate) type OrderKey = (Option<i128>, TensorId);

/// Regions that are queued for a visit, so that a tensor reached by many paths is visited once.
#[derive(Default)]
struct Frontier(BTreeMap<OrderKey, SmallVec<[Region; 1]>>);

impl Frontier {
    fn add(&mut self, key: OrderKey, region: Region) {
        if !region.is_empty() {
            self.0.entry(key).or_default().push(region);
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
enum Scope {
    All,
    /// Not those that were overwritten on the way here, nor those that come of this writer.
    Intact(Option<OpId>),
}

impl<O> Aliases<'_, O> {
    /// Every tensor that shares memory with this one, itself included, in id order, each with the
    /// elements that it shares.
    pub fn aliases_of(&self, tensor: TensorId) -> Result<Vec<(TensorId, Region)>, Error> {
        self.sharers(tensor, &Region::full(self.graph().tensor(tensor)?.shape()), Scope::All)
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
        self.sharers(tensor, region, Scope::Intact(None))
    }

    /// What an op would destroy by writing a region of one of its inputs: as
    /// [`clobbered`](Self::clobbered), less its own outputs and the views of them. The answer is the
    /// same whether or not the op is in place yet.
    pub fn clobbered_by(&self, writer: Port, region: &Region) -> Result<Vec<(TensorId, Region)>, Error> {
        self.sharers(self.input(writer)?, region, Scope::Intact(Some(writer.op)))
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

    pub(crate) fn order_key(&self, tensor: TensorId) -> OrderKey {
        (self.graph()[tensor].producer().map(|op| self.graph().rank(op)), tensor)
    }

    fn sharers(
        &self,
        tensor: TensorId,
        region: &Region,
        scope: Scope,
    ) -> Result<Vec<(TensorId, Region)>, Error> {
        self.check_region(tensor, region)?;
        let mut frontier = self.starts(tensor, region, scope)?;
        let mut found = Vec::new();
        while let Some(((_, tensor), regions)) = frontier.0.pop_first() {
            let region = merged(regions)?;
            for (view, number) in self.table().info(tensor).views.near(|| &region) {
                if scope != Scope::Intact(self.graph()[view].producer()) {
                    frontier
                        .add(self.order_key(view), self.table().part((view, number)).map.forward(&region)?);
                }
            }
            found.push((tensor, region));
        }
        found.sort_unstable_by_key(|&(tensor, _)| tensor);
        Ok(found)
    }

    /// Where the region's memory was allocated or, if only intact values are wanted, last overwritten.
    fn starts(&self, tensor: TensorId, region: &Region, scope: Scope) -> Result<Frontier, Error> {
        let (mut starts, mut frontier) = (Frontier::default(), Frontier::default());
        frontier.add(self.order_key(tensor), region.clone());
        while let Some((key @ (_, tensor), regions)) = frontier.0.pop_last() {
            let (info, region) = (self.table().info(tensor), merged(regions)?);
            starts.add(key, region.intersection(&info.composition.fresh)?);
            let Some(op) = self.graph()[tensor].producer() else { continue };
            for part in info.parts.near(|| &region).into_iter().map(|number| &info.composition.parts[number])
            {
                let mut viewed = part.map.backward(&region)?;
                let port = Port { op, index: part.input };
                let written = self.table().accesses(port).written();
                let overwrites = scope != Scope::All && written.is_exact() && !written.is_empty();
                // Repeats can only be found from further up.
                if overwrites && !self.repeats(part.source)? {
                    self.start_at_outputs(port, &viewed.intersection(written)?, &mut starts)?;
                    viewed = viewed.difference(written)?;
                }
                frontier.add(self.order_key(part.source), viewed);
            }
        }
        Ok(starts)
    }

    /// Any of the op's outputs may hold what it wrote to this region of its input.
    fn start_at_outputs(&self, port: Port, region: &Region, starts: &mut Frontier) -> Result<(), Error> {
        let source = self.input(port)?;
        for &output in self.graph()[port.op].outputs() {
            for part in
                self.table().info(output).composition.parts.iter().filter(|part| part.source == source)
            {
                starts.add(self.order_key(output), part.map.forward(region)?);
            }
        }
        Ok(())
    }
}
