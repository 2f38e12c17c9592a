//! An all-reduce that goes on while its caller works.

use std::ffi::c_int;

use crate::Error;
use crate::library::{Combine, Handle};
use crate::world::{MAX_MESSAGE_BYTES, World};

/// A buffer that MPI has from [`start`](Self::start) until it is done. All ranks must start their buckets in the same order.
#[derive(Debug)]
pub struct Bucket {
    world: &'static World,
    words: Vec<u64>,
    request: Option<Handle>,
}

impl Bucket {
    /// It has at most 16 MiB.
    pub fn new(world: &'static World, bytes: usize) -> Self {
        Self { world, words: vec![0; bytes.min(MAX_MESSAGE_BYTES).div_ceil(8)], request: None }
    }

    /// Its contents, once any all-reduce is done.
    pub fn bytes(&mut self) -> Result<&mut [u8], Error> {
        if let Some(request) = &mut self.request {
            // SAFETY: the request is under way.
            self.world.call(|mpi| unsafe { mpi.wait(request, &mut Default::default()) })?;
            self.request = None;
        }
        Ok(bytemuck::cast_slice_mut(&mut self.words))
    }

    /// Begins to combine its first so many bytes with those of the other ranks.
    ///
    /// # Panics
    /// If it has fewer.
    pub fn start(&mut self, combine: Combine, len: usize) -> Result<(), Error> {
        let (world, mut request) = (self.world, 0);
        let (start, count, [ty, op]) = (
            self.bytes()?[..len].as_mut_ptr(),
            (len / combine.element_bytes()) as c_int,
            world.constants.of(combine),
        );
        // SAFETY: until the request is done, nothing reads, writes or frees the buffer.
        world.call(|mpi| unsafe {
            mpi.start_all_reduce(
                world.constants.in_place,
                start,
                count,
                ty,
                op,
                world.background,
                &mut request,
            )
        })?;
        self.request = Some(request);
        Ok(())
    }

    /// Whether [`bytes`](Self::bytes) would not wait. Most libraries make progress only in such a call, so ask often.
    pub fn is_done(&mut self) -> Result<bool, Error> {
        let mut is_done = 0;
        if let Some(request) = &mut self.request {
            // SAFETY: the request is under way.
            self.world.call(|mpi| unsafe { mpi.test(request, &mut is_done, &mut Default::default()) })?;
        }
        self.request.take_if(|_| is_done != 0);
        Ok(self.request.is_none())
    }
}

/// The other ranks may never finish, so a buffer that MPI still has is left to it.
impl Drop for Bucket {
    fn drop(&mut self) {
        if self.request.is_some() {
            std::mem::forget(std::mem::take(&mut self.words));
        }
    }
}
