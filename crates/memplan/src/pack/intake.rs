//! Validates buffers, and cuts time into as few sections as keep every conflict.

use std::ops::Range;

use super::problem::{Item, Problem, Rectangle};
use super::{Buffer, PackError};

/// Bytes and offsets are signed inside the packer, and stay below this.
const LARGEST: u64 = 1 << 60;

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
                rectangles: first..held.len(),
            });
        }
        let (rectangles, sections) = cut_into_sections(&held);
        Ok(Self::assemble(items, rectangles, sections))
    }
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

/// A section is a largest set of rectangles that are live together: one ends wherever a start is
/// followed by an end.
fn cut_into_sections(held: &[Held]) -> (Vec<Rectangle>, usize) {
    let sorted = |time: fn(&Range<i64>) -> i64| {
        let mut events: Vec<_> =
            held.iter().enumerate().map(|(rectangle, (_, times, _))| (time(times), rectangle)).collect();
        events.sort_unstable_by_key(|&(time, _)| time);
        events
    };
    let mut rectangles: Vec<_> = held
        .iter()
        .map(|(item, _, bytes)| Rectangle {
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
            rectangles[starting].start = current;
            sections = current + 1;
        }
        rectangles[ending].end = sections;
    }
    (rectangles, sections)
}
