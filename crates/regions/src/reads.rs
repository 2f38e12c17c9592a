//! The per-axis rules that describe what an op reads.

/// Which indices of one input axis an output element reads.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Reads {
    /// The whole axis, as a sum over it does.
    All,
    /// The index that it has on this output axis, or index zero if the input axis is broadcast.
    Same(usize),
    /// Output index `o` reads `o * stride + k * dilation - padding` for each `k` below `size`,
    /// where that lies in the input.
    Window {
        /// The output axis.
        axis: usize,
        /// The distance between windows.
        stride: usize,
        /// The distance between the taps of one window.
        dilation: usize,
        /// The number of taps.
        size: usize,
        /// The padding before the input's first index.
        padding: usize,
    },
    /// Each block of output indices reads the block of input indices with the same number.
    Groups {
        /// The output axis.
        axis: usize,
        /// The length of a block of the output.
        outputs: usize,
        /// The length of a block of the input.
        inputs: usize,
    },
}

impl Reads {
    pub(crate) fn output_axis(self) -> Option<usize> {
        match self {
            Self::All => None,
            Self::Same(axis) | Self::Window { axis, .. } | Self::Groups { axis, .. } => Some(axis),
        }
    }

    /// The padding before an input axis of `len`, and its padded length, for an output axis of `out`.
    pub(crate) fn padded(self, len: usize, out: usize) -> Result<(usize, usize), &'static str> {
        match self {
            Self::Same(_) if len != out && len != 1 => Err("the axes differ in length"),
            Self::Window { stride: 0, .. }
            | Self::Window { dilation: 0, .. }
            | Self::Window { size: 0, .. } => Err("stride, dilation and size must not be zero"),
            Self::Window { stride, dilation, size, padding, .. } => {
                let last = out.saturating_sub(1).saturating_mul(stride);
                let end = last.saturating_add((size - 1).saturating_mul(dilation)).saturating_add(1);
                Ok((padding, end.max(padding.saturating_add(len))))
            }
            Self::Groups { outputs, inputs, .. } => {
                let groups = out.checked_div(outputs).or(len.checked_div(inputs)).unwrap_or(0);
                let fits =
                    groups.checked_mul(outputs) == Some(out) && groups.checked_mul(inputs) == Some(len);
                if fits { Ok((0, len)) } else { Err("the axes do not hold the same number of whole blocks") }
            }
            Self::All | Self::Same(_) => Ok((0, len)),
        }
    }
}
