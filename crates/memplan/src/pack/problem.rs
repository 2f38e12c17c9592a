//! The packer's own form of a problem: items made of rectangles, over numbered sections of time.

use std::ops::Range;

/// The bytes `low..high`, counted from a buffer's offset, held during the sections `start..end`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Rectangle {
    pub item: usize,
    pub start: usize,
    pub end: usize,
    pub low: i64,
    pub high: i64,
}

impl Rectangle {
    pub(super) fn sections(&self) -> Range<usize> {
        self.start..self.end
    }

    pub(super) fn bytes(&self) -> i64 {
        self.high - self.low
    }
}

/// A buffer in the packer's terms.
#[derive(Clone, Debug)]
pub(super) struct Item {
    pub size: i64,
    pub alignment: i64,
    pub pin: Option<i64>,
    pub hint: Option<i64>,
    /// Its part of [`Problem::rectangles`], in time order. A buffer that never holds a byte has none.
    pub rectangles: Range<usize>,
}

impl Item {
    /// The lowest aligned offset that is at least `offset`, which is not negative.
    pub(super) fn align(&self, offset: i64) -> i64 {
        round_up(offset, self.alignment)
    }
}

fn round_up(bytes: i64, step: i64) -> i64 {
    let slack = step - 1;
    // Nearly always a power of two, and the search does this in its inner loops.
    if step & slack == 0 { (bytes + slack) & !slack } else { (bytes + slack) / step * step }
}

#[derive(Clone, Debug)]
pub(super) struct Problem {
    pub items: Vec<Item>,
    pub rectangles: Vec<Rectangle>,
    pub sections: usize,
    /// Every offset is a multiple of this.
    grid: i64,
    pub all_plain: bool,
}

impl Problem {
    pub(super) fn assemble(items: Vec<Item>, rectangles: Vec<Rectangle>, sections: usize) -> Self {
        let grid = items.iter().fold(0, |grid, item| gcd(item.alignment, grid)).max(1);
        let mut problem = Self { items, rectangles, sections, grid, all_plain: false };
        problem.all_plain = (0..problem.items.len()).all(|item| problem.is_plain(item));
        problem
    }

    /// The problem of these items alone, which all lie within `sections`.
    pub(super) fn subset(&self, chosen: &[usize], sections: Range<usize>) -> Self {
        let mut rectangles = Vec::with_capacity(chosen.len());
        let items = chosen.iter().enumerate().map(|(item, &old)| {
            let first = rectangles.len();
            rectangles.extend(self.rectangles_of(old).iter().map(|rectangle| Rectangle {
                item,
                start: rectangle.start - sections.start,
                end: rectangle.end - sections.start,
                ..*rectangle
            }));
            Item { rectangles: first..rectangles.len(), ..self.items[old] }
        });
        Self::assemble(items.collect(), rectangles, sections.len())
    }

    /// Whether the item is a rectangle, with no gap or window.
    pub(super) fn is_plain(&self, item: usize) -> bool {
        matches!(self.rectangles_of(item), [only] if only.bytes() == self.items[item].size)
    }

    /// The least move that keeps every alignment, if it is not huge.
    pub(super) fn period(&self) -> Option<i64> {
        self.items
            .iter()
            .try_fold(1i64, |period, item| period.checked_mul(item.alignment / gcd(period, item.alignment)))
    }

    /// A divisor of the height of every packing in which nothing could be lower.
    pub(super) fn unit(&self) -> i64 {
        let of_items = self.items.iter().flat_map(|item| [item.size, item.pin.unwrap_or(0)]);
        let unit = of_items
            .chain(self.rectangles.iter().flat_map(|rectangle| [rectangle.low, rectangle.high]))
            .fold(0, gcd);
        if self.period().is_some_and(|period| unit % period == 0) { unit } else { gcd(unit, self.grid) }
    }

    pub(super) fn rectangles_of(&self, item: usize) -> &[Rectangle] {
        &self.rectangles[self.items[item].rectangles.clone()]
    }

    /// The sections from an item's first rectangle to its last.
    pub(super) fn span(&self, item: usize) -> Range<usize> {
        match self.rectangles_of(item) {
            [] => 0..0,
            [only] => only.sections(),
            [first, .., last] => first.start..last.end,
        }
    }

    /// Whether, if `inner` lies under `outer`, `outer` can take its offset and push it up.
    pub(super) fn nests(&self, inner: usize, outer: usize) -> bool {
        let ([within], [around]) = (self.rectangles_of(inner), self.rectangles_of(outer)) else {
            return false;
        };
        let (inner, outer) = (&self.items[inner], &self.items[outer]);
        around.start <= within.start
            && within.end <= around.end
            && inner.pin.is_none()
            && inner.align(outer.size) == outer.size
    }

    /// Whether two items can swap offsets in any packing.
    pub(super) fn are_twins(&self, a: usize, b: usize) -> bool {
        let traits = |item: usize| (self.items[item].size, self.items[item].alignment, self.items[item].pin);
        let shape =
            |item| self.rectangles_of(item).iter().map(|rectangle| Rectangle { item: 0, ..*rectangle });
        traits(a) == traits(b) && shape(a).eq(shape(b))
    }

    /// From `bytes` up to the next point of the grid.
    pub(super) fn padding(&self, bytes: i64) -> i64 {
        round_up(bytes, self.grid) - bytes
    }

    /// The points of the grid that a rectangle holds, in bytes. No other rectangle can hold them too.
    pub(super) fn room(&self, rectangle: &Rectangle) -> i64 {
        rectangle.bytes() + self.padding(rectangle.high) - self.padding(rectangle.low)
    }

    /// Puts these items one above another, from `top` up. It is the quickest way to finish a packing.
    pub(super) fn stack(&self, items: impl Iterator<Item = usize>, mut top: i64, offsets: &mut [i64]) {
        for item in items {
            offsets[item] = self.items[item].align(top);
            top = offsets[item] + self.items[item].size;
        }
    }

    pub(super) fn height(&self, offsets: &[i64]) -> i64 {
        self.items.iter().zip(offsets).map(|(item, offset)| offset + item.size).max().unwrap_or(0)
    }

    /// The total of `weight` over the rectangles in each section.
    pub(super) fn section_totals(&self, weight: impl Fn(&Rectangle) -> i64) -> Vec<i64> {
        let mut totals = vec![0; self.sections + 1];
        for rectangle in &self.rectangles {
            totals[rectangle.start] += weight(rectangle);
            totals[rectangle.end] -= weight(rectangle);
        }
        totals.pop();
        for section in 1..self.sections {
            totals[section] += totals[section - 1];
        }
        totals
    }
}

fn gcd(mut a: i64, mut b: i64) -> i64 {
    while b != 0 {
        (a, b) = (b, a % b);
    }
    a
}
