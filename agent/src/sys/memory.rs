//! Keeps the resident set small.
#![allow(unsafe_code)]

/// One heap for all threads, with large buffers going straight back to the kernel.
pub(crate) fn keep_heap_small() {
    // A single huge page would be a quarter of the budget. Old kernels refuse, which is harmless.
    let _ = rustix::thread::disable_transparent_huge_pages(true);
    #[cfg(target_env = "gnu")]
    // SAFETY: these only set parameters of the allocator, before any other thread exists.
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, 1);
        libc::mallopt(libc::M_MMAP_THRESHOLD, 128 << 10);
    }
}

/// Returns the heap that only start-up needed.
pub(crate) fn forget_start_up() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it releases only memory that is already free, under the allocator's own lock.
    unsafe {
        libc::malloc_trim(0);
    }
}
