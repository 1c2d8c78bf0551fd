//! What the kernel has counted of this process.

/// The counts of `who`: this thread, or all of them.
pub fn of(who: libc::c_int) -> libc::rusage {
    // SAFETY: `rusage` is plain integers, and the call only fills it.
    unsafe {
        let mut usage = std::mem::zeroed();
        libc::getrusage(who, &raw mut usage);
        usage
    }
}

/// The pages that are resident now; `rusage` has only the peak.
pub fn resident_pages() -> Option<usize> {
    let counts = std::fs::read_to_string("/proc/self/statm").ok()?;
    counts.split(' ').nth(1)?.parse().ok()
}
