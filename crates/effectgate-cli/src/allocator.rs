//! The binary's allocator. A call makes hundreds of small allocations, which took a fifth of its time with glibc's.

use std::ffi::c_long;

use libmimalloc_sys::{mi_option_set_default, mi_option_t};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// `mi_option_purge_delay`, for which the bindings have no name.
const PURGE_DELAY: mi_option_t = 15;

const PURGE_DELAY_MS: c_long = 10;

/// Has freed memory go back to the system soon. By default it waits for a second, and then for further
/// allocations, so an idle gate would keep all that it took to read a large description.
///
/// Call this before any thread is started.
#[expect(unsafe_code, reason = "mimalloc's options have no safe binding")]
pub(crate) fn return_memory_promptly() {
    // SAFETY: it only stores a number, which no other thread is there to read.
    unsafe { mi_option_set_default(PURGE_DELAY, PURGE_DELAY_MS) }
}

#[cfg(test)]
mod tests {
    /// No other option has this default, so a version of mimalloc that numbers them anew fails here.
    #[test]
    #[expect(unsafe_code, reason = "mimalloc's options have no safe binding")]
    fn the_option_is_the_purge_delay() {
        // SAFETY: no test sets an option.
        assert_eq!(unsafe { libmimalloc_sys::mi_option_get(super::PURGE_DELAY) }, 1000);
    }
}
