//! Buffers as plain data, judged one moment at a time.

use std::ops::Range;

use memplan::pack::{Buffer, Packing};

#[derive(Clone, Debug)]
pub(crate) struct Spec {
    pub lifetime: Range<i64>,
    pub size: u64,
    pub alignment: u64,
    pub pin: Option<u64>,
    pub hint: Option<u64>,
    pub windows: Vec<(Range<i64>, Range<u64>)>,
}

impl Spec {
    pub(crate) fn new(lifetime: Range<i64>, size: u64) -> Self {
        Self { lifetime, size, alignment: 1, pin: None, hint: None, windows: Vec::new() }
    }

    fn buffer(&self) -> Buffer {
        let buffer = Buffer::new(self.lifetime.clone(), self.size).aligned(self.alignment);
        let buffer = self.pin.into_iter().fold(buffer, Buffer::pinned);
        let buffer = self.hint.into_iter().fold(buffer, Buffer::hinted);
        self.windows.iter().cloned().fold(buffer, |buffer, (times, bytes)| buffer.with_window(times, bytes))
    }

    fn held(&self, offset: u64, time: i64) -> Range<u64> {
        let window = self.windows.iter().find(|(times, _)| times.contains(&time));
        let bytes = window.map_or(0..self.size, |(_, bytes)| bytes.clone());
        offset + bytes.start..offset + bytes.end
    }

    fn allows(&self, offset: u64) -> bool {
        offset.is_multiple_of(self.alignment) && self.pin.is_none_or(|pin| pin == offset)
    }
}

pub(crate) fn buffers(specs: &[Spec]) -> Vec<Buffer> {
    specs.iter().map(Spec::buffer).collect()
}

/// Whether the last of `offsets` is legal beside those before it.
fn last_is_legal(specs: &[Spec], offsets: &[u64]) -> bool {
    let (&offset, earlier) = offsets.split_last().unwrap();
    let spec = &specs[earlier.len()];
    spec.allows(offset)
        && specs.iter().zip(earlier).all(|(other, &at)| {
            (spec.lifetime.start.max(other.lifetime.start)..spec.lifetime.end.min(other.lifetime.end)).all(
                |time| {
                    let (a, b) = (spec.held(offset, time), other.held(at, time));
                    a.start.max(b.start) >= a.end.min(b.end)
                },
            )
        })
}

pub(crate) fn assert_legal(specs: &[Spec], packing: &Packing) {
    let offsets = packing.offsets();
    assert_eq!(offsets.len(), specs.len());
    for count in 1..=offsets.len() {
        assert!(last_is_legal(specs, &offsets[..count]), "buffer {} of {packing:?}", count - 1);
    }
    let tops = specs.iter().zip(offsets).map(|(spec, offset)| offset + spec.size);
    assert_eq!(packing.height(), tops.max().unwrap_or(0));
}

/// Tries every offset of every buffer.
pub(crate) fn can_fit(specs: &[Spec], capacity: u64, offsets: &mut Vec<u64>) -> bool {
    let Some(spec) = specs.get(offsets.len()) else { return true };
    (0..(capacity + 1).saturating_sub(spec.size)).any(|offset| {
        offsets.push(offset);
        let fits = last_is_legal(specs, offsets) && can_fit(specs, capacity, offsets);
        offsets.pop();
        fits
    })
}

pub(crate) fn pins_collide(specs: &[Spec]) -> bool {
    let pinned: Vec<_> = specs.iter().filter(|spec| spec.pin.is_some()).cloned().collect();
    let pins: Vec<_> = specs.iter().filter_map(|spec| spec.pin).collect();
    (1..=pins.len()).any(|count| !last_is_legal(&pinned, &pins[..count]))
}
