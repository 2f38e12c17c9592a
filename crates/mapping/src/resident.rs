//! What a process has resident, and giving back what stays so after its use.

use std::ops::Range;

/// What this process has resident, in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Usage {
    /// What no file backs: its heap, its stacks, and code that the loader has changed.
    pub anonymous: usize,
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
            Some(Self { anonymous: status.rssanon? as usize * 1024, peak: status.vmhwm? as usize * 1024 })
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

/// On Linux, unmaps the code and the constants of the program or shared library that this is a part of.
///
/// A compiler's code is several times that of the kernels which its program needs. Whatever runs again is mapped again,
/// from the system's cache of the file.
pub fn unmap_code() {
    unmap(code_pages());
}

/// As [`unmap_code`], and from then on no more than 64 KiB is mapped again at a time. The system may otherwise map
/// megabytes around each instruction that runs.
pub fn unmap_code_finely() {
    let code = code_pages();
    #[cfg(target_os = "linux")]
    {
        const PIECE: usize = 64 << 10;
        static PARTED: std::sync::Once = std::sync::Once::new();
        PARTED.call_once(|| {
            for (start, end) in
                code.iter().flat_map(|pages| pages.clone().step_by(2 * PIECE).map(|start| (start, pages.end)))
            {
                // SAFETY: it changes only a flag, which parts the mapping there. A core dump leaves these pages out anyway.
                unsafe { libc::madvise(start as _, PIECE.min(end - start), libc::MADV_DONTDUMP) };
            }
        });
    }
    unmap(code);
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
        PAGES.get_or_init(|| unchanged_pages_of_own_file().unwrap_or_default())
    }
    #[cfg(not(target_os = "linux"))]
    &[]
}

/// The read-only mappings of the file that holds this code, less any that a loader or a debugger has written to.
#[cfg(target_os = "linux")]
fn unchanged_pages_of_own_file() -> Option<Vec<Range<usize>>> {
    use procfs_core::process::{MMPermissions, MMapPath, MemoryMap, MemoryMaps};

    let maps = <MemoryMaps as procfs_core::FromRead>::from_file("/proc/self/smaps").ok()?;
    let range = |map: &MemoryMap| map.address.0 as usize..map.address.1 as usize;
    let code = (unmap_code as *const ()).addr();
    let own =
        maps.iter().find(|map| range(map).contains(&code) && matches!(map.pathname, MMapPath::Path(_)))?;
    let is_unchanged = |map: &&MemoryMap| {
        let is_clean = ["Anonymous", "Swap"].iter().all(|&kind| map.extension.map.get(kind) == Some(&0));
        (map.dev, map.inode) == (own.dev, own.inode) && !map.perms.contains(MMPermissions::WRITE) && is_clean
    };
    Some(maps.iter().filter(is_unchanged).map(range).collect())
}
