//! Pointer arithmetic for kernels.

/// Address arithmetic that may pass outside a buffer, as long as nothing is read there.
pub(crate) trait Address: Copy {
    /// Moves by `count` steps of `stride` elements.
    fn step(self, count: usize, stride: isize) -> Self;

    /// Moves by `count` elements.
    #[inline(always)]
    fn at(self, count: usize) -> Self {
        self.step(count, 1)
    }
}

impl<T> Address for *mut T {
    #[inline(always)]
    fn step(self, count: usize, stride: isize) -> Self {
        self.wrapping_offset(count as isize * stride)
    }
}

/// An address that the tasks of a job share.
pub(crate) struct SharedAddress<T>(pub(crate) *mut T);

// SAFETY: it is only an address; whoever follows it answers for that.
unsafe impl<T> Sync for SharedAddress<T> {}

impl<T> SharedAddress<T> {
    pub(crate) fn get(&self) -> *mut T {
        self.0
    }
}
