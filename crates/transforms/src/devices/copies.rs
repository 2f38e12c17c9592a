//! Copying tensors to the devices and stages that read them.

use std::collections::BTreeMap;

use ir_core::{Placement, Port, TensorId};
use ops::Ir;
use rustc_hash::FxHashMap;
use topocons::TopoCons;

use super::{Transfer, order};
use crate::{Error, TransformBuilder, Weight};

/// Makes every op read only tensors of its own device or, in a pipeline, of its own stage. An input belongs
/// with its first reader.
pub(super) fn insert(ir: &mut Ir, constraints: &TopoCons, pipelined: bool) -> Result<usize, Error> {
    let order = order::by_placement(ir.main(), constraints);
    let site = |at: Placement| if pipelined { at.pipeline_stage } else { at.virtual_graph }.unwrap_or(0);
    let placements = order.iter().map(|&op| ir.main()[op].placement());
    let sites: BTreeMap<_, _> = placements.rev().map(|placement| (site(placement), placement)).collect();

    let mut builder = TransformBuilder::new(ir);
    let (mut homes, mut copies, mut reads) = (FxHashMap::default(), FxHashMap::default(), Vec::new());
    for op in order {
        let node = builder.ir().main()[op].clone();
        let here = site(node.placement());
        homes.extend(node.outputs().iter().map(|&output| (output, here)));
        for (index, &input) in node.inputs().iter().enumerate() {
            let home = *homes.entry(input).or_insert(here);
            if home == here || Weight::of(builder.ir().main(), input).is_some() {
                continue;
            }
            let route = match pipelined {
                true => sites.range(home + 1..=here).map(|(_, &placement)| placement).collect(),
                false => vec![node.placement()],
            };
            let mut latest = input;
            for placement in route {
                latest = match copies.get(&(input, site(placement))) {
                    Some(&known) => known,
                    None => copy(&mut builder, input, latest, placement)?,
                };
                copies.insert((input, site(placement)), latest);
            }
            reads.push((Port { op, index }, latest));
        }
    }
    reads.into_iter().try_for_each(|(port, copy)| ir.main_mut().set_input(port, copy))?;
    Ok(copies.len())
}

fn copy(
    builder: &mut TransformBuilder<'_>,
    original: TensorId,
    latest: TensorId,
    to: Placement,
) -> Result<TensorId, Error> {
    let stem = format!("{}_c{}", builder.ir().main()[original].name(), to.virtual_graph.unwrap_or(0));
    let name = builder.unique_name(&stem);
    builder.set_placement(to);
    builder.op(Transfer::Copy, &[latest], name)
}
