//! The order of the calls, and how long each piece is live in it.

use std::ops::Range;

use topocons::{Options, Problem};

use crate::calls::Calls;
use crate::error::{Error, wrong_plan};

/// The order with the lowest peak that so much work finds.
pub(crate) fn order(all: &Calls, work_limit: u64) -> Result<Vec<usize>, Error> {
    let mut problem = Problem::new(all.calls.len()).map_err(wrong_plan)?;
    // For each piece: the calls that touch it, and where the last of them that writes it is among those.
    let mut users = vec![(Vec::<usize>::new(), None::<usize>); all.piece_count];
    for (number, call) in all.calls.iter().enumerate() {
        for (piece, is_written) in all.touched(call) {
            let (calls, writer) = &mut users[piece];
            let earlier = if is_written {
                &calls[writer.unwrap_or(0)..]
            } else {
                writer.map_or(&[][..], |at| &calls[at..=at])
            };
            earlier
                .iter()
                .filter(|&&other| other != number)
                .try_for_each(|&other| problem.add_edge(other, number))
                .map_err(wrong_plan)?;
            *writer = if is_written { Some(calls.len()) } else { *writer };
            calls.push(number);
        }
    }
    for tensor in &all.tensors {
        for (piece, bytes) in tensor.pieces() {
            problem
                .add_buffer(bytes.len() as u64, users[piece].0.iter().copied(), tensor.lifetime)
                .map_err(wrong_plan)?;
        }
    }
    Ok(problem.solve(&Options::with_work_limit(work_limit)).map_err(wrong_plan)?.order)
}

/// The program points at which each piece is live. Point 0 is before the first call, and one more follows the last.
pub(crate) fn live_ranges(all: &Calls, order: &[usize]) -> Vec<Range<usize>> {
    let mut ranges = vec![None::<Range<usize>>; all.piece_count];
    let mut touch = |piece: usize, point: usize| {
        let range = ranges[piece].get_or_insert(point..point);
        *range = range.start.min(point)..range.end.max(point + 1);
    };
    for (point, &call) in (1..).zip(order) {
        all.touched(&all.calls[call]).for_each(|(piece, _)| touch(piece, point));
    }
    for tensor in &all.tensors {
        let ends =
            [tensor.lifetime.from_start.then_some(0), tensor.lifetime.to_end.then_some(order.len() + 1)];
        tensor
            .pieces()
            .for_each(|(piece, _)| ends.into_iter().flatten().for_each(|point| touch(piece, point)));
    }
    ranges.into_iter().map(Option::unwrap_or_default).collect()
}
