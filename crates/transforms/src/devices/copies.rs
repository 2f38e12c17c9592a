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
    let (mut origins, mut copies, mut reads) = (FxHashMap::default(), FxHashMap::default(), Vec::new());
    for op in order {
        let node = builder.ir().main()[op].clone();
        let here = site(node.placement());
        origins.extend(node.outputs().iter().map(|&output| (output, here)));
        for (index, &input) in node.inputs().iter().enumerate() {
            let origin = *origins.entry(input).or_insert(here);
            if origin == here || Weight::of(builder.ir().main(), input).is_some() {
                continue;
            }
            let route = match pipelined {
                true => route(&sites, origin, here),
                false => vec![(Transfer::Copy, node.placement())],
            };
            let mut latest = input;
            for (transfer, placement) in route {
                latest = match copies.get(&(input, site(placement))) {
                    Some(&known) => known,
                    None => copy(&mut builder, transfer, input, latest, placement)?,
                };
                copies.insert((input, site(placement)), latest);
            }
            reads.push((Port { op, index }, latest));
        }
    }
    reads.into_iter().try_for_each(|(port, copy)| ir.main_mut().set_input(port, copy))?;
    Ok(copies.len())
}

/// A tensor is handed from stage to stage until it reaches its reader's device, and then waits there.
fn route(stages: &BTreeMap<u32, Placement>, origin: u32, reader: u32) -> Vec<(Transfer, Placement)> {
    let stops: Vec<_> = stages.range(origin..=reader).map(|(_, &placement)| placement).collect();
    let Some((&end, before)) = stops.split_last() else { return Vec::new() };
    // From the stage just before, a plain copy is smaller than a ring.
    let wait = before
        .iter()
        .position(|stop| stop.virtual_graph == end.virtual_graph)
        .filter(|&at| at + 1 < before.len());
    let hops = stops[1..=wait.unwrap_or(before.len())].iter().map(|&stop| (Transfer::Copy, stop));
    hops.chain(wait.map(|_| (Transfer::Restore, end))).collect()
}

fn copy(
    builder: &mut TransformBuilder<'_>,
    transfer: Transfer,
    original: TensorId,
    latest: TensorId,
    to: Placement,
) -> Result<TensorId, Error> {
    let stem = format!("{}_c{}", builder.ir().main()[original].name(), to.virtual_graph.unwrap_or(0));
    let name = builder.unique_name(&stem);
    builder.set_placement(to);
    builder.op(transfer, &[latest], name)
}
