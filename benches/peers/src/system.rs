//! What the benchmark asks of Linux.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use rustix::fs::{Advice, fadvise};
use rustix::mm;
use rustix::time::{ClockId, clock_gettime};
use tempfile::TempDir;
use walkdir::{DirEntry, WalkDir};

/// Creates a directory of our own in `parent`, or in the system's temporary folder. Dropping it deletes it.
pub fn scratch_directory(parent: Option<&Path>) -> Result<TempDir> {
    let parent = parent.map_or_else(std::env::temp_dir, Path::to_path_buf);
    fs::create_dir_all(&parent)
        .and_then(|()| TempDir::with_prefix_in("siltstone-peers-", &parent))
        .with_context(|| format!("cannot create a scratch folder in {}", parent.display()))
}

/// Whether `directory` is on a tmpfs, where a sync costs nothing.
pub fn is_in_memory(directory: &Path) -> Result<bool> {
    const TMPFS_MAGIC: rustix::fs::FsWord = 0x0102_1994;
    Ok(rustix::fs::statfs(directory)?.f_type == TMPFS_MAGIC)
}

/// What is left of the file system that holds `directory`.
pub fn free_bytes(directory: &Path) -> Result<u64> {
    let status = rustix::fs::statvfs(directory)?;
    Ok(status.f_bavail * status.f_frsize)
}

/// Writes out every dirty page of the file system that holds `directory`.
pub fn write_back(directory: &Path) -> Result<()> {
    Ok(rustix::fs::syncfs(File::open(directory)?)?)
}

/// Passes over what a store deletes meanwhile.
fn files(directory: &Path) -> impl Iterator<Item = DirEntry> {
    WalkDir::new(directory).into_iter().flatten().filter(|entry| entry.file_type().is_file())
}

/// The disk that the files under `directory` take, without their holes.
pub fn directory_bytes(directory: &Path) -> u64 {
    files(directory).flat_map(|file| file.metadata()).map(|file| file.len().min(file.blocks() * 512)).sum()
}

/// Drops the files under `directory` from the page cache, which keeps pages that are dirty or mapped.
pub fn evict(directory: &Path) -> Result<()> {
    write_back(directory)?;
    let path = directory.canonicalize()?;
    for map in fs::read_to_string("/proc/self/maps")?.lines().filter(|map| map.contains(&*path.to_string_lossy())) {
        let (start, end) =
            map.split(' ').next().and_then(|range| range.split_once('-')).context("a map has no range")?;
        let (start, end) = (usize::from_str_radix(start, 16)?, usize::from_str_radix(end, 16)?);
        // SAFETY: paging out changes no byte, even if the range has since become another map or none.
        let _ = unsafe { mm::madvise(std::ptr::without_provenance_mut(start), end - start, mm::Advice::LinuxPageOut) };
    }
    Ok(files(directory)
        .flat_map(|it| File::open(it.path()))
        .try_for_each(|it| fadvise(it, 0, None, Advice::DontNeed))?)
}

/// The user and system time of all threads of this process, past and present.
pub fn cpu_time() -> Duration {
    let time = clock_gettime(ClockId::ProcessCPUTime);
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

/// The most memory that this process has had resident, mapped files included.
pub fn resident_bytes_peak() -> Result<u64> {
    proc_bytes("/proc/self/status", "VmHWM:")
}

/// The machine's memory.
pub fn memory_bytes() -> Result<u64> {
    proc_bytes("/proc/meminfo", "MemTotal:")
}

fn proc_bytes(path: &str, label: &str) -> Result<u64> {
    let text = fs::read_to_string(path)?;
    let field = text.lines().find_map(|line| line.strip_prefix(label)?.strip_suffix("kB"));
    Ok(field.with_context(|| format!("{path} has no {label}"))?.trim().parse::<u64>()? * 1024)
}
