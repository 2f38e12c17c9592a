//! A height that no packing can be below.

use std::collections::BinaryHeap;

use super::problem::{Piece, Problem};

pub(super) fn gcd(mut a: i64, mut b: i64) -> i64 {
    while b != 0 {
        (a, b) = (b, a % b);
    }
    a
}

pub(super) fn lower_bound(problem: &Problem) -> i64 {
    let alone = problem.items.iter().map(|item| item.pin.unwrap_or(0) + item.size);
    let load = problem.section_totals(Piece::bytes);
    alone.chain(load).max().unwrap_or(0).max(padded_load(problem))
}

/// All offsets are on a grid, the common divisor of the alignments. Pieces that are live together
/// hold different points of it, so only the highest of them can save its padding.
fn padded_load(problem: &Problem) -> i64 {
    let holding = problem.items.iter().filter(|item| !item.pieces.is_empty());
    let grid = holding.fold(0, |grid, item| gcd(item.alignment, grid));
    let padding = |bytes: i64| (-bytes).rem_euclid(grid);
    if problem.pieces.iter().all(|piece| padding(piece.low) == 0 && padding(piece.high) == 0) {
        return 0;
    }
    let loads = problem.section_totals(|piece| piece.bytes() + padding(piece.high) - padding(piece.low));
    let mut by_start: Vec<_> = problem.pieces.iter().collect();
    by_start.sort_unstable_by_key(|piece| piece.start);
    let mut by_start = by_start.into_iter().peekable();
    let mut paddings = BinaryHeap::new();
    let mut bound = 0;
    for (section, load) in loads.into_iter().enumerate() {
        while let Some(piece) = by_start.next_if(|piece| piece.start == section) {
            paddings.push((padding(piece.high), piece.end));
        }
        while paddings.peek().is_some_and(|&(_, end)| end <= section) {
            paddings.pop();
        }
        bound = bound.max(load - paddings.peek().map_or(0, |&(padding, _)| padding));
    }
    bound
}
