//! Turns items with gaps into rectangles, which the search reasons about better.

use std::ops::Range;

use super::problem::{Problem, Rectangle};

/// The most sections that the items may span in all, since the work grows with that.
const MOST_SPANNED: u64 = 1 << 23;

impl Problem {
    /// The same items, with their gaps and windows filled in wherever the load stays within `capacity`.
    /// A packing of these is a packing of the originals. `None` if there is nothing to fill, or
    /// so much that it would take long.
    pub(super) fn filled(&self, capacity: i64) -> Option<Self> {
        let spans = (0..self.items.len()).map(|item| self.span(item).len() as u64);
        if self.all_plain || spans.sum::<u64>() > MOST_SPANNED {
            return None;
        }
        let mut loads = self.section_totals(|rectangle| self.room(rectangle));
        let mut add = |rectangles: &[Rectangle], sign: i64| {
            for rectangle in rectangles {
                loads[rectangle.sections()].iter_mut().for_each(|load| *load += sign * self.room(rectangle));
            }
            rectangles.iter().flat_map(|rectangle| &loads[rectangle.sections()]).all(|&load| load <= capacity)
        };
        let (mut items, mut rectangles) = (self.items.clone(), Vec::new());
        for (index, item) in items.iter_mut().enumerate() {
            let Range { start, end } = self.span(index);
            let whole = [Rectangle { item: index, start, end, low: 0, high: item.size }];
            let mut chosen = self.rectangles_of(index);
            if chosen != whole {
                add(chosen, -1);
                if add(&whole, 1) {
                    chosen = &whole;
                } else {
                    add(&whole, -1);
                    add(chosen, 1);
                }
            }
            item.rectangles = rectangles.len()..rectangles.len() + chosen.len();
            rectangles.extend(chosen);
        }
        (rectangles != self.rectangles).then(|| Self::assemble(items, rectangles, self.sections))
    }
}
