//! Clip and ingest. Neither the Rust binding nor the C API can clip or import several families, so `import.cc` does.

use std::ffi::{CStr, CString, c_char};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

#[repr(C)]
struct Database {
    directory: *const c_char,
    first_group: u8,
    end_group: u8,
}

unsafe extern "C" {
    fn peers_merge(
        sources: *const Database,
        source_count: usize,
        target: *const Database,
        family: *const c_char,
        message: *mut c_char,
        message_capacity: usize,
    ) -> bool;
}

/// Creates in `target` a database whose `family` has the files of all `sources`, which are closed databases with their
/// key groups. Rows outside `groups` may remain.
pub fn merge(sources: &[(PathBuf, Range<u8>)], target: &Path, family: &str, groups: Range<u8>) -> Result<()> {
    let name = |path: &Path| CString::new(path.as_os_str().as_bytes());
    let describe = |name: &CString, groups: &Range<u8>| Database {
        directory: name.as_ptr(),
        first_group: groups.start,
        end_group: groups.end,
    };
    let names = sources.iter().map(|(path, _)| name(path)).collect::<Result<Vec<_>, _>>()?;
    let sources = Vec::from_iter(names.iter().zip(sources).map(|(name, (_, groups))| describe(name, groups)));
    let (target, family, mut message) = (name(target)?, CString::new(family)?, [0_u8; 512]);
    // SAFETY: the strings and slices outlive the call, which keeps no pointer and stays within the given lengths.
    let merged = unsafe {
        let (target, text) = (describe(&target, &groups), message.as_mut_ptr().cast());
        peers_merge(sources.as_ptr(), sources.len(), &target, family.as_ptr(), text, message.len())
    };
    ensure!(merged, "cannot clip and ingest: {}", CStr::from_bytes_until_nul(&message)?.to_string_lossy());
    Ok(())
}
