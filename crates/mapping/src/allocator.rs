//! An allocator that ends the process rather than let it pass a resident size.

use std::alloc::{GlobalAlloc, Layout, System};
use std::fs::File;
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::{file, resident};

/// The resident size is looked at after allocations of this many bytes.
const CHECKED_EVERY: usize = 128 << 10;
/// What each allocation counts for at least, since the work between two may touch code and mapped files.
const LEAST_COUNTED: usize = 2 << 10;
/// From this near the limit on, the pages of files are dropped. One touch may map 2 MiB of them.
const EVICTION_MARGIN: usize = 10 << 20;
/// What must be left after that, for the code and the files that are touched until the next look.
const REFUSAL_MARGIN: usize = 6 << 20;

static IS_LIMITED: AtomicBool = AtomicBool::new(false);
static UNCHECKED: AtomicUsize = AtomicUsize::new(0);
static WATCH: Mutex<Option<Watch>> = Mutex::new(None);

/// A resident size to keep below.
pub struct AllocationLimit {
    /// The size.
    pub bytes: usize,
    /// Whether a large block may be filled from as much of a mapped file, which is then resident too.
    pub copies_mapped_files: bool,
    /// Is told the limit that the next allocation would need, and must end the process.
    pub refuse: Box<dyn FnOnce(usize) + Send>,
}

struct Watch {
    limit: AllocationLimit,
    statm: File,
    code: &'static [Range<usize>],
    most_needed: usize,
}

/// The system's allocator, with the checks that [`limit_allocations`] asks for.
#[derive(Debug)]
pub struct LimitedAllocator;

/// On Linux, keeps a process whose global allocator is [`LimitedAllocator`] below a resident size, for work whose needs
/// are not known beforehand. Near the limit it drops the pages of mapped files and of its own code. If that is not
/// enough, it refuses. A later call replaces the limit.
pub fn limit_allocations(limit: AllocationLimit) {
    if let Ok(statm) = File::open("/proc/self/statm") {
        let (code, most_needed) = (resident::code_pages(), most_needed().unwrap_or(0));
        resident::avoid_huge_pages();
        *watch() = Some(Watch { limit, statm, code, most_needed });
        IS_LIMITED.store(true, Relaxed);
    }
}

/// Ends what [`limit_allocations`] began.
pub fn unlimit_allocations() {
    IS_LIMITED.store(false, Relaxed);
    *watch() = None;
}

/// While allocations are limited, the lowest limit that would have let all of them through.
pub fn most_needed() -> Option<usize> {
    watch().as_ref().map(|watch| watch.most_needed)
}

/// Nothing may be allocated while this is held.
fn watch() -> MutexGuard<'static, Option<Watch>> {
    WATCH.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Watch {
    /// The resident bytes in all, and those that no file backs. It allocates nothing.
    #[cfg(unix)]
    fn resident(&self) -> Option<[usize; 2]> {
        let mut text = [0; 128];
        let len = std::os::unix::fs::FileExt::read_at(&self.statm, &mut text, 0).ok()?;
        let mut fields =
            str::from_utf8(&text[..len]).ok()?.split(' ').skip(1).map(|pages| pages.parse::<usize>().ok());
        let [all, of_files] =
            [fields.next()??, fields.next()??].map(|pages| pages * rustix::param::page_size());
        Some([all, all.saturating_sub(of_files)])
    }

    #[cfg(not(unix))]
    fn resident(&self) -> Option<[usize; 2]> {
        None
    }

    /// If there is none, it gives the limit that would have it.
    fn make_room(&mut self, bytes: usize) -> Result<(), usize> {
        let Some([all, mut anonymous]) = self.resident() else { return Ok(()) };
        let bytes = bytes.saturating_mul(1 + usize::from(self.limit.copies_mapped_files));
        let room = self.limit.bytes.saturating_sub(bytes);
        if anonymous + REFUSAL_MARGIN > room {
            resident::trim_heap();
            anonymous = self.resident().map_or(anonymous, |[_, anonymous]| anonymous);
        }
        let needed = bytes.saturating_add(anonymous + REFUSAL_MARGIN);
        self.most_needed = self.most_needed.max(needed);
        if needed > self.limit.bytes {
            return Err(needed);
        }
        if all + EVICTION_MARGIN > room {
            file::evict_all();
        }
        if all + REFUSAL_MARGIN / 2 > room
            || self.resident().is_some_and(|[all, _]| all + REFUSAL_MARGIN > room)
        {
            resident::unmap(self.code);
        }
        Ok(())
    }
}

#[inline]
fn count(bytes: usize) {
    if IS_LIMITED.load(Relaxed)
        && UNCHECKED.fetch_add(bytes.max(LEAST_COUNTED), Relaxed).saturating_add(bytes) >= CHECKED_EVERY
    {
        check(bytes);
    }
}

#[cold]
fn check(bytes: usize) {
    UNCHECKED.store(0, Relaxed);
    let mut watch = watch();
    if let Some(Err(needed)) = watch.as_mut().map(|watch| watch.make_room(bytes)) {
        IS_LIMITED.store(false, Relaxed);
        let refused = watch.take();
        drop(watch);
        refused.into_iter().for_each(|watch| (watch.limit.refuse)(needed));
    }
}

// SAFETY: each call is passed on to the system's allocator as it is.
unsafe impl GlobalAlloc for LimitedAllocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        count(layout.size());
        // SAFETY: the caller keeps the same contract.
        unsafe { System.alloc(layout) }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        count(layout.size());
        // SAFETY: as above.
        unsafe { System.alloc_zeroed(layout) }
    }

    unsafe fn realloc(&self, old: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        count(size);
        // SAFETY: as above.
        unsafe { System.realloc(old, layout, size) }
    }

    unsafe fn dealloc(&self, old: *mut u8, layout: Layout) {
        // SAFETY: as above.
        unsafe { System.dealloc(old, layout) }
    }
}
