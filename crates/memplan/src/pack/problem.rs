//! Validated buffers, with time cut into as few sections as keep every conflict.

use std::ops::Range;

use super::{Buffer, PackError};

/// Bytes and offsets are signed inside the packer, and stay below this.
const LARGEST: u64 = 1 << 60;

/// The bytes `low..high`, counted from a buffer's offset, held during the sections `start..end`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Piece {
    pub item: usize,
    pub start: usize,
    pub end: usize,
    pub low: i64,
    pub high: i64,
}

impl Piece {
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
    /// Its part of [`Problem::pieces`], in time order. A buffer that never holds a byte has none.
    pub pieces: Range<usize>,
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
    pub pieces: Vec<Piece>,
    pub sections: usize,
    /// Every offset is a multiple of this.
    grid: i64,
    pub all_plain: bool,
}

impl Problem {
    pub(super) fn new(buffers: &[Buffer]) -> Result<Self, PackError> {
        let mut items = Vec::with_capacity(buffers.len());
        let mut held = Vec::with_capacity(buffers.len());
        let (mut total, mut highest_pin) = (0u64, 0);
        for (index, buffer) in buffers.iter().enumerate() {
            if buffer.alignment == 0 {
                return Err(PackError::ZeroAlignment(index));
            }
            if buffer.pin.is_some_and(|pin| pin % buffer.alignment != 0) {
                return Err(PackError::MisalignedPin(index));
            }
            total = total.saturating_add(buffer.size).saturating_add(buffer.alignment);
            highest_pin = highest_pin.max(buffer.pin.unwrap_or(0));
            if total.saturating_add(highest_pin) >= LARGEST {
                return Err(PackError::TooLarge(index));
            }
            let first = held.len();
            list_held_bytes(buffer, index, &mut held)?;
            items.push(Item {
                size: buffer.size as i64,
                alignment: buffer.alignment as i64,
                pin: buffer.pin.map(|pin| pin as i64),
                hint: buffer.hint.map(|hint| hint.min(LARGEST) as i64),
                pieces: first..held.len(),
            });
        }
        let (pieces, sections) = cut_into_sections(&held);
        Ok(Self::assemble(items, pieces, sections))
    }

    fn assemble(items: Vec<Item>, pieces: Vec<Piece>, sections: usize) -> Self {
        let grid = items.iter().fold(0, |grid, item| gcd(item.alignment, grid)).max(1);
        let mut problem = Self { items, pieces, sections, grid, all_plain: false };
        problem.all_plain = (0..problem.items.len()).all(|item| problem.is_plain(item));
        problem
    }

    /// The problem of these items alone, which all lie within `sections`.
    pub(super) fn subset(&self, chosen: &[usize], sections: Range<usize>) -> Self {
        let mut pieces = Vec::with_capacity(chosen.len());
        let items = chosen.iter().enumerate().map(|(item, &old)| {
            let first = pieces.len();
            pieces.extend(self.pieces_of(old).iter().map(|piece| Piece {
                item,
                start: piece.start - sections.start,
                end: piece.end - sections.start,
                ..*piece
            }));
            Item { pieces: first..pieces.len(), ..self.items[old] }
        });
        Self::assemble(items.collect(), pieces, sections.len())
    }

    /// The same items, with their gaps and windows filled in wherever the load stays within `capacity`.
    /// A packing of these is a packing of the originals. `None` if there is nothing to fill, or
    /// so much that it would take long.
    pub(super) fn filled(&self, capacity: i64) -> Option<Self> {
        if self.all_plain
            || (0..self.items.len()).map(|item| self.span(item).len() as u64).sum::<u64>() > 1 << 23
        {
            return None;
        }
        let mut loads = self.section_totals(|piece| self.room(piece));
        let mut add = |pieces: &[Piece], sign: i64| {
            for piece in pieces {
                loads[piece.sections()].iter_mut().for_each(|load| *load += sign * self.room(piece));
            }
            pieces.iter().flat_map(|piece| &loads[piece.sections()]).all(|&load| load <= capacity)
        };
        let (mut items, mut pieces) = (self.items.clone(), Vec::new());
        for (index, item) in items.iter_mut().enumerate() {
            let Range { start, end } = self.span(index);
            let whole = [Piece { item: index, start, end, low: 0, high: item.size }];
            let mut chosen = self.pieces_of(index);
            if chosen != whole {
                add(chosen, -1);
                if add(&whole, 1) {
                    chosen = &whole;
                } else {
                    add(&whole, -1);
                    add(chosen, 1);
                }
            }
            item.pieces = pieces.len()..pieces.len() + chosen.len();
            pieces.extend(chosen);
        }
        (pieces != self.pieces).then(|| Self::assemble(items, pieces, self.sections))
    }

    /// Whether the item is a rectangle, with no gap or window.
    pub(super) fn is_plain(&self, item: usize) -> bool {
        matches!(self.pieces_of(item), [only] if only.bytes() == self.items[item].size)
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
        let unit = of_items.chain(self.pieces.iter().flat_map(|piece| [piece.low, piece.high])).fold(0, gcd);
        if self.period().is_some_and(|period| unit % period == 0) { unit } else { gcd(unit, self.grid) }
    }

    pub(super) fn pieces_of(&self, item: usize) -> &[Piece] {
        &self.pieces[self.items[item].pieces.clone()]
    }

    /// The sections from an item's first piece to its last.
    pub(super) fn span(&self, item: usize) -> Range<usize> {
        match self.pieces_of(item) {
            [] => 0..0,
            [only] => only.sections(),
            [first, .., last] => first.start..last.end,
        }
    }

    /// Whether, if `inner` lies under `outer`, `outer` can take its offset and push it up.
    pub(super) fn nests(&self, inner: usize, outer: usize) -> bool {
        let ([within], [around]) = (self.pieces_of(inner), self.pieces_of(outer)) else { return false };
        let (inner, outer) = (&self.items[inner], &self.items[outer]);
        around.start <= within.start
            && within.end <= around.end
            && inner.pin.is_none()
            && inner.align(outer.size) == outer.size
    }

    /// Whether two items can swap offsets in any packing.
    pub(super) fn are_twins(&self, a: usize, b: usize) -> bool {
        let traits = |item: usize| (self.items[item].size, self.items[item].alignment, self.items[item].pin);
        let shape = |item| self.pieces_of(item).iter().map(|piece| Piece { item: 0, ..*piece });
        traits(a) == traits(b) && shape(a).eq(shape(b))
    }

    /// From `bytes` up to the next point of the grid.
    pub(super) fn padding(&self, bytes: i64) -> i64 {
        round_up(bytes, self.grid) - bytes
    }

    /// The points of the grid that a piece holds, in bytes. No other piece can hold them too.
    pub(super) fn room(&self, piece: &Piece) -> i64 {
        piece.bytes() + self.padding(piece.high) - self.padding(piece.low)
    }

    pub(super) fn height(&self, offsets: &[i64]) -> i64 {
        self.items.iter().zip(offsets).map(|(item, offset)| offset + item.size).max().unwrap_or(0)
    }

    /// The total of `weight` over the pieces in each section.
    pub(super) fn section_totals(&self, weight: impl Fn(&Piece) -> i64) -> Vec<i64> {
        let mut totals = vec![0; self.sections + 1];
        for piece in &self.pieces {
            totals[piece.start] += weight(piece);
            totals[piece.end] -= weight(piece);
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

/// An item, some times, and the bytes that it holds then.
type Held = (usize, Range<i64>, Range<u64>);

/// Appends the times at which `buffer` holds any bytes, with those bytes.
fn list_held_bytes(buffer: &Buffer, index: usize, held: &mut Vec<Held>) -> Result<(), PackError> {
    let Range { start: mut now, end } = buffer.lifetime;
    if now > end {
        return Err(PackError::BackwardLifetime(index));
    }
    let mut hold = |times: Range<i64>, bytes: Range<u64>| {
        if !times.is_empty() && !bytes.is_empty() {
            held.push((index, times, bytes));
        }
    };
    let mut windows = buffer.windows.clone();
    windows.sort_by_key(|(times, _)| (times.start, times.end));
    for (times, bytes) in windows {
        if times.start < now || times.end < times.start || times.end > end {
            return Err(PackError::BadGap(index));
        }
        if bytes.start > bytes.end || bytes.end > buffer.size {
            return Err(PackError::BadWindow(index));
        }
        hold(now..times.start, 0..buffer.size);
        now = times.end;
        hold(times, bytes);
    }
    hold(now..end, 0..buffer.size);
    Ok(())
}

/// A section is a largest set of pieces that are live together: one ends wherever a start is
/// followed by an end.
fn cut_into_sections(held: &[Held]) -> (Vec<Piece>, usize) {
    let sorted = |time: fn(&Range<i64>) -> i64| {
        let mut events: Vec<_> =
            held.iter().enumerate().map(|(piece, (_, times, _))| (time(times), piece)).collect();
        events.sort_unstable_by_key(|&(time, _)| time);
        events
    };
    let mut pieces: Vec<_> = held
        .iter()
        .map(|(item, _, bytes)| Piece {
            item: *item,
            start: 0,
            end: 0,
            low: bytes.start as i64,
            high: bytes.end as i64,
        })
        .collect();
    let mut starts = sorted(|times| times.start).into_iter().peekable();
    let mut sections = 0;
    for (end, ending) in sorted(|times| times.end) {
        let current = sections;
        while let Some((_, starting)) = starts.next_if(|&(start, _)| start < end) {
            pieces[starting].start = current;
            sections = current + 1;
        }
        pieces[ending].end = sections;
    }
    (pieces, sections)
}
