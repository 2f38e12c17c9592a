//! Splits a problem into parts that can be packed apart with no loss.
//!
//! Stretches of time that no buffer joins are independent. A buffer that lasts for the whole of a
//! stretch may as well lie at its bottom, and without it the stretch may fall apart further.

use std::cell::OnceCell;
use std::cmp::Reverse;

use super::problem::{Item, Problem};

pub(super) struct Part {
    pub problem: Problem,
    /// A simpler problem to search, made if it is needed: see [`Problem::filled`].
    pub filled: OnceCell<Option<Problem>>,
    /// For each of its items, the index in the whole.
    pub items: Vec<usize>,
    /// What its offsets are counted from.
    pub base: i64,
}

/// The parts, and offsets that are final for the items in none of them.
pub(super) fn split(problem: &Problem) -> (Vec<Part>, Vec<i64>) {
    let mut offsets: Vec<_> = problem.items.iter().map(|item| item.pin.unwrap_or(0)).collect();
    let spans =
        (0..offsets.len()).map(|item| (problem.span(item), item)).filter(|(span, _)| !span.is_empty());
    let mut sorted: Vec<_> = spans.collect();
    sorted.sort_unstable_by_key(|(span, item)| (span.start, Reverse(span.end), *item));

    // For each position: where the items end that are joined to it by later ones, and their last section.
    let mut reach = vec![(0, 0); sorted.len()];
    for (position, (span, _)) in sorted.iter().enumerate().rev() {
        let (mut next, mut end) = (position + 1, span.end);
        while sorted.get(next).is_some_and(|(later, _)| later.start < end) {
            (next, end) = (reach[next].0, end.max(reach[next].1));
        }
        reach[position] = (next, end);
    }

    // What a buffer at the bottom pushes up must be free to move, and wholly on one side of it.
    let movable = sorted.iter().all(|&(_, item)| {
        let Item { pin, size, .. } = problem.items[item];
        pin.is_none() && problem.rectangles_of(item).iter().any(|rectangle| rectangle.bytes() == size)
    });
    let period = problem.period().filter(|_| movable);
    let mut parts = Vec::new();
    let mut beneath: Vec<(usize, i64)> = Vec::new();
    let mut position = 0;
    while let Some((span, item)) = sorted.get(position).cloned() {
        let (next, end) = reach[position];
        while beneath.pop_if(|&mut (until, _)| until <= position).is_some() {}
        let base = beneath.last().map_or(0, |&(_, top)| top);
        let size = problem.items[item].size;
        if end == span.end && problem.is_plain(item) && period.is_some_and(|period| size % period == 0) {
            offsets[item] = base;
            beneath.push((next, base + size));
            position += 1;
        } else {
            let items: Vec<_> = sorted[position..next].iter().map(|&(_, item)| item).collect();
            parts.push(Part {
                problem: problem.subset(&items, span.start..end),
                filled: OnceCell::new(),
                items,
                base,
            });
            position = next;
        }
    }
    (parts, offsets)
}
