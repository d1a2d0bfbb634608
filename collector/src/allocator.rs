//! The memory allocator. glibc's would take a quarter of the collector's CPU.

#![allow(unsafe_code)]

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// `mi_option_purge_delay` of `mimalloc.h`, which the bindings do not name.
const PURGE_DELAY: libmimalloc_sys::mi_option_t = 15;

/// Keeps freed memory until the jobs' next round, which would otherwise fault it all in again.
///
/// Must be called before a second thread starts.
pub(crate) fn tune() {
    // SAFETY: setting an option is unsafe only beside other threads.
    unsafe { libmimalloc_sys::mi_option_set_default(PURGE_DELAY, 15_000) };
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_option_is_the_one_whose_default_is_a_second() {
        // SAFETY: no test sets an option.
        assert_eq!(unsafe { libmimalloc_sys::mi_option_get(super::PURGE_DELAY) }, 1000);
    }
}
