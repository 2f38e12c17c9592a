//! Temporary files that take no memory.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

/// A file with no name, on a disk that has room for so many bytes. It goes when it is closed, however the process ends.
///
/// It is in the system's temporary folder, or else in that of `beside`, or in `/var/tmp`. A folder that lies in memory
/// is passed over.
pub fn spill_file(beside: Option<&Path>, bytes: u64) -> io::Result<File> {
    let own = beside.map(|file| file.with_file_name("."));
    let folders = [std::env::temp_dir()].into_iter().chain(own).chain([PathBuf::from("/var/tmp")]);
    let mut files = folders.filter_map(|folder| tempfile::tempfile_in(folder).ok());
    files.find(|file| is_on_disk(file) && room_for(file) >= bytes).ok_or_else(|| {
        io::Error::new(
            io::ErrorKind::StorageFull,
            format!("no temporary folder on a disk has room for {bytes} bytes"),
        )
    })
}

#[cfg(target_os = "linux")]
fn is_on_disk(file: &File) -> bool {
    const IN_MEMORY: [u32; 2] = [0x0102_1994, 0x8584_58f6]; // tmpfs and ramfs
    rustix::fs::fstatfs(file).is_ok_and(|disk| !IN_MEMORY.contains(&(disk.f_type as u32)))
}

#[cfg(not(target_os = "linux"))]
fn is_on_disk(_file: &File) -> bool {
    true
}

/// The most that a file can grow to. To pass the limit on a file's size would raise a signal.
#[cfg(unix)]
fn room_for(file: &File) -> u64 {
    use rustix::process::{Resource, getrlimit};

    let free = rustix::fs::fstatvfs(file).map_or(0, |disk| disk.f_bavail.saturating_mul(disk.f_frsize));
    free.min(getrlimit(Resource::Fsize).current.unwrap_or(u64::MAX))
}

#[cfg(not(unix))]
fn room_for(_file: &File) -> u64 {
    u64::MAX
}
