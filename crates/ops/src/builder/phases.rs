//! A transposed convolution as ordinary ones, whose results interleave.

use ir_core::{AxisSlice, TensorId};
use reference::{Concat, Conv, View, Window};

use crate::op::Built;
use crate::{Builder, Error};

/// Builds one of the ordinary convolutions, from its input and its weights.
type Convolve<'a> = dyn FnMut(&mut Builder<'_>, Conv, [TensorId; 2]) -> Built + 'a;

/// The most phases, each of which becomes an op.
const MAX_PHASES: usize = 256;

impl Builder<'_> {
    /// The outputs of a transposed convolution that are a stride apart meet the same taps, and so are an ordinary convolution
    /// by those. `convolve` builds each, with anything that follows it element by element. `lens` are those of the result's
    /// spatial axes.
    pub fn convolved_by_phases(
        &mut self,
        conv: &Conv,
        [x, weights]: [TensorId; 2],
        lens: &[usize],
        convolve: &mut Convolve<'_>,
    ) -> Built {
        let phases = conv.windows.iter().fold(1usize, |count, window| count.saturating_mul(window.stride));
        if conv.groups != 1 || conv.windows.iter().any(|window| window.dilation != 1) || phases > MAX_PHASES {
            return Err(Error::Unsupported(
                "a transposed convolution with groups, dilation or so long a stride".into(),
            ));
        }
        let (weights, last) = (self.move_axis(weights, 0, 1)?, lens.len() + 1);
        let all = Vec::from_iter(conv.windows.iter().copied().zip(lens.iter().copied()));
        self.phases(&all, Vec::new(), [x, weights], convolve)
            .and_then(|result| self.move_axis(result, last, 1))
    }

    /// The channels of its result come last, so that interleaving copies whole pixels.
    fn phases(
        &mut self,
        rest: &[(Window, usize)],
        windows: Vec<Window>,
        [x, mut weights]: [TensorId; 2],
        convolve: &mut Convolve<'_>,
    ) -> Built {
        let axis = windows.len() + 2;
        let Some((&(Window { size, stride, before, .. }, len), rest)) = rest.split_first() else {
            let result = convolve(self, Conv { windows, groups: 1, transposed: None }, [x, weights])?;
            return self.move_axis(result, 1, axis - 1);
        };
        weights = self.pad_axis(weights, axis, (0, stride.saturating_sub(size)), 0.0)?;
        let (positions, available, mut parts) = (len.div_ceil(stride), self.shape_of(x)?[axis], Vec::new());
        for phase in 0..stride {
            // Position `j` meets the inputs up to `j + reach`, the last of them by the tap `first`.
            let (first, reach) = ((phase + before) % stride, (phase + before) / stride);
            let taps = (size.max(stride) - first).div_ceil(stride);
            let own = self.slice(
                weights,
                axis,
                AxisSlice { start: first + (taps - 1) * stride, step: -(stride as isize), len: taps },
            )?;
            let (start, end) =
                ((reach + 1).saturating_sub(taps).min(available), (positions + reach).min(available));
            let before = taps.saturating_sub(reach + 1);
            let window = Window {
                before,
                after: (positions + taps - 1).saturating_sub(before + end - start),
                ..Window::new(taps)
            };
            let inputs = [self.slice(x, axis, start..end)?, own];
            let part = self.phases(rest, [&windows[..], &[window]].concat(), inputs, convolve)?;
            parts.push(self.apply(View::unsqueeze(&self.shape_of(part)?, &[axis])?, &[part])?);
        }
        let joined = self.apply(Concat { axis }, &parts)?;
        let mut shape = self.shape_of(joined)?.to_vec();
        shape.remove(axis);
        shape[axis - 1] *= stride;
        self.reshape(joined, shape).and_then(|all| self.slice(all, axis - 1, 0..len))
    }
}
