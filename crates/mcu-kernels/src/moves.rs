//! Kernels that only move elements.

use super::nest::Nest;
use super::number::{Domain, Integers, Type};
use super::task::{BadValue, Kernel, Task};

/// Copies bytes a word at a time, with each byte's `flip` bits inverted.
#[inline(always)]
pub unsafe fn copy_bytes(mut to: *mut u8, mut from: *const u8, bytes: usize, flip: u8) {
    for _ in 0..bytes / 4 {
        to.cast::<u32>().write_unaligned(from.cast::<u32>().read_unaligned() ^ u32::from_ne_bytes([flip; 4]));
        (to, from) = (to.add(4), from.add(4));
    }
    if bytes & 2 != 0 {
        to.cast::<u16>().write_unaligned(from.cast::<u16>().read_unaligned() ^ u16::from_ne_bytes([flip; 2]));
        (to, from) = (to.add(2), from.add(2));
    }
    if bytes & 1 != 0 {
        *to = *from ^ flip;
    }
}

/// The operands are the output and the input.
#[derive(Clone, Debug)]
pub struct StridedCopy {
    /// The loops.
    pub nest: Nest<2>,
    /// What is copied at each position.
    pub bytes: usize,
}

impl Kernel for StridedCopy {
    #[inline(never)]
    unsafe fn run(&self, task: &Task) -> Result<(), BadValue> {
        self.nest.for_each(task.operands(), |[to, from]| copy_bytes(to, from, self.bytes, 0));
        Ok(())
    }
}

/// The operands are the output, the table and the indices. A negative index counts from the end.
#[derive(Clone, Debug)]
pub struct Gather {
    /// The loops.
    pub nest: Nest<3>,
    /// What is copied at each position.
    pub bytes: usize,
    /// The indices' type.
    pub index: Type,
    /// The length of the axis that is indexed.
    pub len: usize,
    /// Its stride.
    pub stride: isize,
}

impl Kernel for Gather {
    #[inline(never)]
    unsafe fn run(&self, task: &Task) -> Result<(), BadValue> {
        let mut outcome = Ok(());
        self.nest.for_each(task.operands(), |[to, table, index]| {
            let index = Integers::load(index, self.index);
            match if index < 0 { index + self.len as i64 } else { index } {
                index if (0..self.len as i64).contains(&index) => {
                    copy_bytes(to, table.offset(index as isize * self.stride), self.bytes, 0)
                }
                _ => outcome = Err(BadValue),
            }
        });
        outcome
    }
}
