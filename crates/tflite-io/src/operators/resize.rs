//! Resizing images.

use ir_core::{Data, TensorId};
use ops::{Blend, Builder, Error, FixedPoint, Gather, Resample};

use crate::node::{Built, Node};
use crate::table::invalid;

/// A table has an entry for each index of the result.
const MAX_LEN: usize = 1 << 20;

/// One axis of the image, before and after.
#[derive(Clone, Copy)]
struct Axis {
    number: usize,
    from: usize,
    to: usize,
    aligns_corners: bool,
    has_half_pixels: bool,
}

impl Axis {
    /// `first` is the field of the first of those two options.
    fn both(node: &Node<'_>, first: usize) -> Result<[Self; 2], Error> {
        let (lens, aligns_corners, has_half_pixels) =
            (node.shaped::<4>(0)?.1, node.options.get(first)?, node.options.get(first + 1)?);
        let along = |number: usize| {
            let to = node
                .result()
                .ty
                .shape
                .get(number)
                .copied()
                .filter(|&to| (1..=MAX_LEN).contains(&to) && (1..=MAX_LEN).contains(&lens[number]));
            Ok::<_, Error>(Self {
                number,
                from: lens[number],
                to: to.ok_or_else(|| invalid(format!("an image's sides must be from 1 to {MAX_LEN}")))?,
                aligns_corners,
                has_half_pixels,
            })
        };
        Ok([along(1)?, along(2)?])
    }

    /// The lengths whose ratio is the step.
    fn spans(self) -> [usize; 2] {
        if self.aligns_corners && self.to > 1 { [self.from - 1, self.to - 1] } else { [self.from, self.to] }
    }

    /// Where the middle of each pixel of the result lies.
    fn middles(self) -> impl Iterator<Item = f32> {
        let ([from, to], offset) = (self.spans(), if self.has_half_pixels { 0.5 } else { 0.0 });
        (0..self.to).map(move |at| (at as f32 + offset) * (from as f32 / to as f32))
    }

    fn fixed_taps(self, b: &mut Builder<'_>) -> Result<TensorId, Error> {
        let ([from, to], last) = (self.spans().map(|len| len as i64), self.from as i64 - 1);
        let step = (1024 * from + to / 2) / to;
        let taps = (0..self.to as i64).flat_map(|at| {
            let place =
                (at * step + if self.has_half_pixels { step / 2 - 512 } else { 0 }).clamp(0, 1024 * last);
            [place / 1024, (place + 1023) / 1024, place % 1024].map(|own| own as i32)
        });
        Ok(b.constant(Data::new([self.to, 3], taps.collect())?))
    }
}

pub(super) fn nearest(b: &mut Builder<'_>, node: &Node<'_>) -> Built {
    Axis::both(node, 0)?.into_iter().try_fold(node.input(0)?.id, |x, axis| {
        let indices = axis.middles().map(|place| {
            (if axis.aligns_corners { place.round() } else { place.floor() } as i32).min(axis.from as i32 - 1)
        });
        let indices = b.constant(Data::vector(indices.collect()));
        b.apply(Gather { axis: axis.number }, &[x, indices])
    })
}

pub(super) fn bilinear(b: &mut Builder<'_>, node: &Node<'_>) -> Built {
    let (x, [down, across]) = (node.input(0)?, Axis::both(node, 2)?);
    if x.ty.dtype.is_integer() {
        let inputs = [x.id, down.fixed_taps(b)?, across.fixed_taps(b)?];
        return b.apply(FixedPoint::Bilinear(1), &inputs);
    }
    [down, across].into_iter().try_fold(x.id, |x, axis| {
        let blend = |middle: f32| {
            let place = f64::from(middle - if axis.has_half_pixels { 0.5 } else { 0.0 })
                .clamp(0.0, (axis.from - 1) as f64);
            let weights = [1.0 - place.fract(), place.fract()].into_iter().filter(|&weight| weight > 0.0);
            Blend { start: place as usize, weights: weights.map(Into::into).collect() }
        };
        b.apply(Resample { axis: axis.number, blends: axis.middles().map(blend).collect() }, &[x])
    })
}
