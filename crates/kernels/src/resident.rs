//! Giving back memory that stays resident after its use.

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
    #[cfg(target_os = "linux")]
    for pages in unchanged_pages_of_own_file().unwrap_or_default() {
        // SAFETY: these pages are read-only and as their file has them, so they read the same when they are next touched.
        unsafe { libc::madvise(pages.start as _, pages.len(), libc::MADV_DONTNEED) };
    }
}

/// The read-only mappings of the file that holds this code, less any that a loader or a debugger has written to.
#[cfg(target_os = "linux")]
fn unchanged_pages_of_own_file() -> Option<alloc::vec::Vec<core::ops::Range<usize>>> {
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
