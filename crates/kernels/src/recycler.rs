//! Memory that plans take and give back, so that planning anew in a run leaves the heap alone.
//!
//! Whatever a plan holds is in a [`List`](crate::list::List) or a [`Held`]. Those use the [`Recycler`] that this thread has
//! [entered](Recycler::enter), and otherwise the heap.

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::alloc::Layout;
use core::cell::Cell;
use core::mem::MaybeUninit;
use core::ptr::{NonNull, null, null_mut};

use allocator_api2::alloc::{AllocError, Allocator, Global};

pub(crate) type Held<T> = allocator_api2::boxed::Box<T, Recycled>;

/// Stands before each block, and keeps it aligned.
#[repr(C, align(16))]
struct Header {
    /// Null for a block on the heap.
    owner: *const Recycler,
    /// While it is free, the next free block of its size.
    next: *mut Header,
}

/// One piece of memory, cut into blocks whose sizes are powers of two. A block that is freed serves its size again.
pub(crate) struct Recycler {
    /// Pages that are never reached are never resident.
    memory: NonNull<[MaybeUninit<Header>]>,
    used: Cell<usize>,
    /// The first free block of `1 << class` headers.
    free: [Cell<*mut Header>; usize::BITS as usize],
}

#[cfg(feature = "std")]
std::thread_local!(static ENTERED: Cell<*const Recycler> = const { Cell::new(null()) });

/// Sets this thread's recycler, and gives the one before. Without threads' own variables there is never one.
fn swap_entered(_recycler: *const Recycler) -> *const Recycler {
    #[cfg(feature = "std")]
    return ENTERED.replace(_recycler);
    #[cfg(not(feature = "std"))]
    null()
}

impl Recycler {
    pub(crate) fn new(bytes: usize) -> Box<Self> {
        let memory: Vec<_> =
            core::iter::repeat_with(MaybeUninit::uninit).take(bytes / size_of::<Header>()).collect();
        Box::new(Self {
            memory: Box::leak(memory.into_boxed_slice()).into(),
            used: Cell::new(0),
            free: [const { Cell::new(null_mut()) }; _],
        })
    }

    /// Lets `work` take its lists from here, for as long as there is room.
    ///
    /// # Safety
    /// Those lists must be dropped before this is, and only by a thread that has it to itself.
    pub(crate) unsafe fn enter<T>(&self, work: impl FnOnce() -> T) -> T {
        struct Leave(*const Recycler);
        impl Drop for Leave {
            fn drop(&mut self) {
                swap_entered(self.0);
            }
        }
        let _leave = Leave(swap_entered(self));
        work()
    }

    unsafe fn take(&self, class: usize) -> Option<NonNull<Header>> {
        if let Some(block) = NonNull::new(self.free[class].get()) {
            self.free[class].set(block.as_ref().next);
            return Some(block);
        }
        let end = self.used.get().checked_add(1 << class).filter(|&end| end <= self.memory.len())?;
        Some(self.memory.cast().add(self.used.replace(end)))
    }
}

impl Drop for Recycler {
    fn drop(&mut self) {
        // SAFETY: `new` leaked this box, and no block of it is still in use.
        drop(unsafe { Box::from_raw(self.memory.as_ptr()) });
    }
}

/// The allocator of what plans hold.
#[derive(Clone, Copy, Default)]
pub(crate) struct Recycled;

/// The class of the block that holds a header and this, and its layout on the heap.
fn with_header(layout: Layout) -> Result<(usize, Layout), AllocError> {
    let headers = 1 + layout.size().div_ceil(size_of::<Header>());
    let whole = Layout::array::<Header>(headers).ok().filter(|whole| whole.align() >= layout.align());
    Ok((headers.next_power_of_two().ilog2() as usize, whole.ok_or(AllocError)?))
}

// SAFETY: each block's header says where it came from, and `Recycler::enter` keeps that place alive and unshared.
unsafe impl Allocator for Recycled {
    fn allocate(&self, layout: Layout) -> Result<NonNull<[u8]>, AllocError> {
        let ((class, whole), entered) = (with_header(layout)?, swap_entered(null()));
        swap_entered(entered);
        // SAFETY: an entered recycler is borrowed, and the block has room for the header and the layout.
        unsafe {
            let (block, owner) = match entered.as_ref().and_then(|recycler| recycler.take(class)) {
                Some(block) => (block, entered),
                None => (Global.allocate(whole)?.cast(), null()),
            };
            block.write(Header { owner, next: null_mut() });
            Ok(NonNull::slice_from_raw_parts(block.add(1).cast(), layout.size()))
        }
    }

    unsafe fn deallocate(&self, start: NonNull<u8>, layout: Layout) {
        let (Ok((class, whole)), mut block) = (with_header(layout), start.cast::<Header>().sub(1)) else {
            return;
        };
        match block.as_ref().owner.as_ref() {
            Some(owner) => block.as_mut().next = owner.free[class].replace(block.as_ptr()),
            None => Global.deallocate(block.cast(), whole),
        }
    }
}
