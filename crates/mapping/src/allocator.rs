//! An allocator that ends the process rather than let it pass a resident size.

use std::alloc::{GlobalAlloc, Layout, System};
use std::fs::File;
use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use crate::{file, resident};

/// The resident size is looked at after allocations of this many bytes.
const CHECKED_EVERY: usize = 128 << 10;
/// What each allocation counts for at least, since the work between two may touch code and mapped files.
const LEAST_COUNTED: usize = 2 << 10;
/// From this near the limit on, the pages of files are dropped. One touch may map 2 MiB of them.
const EVICTION_MARGIN: usize = 10 << 20;
/// What must be left after that, for the code and the files that are touched until the next look.
const REFUSAL_MARGIN: usize = 6 << 20;

/// Zero if there is none.
static LIMIT: AtomicUsize = AtomicUsize::new(0);
static UNCHECKED: AtomicUsize = AtomicUsize::new(0);
static WATCH: OnceLock<Watch> = OnceLock::new();

struct Watch {
    statm: File,
    code: &'static [Range<usize>],
    refuse: Box<dyn Fn() + Send + Sync>,
}

/// The system's allocator, with the checks that [`limit_allocations`] asks for.
#[derive(Debug)]
pub struct LimitedAllocator;

/// On Linux, keeps a process whose global allocator is [`LimitedAllocator`] below a resident size, for work whose needs
/// are not known beforehand. Near the limit it drops the pages of mapped files and of its own code. If that is not
/// enough, it calls the `refuse` of the first call, which must end the process.
pub fn limit_allocations(bytes: usize, refuse: impl Fn() + Send + Sync + 'static) {
    if let Ok(statm) = File::open("/proc/self/statm") {
        WATCH.get_or_init(|| Watch { statm, code: resident::code_pages(), refuse: Box::new(refuse) });
        resident::avoid_huge_pages();
        LIMIT.store(bytes, Relaxed);
    }
}

/// Ends what [`limit_allocations`] began.
pub fn unlimit_allocations() {
    LIMIT.store(0, Relaxed);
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

    #[cold]
    fn make_room(&self, bytes: usize, limit: usize) {
        let Some([all, anonymous]) = self.resident() else { return };
        // What fills a large block is usually read from as much of a mapped file.
        let room = limit.saturating_sub(bytes.saturating_mul(2));
        if anonymous + REFUSAL_MARGIN > room {
            resident::trim_heap();
            if self.resident().is_some_and(|[_, anonymous]| anonymous + REFUSAL_MARGIN > room) {
                unlimit_allocations();
                (self.refuse)();
            }
        }
        if all + EVICTION_MARGIN > room {
            file::evict_all();
        }
        if all + REFUSAL_MARGIN / 2 > room
            || self.resident().is_some_and(|[all, _]| all + REFUSAL_MARGIN > room)
        {
            resident::unmap(self.code);
        }
    }
}

#[inline]
fn count(bytes: usize) {
    let limit = LIMIT.load(Relaxed);
    if limit > 0
        && UNCHECKED.fetch_add(bytes.max(LEAST_COUNTED), Relaxed).saturating_add(bytes) >= CHECKED_EVERY
    {
        UNCHECKED.store(0, Relaxed);
        WATCH.get().into_iter().for_each(|watch| watch.make_room(bytes, limit));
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
