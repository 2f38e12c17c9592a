//! A height that no packing can be below.

use std::collections::BinaryHeap;

use super::problem::{Problem, Rectangle};

pub(super) fn lower_bound(problem: &Problem) -> i64 {
    let alone = problem.items.iter().map(|item| item.pin.unwrap_or(0) + item.size);
    let load = problem.section_totals(Rectangle::bytes);
    alone.chain(load).max().unwrap_or(0).max(padded_load(problem))
}

/// Of the rectangles that are live together, only the highest can save its padding.
fn padded_load(problem: &Problem) -> i64 {
    let padding = |bytes| problem.padding(bytes);
    if problem.rectangles.iter().all(|rectangle| padding(rectangle.low) == 0 && padding(rectangle.high) == 0)
    {
        return 0;
    }
    let loads = problem.section_totals(|rectangle| problem.room(rectangle));
    let mut by_start: Vec<_> = problem.rectangles.iter().collect();
    by_start.sort_unstable_by_key(|rectangle| rectangle.start);
    let mut by_start = by_start.into_iter().peekable();
    let mut paddings = BinaryHeap::new();
    let mut bound = 0;
    for (section, load) in loads.into_iter().enumerate() {
        while let Some(rectangle) = by_start.next_if(|rectangle| rectangle.start == section) {
            paddings.push((padding(rectangle.high), rectangle.end));
        }
        while paddings.peek().is_some_and(|&(_, end)| end <= section) {
            paddings.pop();
        }
        bound = bound.max(load - paddings.peek().map_or(0, |&(padding, _)| padding));
    }
    bound
}
