//! One call of a kernel.

use super::Address;

/// Stands for a row of a window that lies outside the input.
pub const PADDING: Address = Address::MAX;

/// An index was out of range, or an integer was divided by zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BadValue;

/// The memory of one call.
#[derive(Clone, Copy, Debug)]
pub struct Task {
    /// The addresses below `arena_bytes` are in this.
    pub arena: *mut u8,
    /// Its size.
    pub arena_bytes: usize,
    /// The others are in this.
    pub constants: *const u8,
    /// What was packed for the kernels, which know their own offsets in it.
    pub weights: *const u8,
    /// Those of the operands. The output's comes first.
    pub addresses: *const Address,
}

impl Task {
    /// The first element of an operand, or null for [`PADDING`].
    #[inline]
    pub unsafe fn operand(&self, number: usize) -> *mut u8 {
        let address = *self.addresses.add(number);
        match (address as usize).checked_sub(self.arena_bytes) {
            None => self.arena.add(address as usize),
            Some(_) if address == PADDING => core::ptr::null_mut(),
            Some(offset) => self.constants.add(offset).cast_mut(),
        }
    }

    /// The first elements of its first operands.
    #[inline]
    pub unsafe fn operands<const N: usize>(&self) -> [*mut u8; N] {
        core::array::from_fn(|number| self.operand(number))
    }
}

/// What computes one piece of a tensor.
pub trait Kernel: core::fmt::Debug {
    /// # Safety
    /// The task's operands are aligned, and are as large as the kernel says. Its output and its scratch overlap nothing else.
    unsafe fn run(&self, task: &Task) -> Result<(), BadValue>;
}
