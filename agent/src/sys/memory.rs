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

/// Releases the heap and the code pages that only start-up needed: the parsers of flags, TOML and
/// ELF, and most of the libraries. Code that is needed again comes back from the page cache.
pub(crate) fn forget_start_up() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it releases only memory that is already free, under the allocator's own lock.
    unsafe {
        libc::malloc_trim(0);
    }
    // SAFETY: the callback has the signature that the call expects, and ignores the null data.
    unsafe { libc::dl_iterate_phdr(Some(unmap_read_only_pages), std::ptr::null_mut()) };
}

unsafe extern "C" fn unmap_read_only_pages(
    object: *mut libc::dl_phdr_info,
    _: usize,
    _: *mut libc::c_void,
) -> libc::c_int {
    // SAFETY: the loader passes a live description, with `dlpi_phnum` headers at `dlpi_phdr`.
    let (base, headers) = unsafe {
        let object = &*object;
        (object.dlpi_addr, std::slice::from_raw_parts(object.dlpi_phdr, object.dlpi_phnum.into()))
    };
    let page = rustix::param::page_size();
    for header in
        headers.iter().filter(|h| h.p_type == libc::PT_LOAD && h.p_flags & libc::PF_W == 0)
    {
        let start = base.wrapping_add(header.p_vaddr) as usize;
        let (first, end) =
            (start.next_multiple_of(page), (start + header.p_filesz as usize) / page * page);
        if first < end {
            // SAFETY: these whole pages map a file and were never writable, so the next touch
            // reads the same bytes back.
            unsafe { libc::madvise(first as *mut _, end - first, libc::MADV_DONTNEED) };
        }
    }
    0
}
