//! An allocator that counts, so that a test can measure work by something that the code under test
//! does not report itself.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

/// Past this, an allocation fails and the tests abort, before the machine suffers.
const MAX_LIVE_BYTES: isize = 1 << 30;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

thread_local! {
    static USAGE: Cell<Usage> = const { Cell::new(Usage { live: 0, peak: 0, total: 0 }) };
}

/// The bytes that a thread has allocated.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Usage {
    live: isize,
    /// The most at one time.
    pub(crate) peak: usize,
    /// All, whether freed or not.
    pub(crate) total: usize,
}

pub(crate) fn measure<T>(work: impl FnOnce() -> T) -> (T, Usage) {
    USAGE.take();
    (work(), USAGE.get())
}

struct Counting;

#[expect(unsafe_code, reason = "an allocator cannot be written without it")]
// SAFETY: all memory comes from `System` and goes back to it, with the caller's layout.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let Usage { live, peak, total } = USAGE.get();
        let live = live.saturating_add_unsigned(layout.size());
        if live > MAX_LIVE_BYTES {
            return std::ptr::null_mut();
        }
        let peak = peak.max(live.try_into().unwrap_or(0));
        USAGE.set(Usage { live, peak, total: total + layout.size() });
        // SAFETY: the caller has promised what `System` asks for.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        USAGE.set(Usage { live: USAGE.get().live - layout.size() as isize, ..USAGE.get() });
        // SAFETY: as above.
        unsafe { System.dealloc(pointer, layout) }
    }
}
