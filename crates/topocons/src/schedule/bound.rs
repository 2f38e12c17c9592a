//! The least that can be live while one op runs: a lower bound on every peak, and a hint at a better order.

use super::dag::{Dag, Op, Side};
use super::flow::{Network, SINK, SOURCE, UNCUTTABLE};

pub(super) struct Bound {
    pub(super) bytes: i64,
    /// The ops that must have run for `bytes` to be reached.
    pub(super) earlier: Vec<Op>,
}

/// Each op that is free to run before or after `op` takes a side, and a buffer with an op on both
/// sides is live. The best choice is a minimum cut. `None` if `work` runs out.
pub(super) fn least_live_at(dag: &Dag, op: Op, work: &mut i64) -> Option<Bound> {
    *work -= 4 * dag.size() as i64;
    let mut nodes: Vec<u32> = (2..).take(dag.op_count()).collect();
    for (side, terminal) in [(Side::Earlier, SOURCE), (Side::Later, SINK)] {
        let mut open = vec![op];
        while let Some(reached) = open.pop() {
            for &next in &dag.neighbours(side)[reached] {
                if std::mem::replace(&mut nodes[next as usize], terminal) != terminal {
                    open.push(next);
                }
            }
        }
    }
    let node = |op: Op| nodes[op as usize];
    let is_free = |op: &Op| node(*op) > SINK;

    let mut network = Network::default();
    for (before, after) in dag.edges().filter(|(before, after)| is_free(before) && is_free(after)) {
        network.add_arc(node(after), node(before), UNCUTTABLE);
    }
    let (mut certain, mut count) = (0, dag.op_count() as u32 + 2);
    for (buffer, &bytes) in (0..).zip(&dag.bytes) {
        let users = &dag.users[buffer];
        let [early, late] = [SOURCE, SINK].map(|terminal| users.iter().any(|&user| node(user) == terminal));
        if users.contains(&op) || (early && late) {
            certain += bytes;
        } else if users.len() > 1 && users.iter().any(is_free) {
            // The arc between these two is cut if any user is early and any is late.
            let (entry, exit) = (if early { SOURCE } else { count }, if late { SINK } else { count + 1 });
            count += 2;
            network.add_arc(entry, exit, bytes);
            for user in users.iter().copied().filter(is_free) {
                if !early {
                    network.add_arc(node(user), entry, UNCUTTABLE);
                }
                if !late {
                    network.add_arc(exit, node(user), UNCUTTABLE);
                }
            }
        }
    }

    let cut = network.minimum_cut(count as usize, work)?;
    let earlier = (0..dag.op_count() as Op).filter(|&op| cut.with_source[node(op) as usize]).collect();
    Some(Bound { bytes: certain + cut.capacity, earlier })
}
