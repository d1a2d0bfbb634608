//! Keeps a static build's name lookups inside its own C library.
#![allow(unsafe_code)]

/// A static glibc would load the modules that `/etc/nsswitch.conf` names, such as `mdns4`, and with
/// them the host's other version of itself, which can crash. `files` and `dns` are built in.
pub(crate) fn load_no_modules() {
    #[cfg(all(target_env = "gnu", target_feature = "crt-static"))]
    {
        use std::ffi::{c_char, c_int};
        unsafe extern "C" {
            fn __nss_configure_lookup(database: *const c_char, services: *const c_char) -> c_int;
        }
        // SAFETY: <nss.h> declares it so; both strings end in NUL, and no other thread exists yet.
        unsafe { __nss_configure_lookup(c"hosts".as_ptr(), c"files dns".as_ptr()) };
    }
}
