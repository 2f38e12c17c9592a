//! Kernels whose operands change their lengths from run to run.

use alloc::boxed::Box;
use alloc::vec::Vec;

use crate::error::Result;
use crate::recycler::Recycler;
use crate::{Kernel, Machine, Spec, View};

/// Room for the plans. Most take under 2 KiB, and a convolution with a large window some tens.
const BYTES_PER_KERNEL: usize = 32 << 10;
const SPARE_BYTES: usize = 4 << 20;

/// Some kernels, each planned for the lengths that its operands last had.
///
/// Strides and offsets stay as they were given. With the feature `std`, planning anew takes memory that this set aside
/// at the start, and so allocates nothing.
pub struct ResizableKernels {
    /// Dropped before the memory that they lie in.
    slots: Vec<Slot>,
    memory: Box<Recycler>,
    machine: Machine,
}

struct Slot {
    /// The inputs, and then the output.
    views: Vec<View>,
    kernel: Option<Kernel>,
}

// SAFETY: only this holds blocks of the recycler, and it touches the recycler only when it is borrowed mutably.
unsafe impl Send for ResizableKernels {}
// SAFETY: as above.
unsafe impl Sync for ResizableKernels {}

impl ResizableKernels {
    /// Takes the views of each kernel: its inputs, and then its output.
    pub fn new(operands: Vec<Vec<View>>, machine: Machine) -> Self {
        let memory = Recycler::new(if operands.is_empty() {
            0
        } else {
            SPARE_BYTES + BYTES_PER_KERNEL * operands.len()
        });
        Self {
            slots: operands.into_iter().map(|views| Slot { views, kernel: None }).collect(),
            memory,
            machine,
        }
    }

    /// The kernel with this number, as it was last [resized](Self::resize).
    pub fn get(&self, number: usize) -> Option<&Kernel> {
        self.slots.get(number)?.kernel.as_ref()
    }

    /// Plans a kernel for the length of each axis of each operand. If it then wants more scratch than `scratch_bytes`, it
    /// is planned for one thread instead. There is no kernel for an output with no elements.
    ///
    /// # Errors
    /// As for [`Spec::plan`].
    ///
    /// # Panics
    /// If there is no such kernel, or it has no views.
    pub fn resize(
        &mut self,
        number: usize,
        spec: &Spec,
        scratch_bytes: usize,
        len: &dyn Fn(usize, usize) -> usize,
    ) -> Result<Option<&Kernel>> {
        let Slot { views, kernel } = &mut self.slots[number];
        *kernel = None;
        for (operand, view) in views.iter_mut().enumerate() {
            view.dims.iter_mut().enumerate().for_each(|(axis, own)| *own = len(operand, axis));
        }
        let (inputs, output) = views.split_at(views.len() - 1);
        if output[0].dims.contains(&0) {
            return Ok(None);
        }
        let plan = || match spec.plan(inputs, &output[0], &self.machine)? {
            planned if planned.scratch_bytes() <= scratch_bytes => Ok(planned),
            _ => spec.plan(
                inputs,
                &output[0],
                &self.machine.clone().with_threads(1).with_scratch_limit(scratch_bytes),
            ),
        };
        // SAFETY: an error holds no list, and the kernel stays in its slot, which lends it only to be read.
        Ok(Some(kernel.insert(unsafe { self.memory.enter(plan) }?)))
    }
}

impl core::fmt::Debug for ResizableKernels {
    fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        f.debug_list().entries(self.slots.iter().map(|slot| &slot.kernel)).finish()
    }
}
