//! What a process has resident, and giving back what stays so after its use.

use std::ops::Range;

/// What this process has resident, in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Usage {
    /// What no file backs: its heap, its stacks, and code that the loader has changed.
    pub anonymous: usize,
    /// Its code, and the pages of mapped files.
    pub of_files: usize,
    /// The most that it has had of any kind.
    pub peak: usize,
}

impl Usage {
    /// `None` except on Linux.
    pub fn now() -> Option<Self> {
        #[cfg(target_os = "linux")]
        {
            let status =
                <procfs_core::process::Status as procfs_core::FromRead>::from_file("/proc/self/status")
                    .ok()?;
            Some(Self {
                anonymous: status.rssanon? as usize * 1024,
                of_files: status.rssfile? as usize * 1024,
                peak: status.vmhwm? as usize * 1024,
            })
        }
        #[cfg(not(target_os = "linux"))]
        None
    }
}

/// Gives the heap's free pages back to the system, where the allocator would otherwise keep them resident.
pub fn trim_heap() {
    // SAFETY: it touches only memory that is free.
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    unsafe {
        libc::malloc_trim(0);
    }
}

/// On Linux, unmaps the code and the constants of the program or shared library that this is a part of, and those of
/// the program that loaded it and of the C library.
///
/// A compiler's code is several times that of the kernels which its program needs. Whatever runs again is mapped again,
/// from the system's cache of the file.
pub fn unmap_code() {
    unmap(code_pages());
}

/// On Linux, has no more than so many bytes of that code mapped at a time from now on. The system may otherwise map
/// megabytes around each instruction that runs. It takes some microseconds for each piece, and can only make them smaller.
pub fn map_code_in_pieces(bytes: usize) {
    #[cfg(target_os = "linux")]
    {
        static PIECE: std::sync::atomic::AtomicUsize = std::sync::atomic::AtomicUsize::new(usize::MAX);
        let piece = bytes.max(1).next_multiple_of(rustix::param::page_size());
        let is_smaller = PIECE.fetch_min(piece, std::sync::atomic::Ordering::Relaxed) > piece;
        for pages in code_pages().iter().filter(|_| is_smaller) {
            for (start, advice) in
                pages.clone().step_by(piece).zip([libc::MADV_DONTDUMP, libc::MADV_DODUMP].into_iter().cycle())
            {
                // SAFETY: it changes only a flag, which parts the mapping there. A core dump leaves these pages out anyway.
                unsafe { libc::madvise(start as _, piece.min(pages.end - start), advice) };
            }
        }
    }
    #[cfg(not(target_os = "linux"))]
    let _ = bytes;
}

/// On Linux, gives this process huge pages only where it asks for them. A system that hands them out unasked makes
/// 2 MiB resident for each stack or part of the heap that is touched.
pub fn avoid_huge_pages() {
    #[cfg(target_os = "linux")]
    if std::fs::read_to_string("/sys/kernel/mm/transparent_hugepage/enabled")
        .is_ok_and(|mode| mode.contains("[always]"))
    {
        const EXCEPT_ADVISED: libc::c_ulong = 2;
        // SAFETY: it changes only how pages are backed. Linux has had the exception since 6.18, and before that none are given.
        let disable = |flags: libc::c_ulong| unsafe {
            libc::prctl(
                libc::PR_SET_THP_DISABLE,
                1 as libc::c_ulong,
                flags,
                0 as libc::c_ulong,
                0 as libc::c_ulong,
            )
        };
        if disable(EXCEPT_ADVISED) != 0 {
            disable(0);
        }
    }
}

/// Takes what [`code_pages`] gave. It allocates nothing.
pub(crate) fn unmap(code: &[Range<usize>]) {
    #[cfg(target_os = "linux")]
    for pages in code {
        // SAFETY: these pages are read-only and as their file has them, so they read the same when they are next touched.
        unsafe { libc::madvise(pages.start as _, pages.len(), libc::MADV_DONTNEED) };
    }
    #[cfg(not(target_os = "linux"))]
    let _ = code;
}

/// They are looked up once, since that takes long after they have been parted.
pub(crate) fn code_pages() -> &'static [Range<usize>] {
    #[cfg(target_os = "linux")]
    {
        static PAGES: std::sync::OnceLock<Vec<Range<usize>>> = std::sync::OnceLock::new();
        PAGES.get_or_init(|| unchanged_code().unwrap_or_default())
    }
    #[cfg(not(target_os = "linux"))]
    &[]
}

/// The read-only mappings of the files that hold this code, the program and the C library, none of which can be unloaded while this runs.
/// Any that a loader or a debugger has written to are left out.
#[cfg(target_os = "linux")]
fn unchanged_code() -> Option<Vec<Range<usize>>> {
    use procfs_core::process::{MMPermissions, MMapPath, MemoryMap, MemoryMaps};

    let maps = <MemoryMaps as procfs_core::FromRead>::from_file("/proc/self/smaps").ok()?;
    let range = |map: &MemoryMap| map.address.0 as usize..map.address.1 as usize;
    // SAFETY: it only looks a number up.
    let program = unsafe { libc::getauxval(libc::AT_PHDR) } as usize;
    let code = [(unmap_code as *const ()).addr(), (libc::madvise as *const ()).addr(), program];
    let holds_code = |map: &&MemoryMap| {
        code.iter().any(|at| range(map).contains(at)) && matches!(map.pathname, MMapPath::Path(_))
    };
    let files: Vec<_> = maps.iter().filter(holds_code).map(|map| (map.dev, map.inode)).collect();
    let is_unchanged = |map: &&MemoryMap| {
        let is_clean = ["Anonymous", "Swap"].iter().all(|&kind| map.extension.map.get(kind) == Some(&0));
        files.contains(&(map.dev, map.inode)) && !map.perms.contains(MMPermissions::WRITE) && is_clean
    };
    Some(maps.iter().filter(is_unchanged).map(range).collect())
}
