//! A minimum cut by Dinic's algorithm, within a limit on work.

use super::lists::Lists;

pub(super) const SOURCE: u32 = 0;
pub(super) const SINK: u32 = 1;
pub(super) const UNCUTTABLE: i64 = i64::MAX;
const UNREACHED: u32 = u32::MAX;

/// Arcs come in pairs: arc `i ^ 1` is the reverse of arc `i`.
#[derive(Default)]
pub(super) struct Network {
    heads: Vec<u32>,
    room: Vec<i64>,
}

pub(super) struct Cut {
    pub(super) capacity: i64,
    /// By node. This side is as small as it can be.
    pub(super) with_source: Vec<bool>,
}

impl Network {
    pub(super) fn add_arc(&mut self, from: u32, to: u32, capacity: i64) {
        self.heads.extend([to, from]);
        self.room.extend([capacity, 0]);
    }

    fn tail(&self, arc: u32) -> u32 {
        self.heads[arc as usize ^ 1]
    }

    /// `None` if `work` runs out.
    pub(super) fn minimum_cut(mut self, nodes: usize, work: &mut i64) -> Option<Cut> {
        let leaving = Lists::new(nodes, (0..self.heads.len() as u32).map(|arc| (self.tail(arc), arc)));
        let mut capacity = 0;
        *work -= 8 * self.heads.len() as i64;
        while *work >= 0 {
            let levels = self.levels(nodes, &leaving, work);
            if levels[SINK as usize] == UNREACHED {
                let with_source = levels.iter().map(|&level| level != UNREACHED).collect();
                return Some(Cut { capacity, with_source });
            }
            capacity += self.saturate(&levels, &leaving, work);
        }
        None
    }

    /// Each node's distance from the source, along arcs with room.
    fn levels(&self, nodes: usize, leaving: &Lists, work: &mut i64) -> Vec<u32> {
        let (mut levels, mut queue, mut next) = (vec![UNREACHED; nodes], vec![SOURCE], 0);
        levels[SOURCE as usize] = 0;
        *work -= nodes as i64 / 4;
        while let Some(&node) = queue.get(next).filter(|&&node| node != SINK) {
            for &arc in &leaving[node] {
                let head = self.heads[arc as usize];
                if self.room[arc as usize] > 0 && levels[head as usize] == UNREACHED {
                    levels[head as usize] = levels[node as usize] + 1;
                    queue.push(head);
                }
            }
            *work -= 6 * leaving[node].len() as i64;
            next += 1;
        }
        levels
    }

    /// Fills every shortest path, and returns the flow that took.
    fn saturate(&mut self, levels: &[u32], leaving: &Lists, work: &mut i64) -> i64 {
        let (mut tried, mut path) = (vec![0; levels.len()], Vec::<u32>::new());
        let (mut node, mut total) = (SOURCE, 0);
        while *work >= 0 {
            if node == SINK {
                let flow = path.iter().map(|&arc| self.room[arc as usize]).min().unwrap_or(0);
                *work -= 4 * path.len() as i64;
                for arc in path.drain(..) {
                    self.room[arc as usize] -= flow;
                    self.room[arc as usize ^ 1] += flow;
                }
                (node, total) = (SOURCE, total + flow);
            } else if let Some(&arc) = leaving[node].get(tried[node as usize]) {
                let head = self.heads[arc as usize];
                if self.room[arc as usize] > 0 && levels[head as usize] == levels[node as usize] + 1 {
                    path.push(arc);
                    node = head;
                } else {
                    tried[node as usize] += 1;
                }
            } else {
                let Some(arc) = path.pop() else { break };
                node = self.tail(arc);
                tried[node as usize] += 1;
            }
        }
        total
    }
}
