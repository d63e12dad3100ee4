//! The process's allocator: mimalloc, except for buffers of the size of a request.
//!
//! mimalloc is faster for the many small objects that are freed on another thread. But it rounds
//! a buffer up to a size class and keeps free pages for each class, whereas glibc packs buffers end
//! to end. Giving those to glibc takes a fifth off the peak memory of the benchmark, for the same CPU.
//!
//! Invariant: a block's size alone picks its allocator, so the one that made a block also frees it.

#![allow(unsafe_code, reason = "an allocator cannot be written in safe Rust")]

use std::alloc::{GlobalAlloc, Layout, System};
use std::ffi::c_long;
use std::ops::RangeInclusive;

use mimalloc::MiMalloc;
use mimalloc::sys::mi_option_purge_delay;

/// The sizes that go to glibc. Each thread's heap keeps up to twice the largest size, so larger blocks go to mimalloc.
const BUFFER_BYTES: RangeInclusive<usize> = 32 << 10..=4 << 20;

/// How long freed pages are kept while memory is plentiful. With mimalloc's default of one second,
/// steady traffic keeps faulting them back in.
const PURGE_DELAY_MILLIS: c_long = 10_000;

/// The allocator that `limits.memory_mib` and the measured figures assume.
///
/// ```
/// #[global_allocator]
/// static ALLOCATOR: evalcol::Allocator = evalcol::Allocator;
/// ```
#[derive(Debug, Clone, Copy)]
pub struct Allocator;

#[inline(always)]
fn is_buffer(bytes: usize) -> bool {
    cfg!(target_env = "gnu") && BUFFER_BYTES.contains(&bytes)
}

// SAFETY: each call goes, with its caller's guarantees, to the allocator that the layout's size picks.
// A block is freed or resized with the size it has, so that is the one that made it.
unsafe impl GlobalAlloc for Allocator {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        unsafe {
            if is_buffer(layout.size()) { System.alloc(layout) } else { MiMalloc.alloc(layout) }
        }
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        unsafe {
            if is_buffer(layout.size()) {
                System.alloc_zeroed(layout)
            } else {
                MiMalloc.alloc_zeroed(layout)
            }
        }
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        unsafe {
            if is_buffer(layout.size()) {
                System.dealloc(block, layout)
            } else {
                MiMalloc.dealloc(block, layout)
            }
        }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, bytes: usize) -> *mut u8 {
        unsafe {
            match (is_buffer(layout.size()), is_buffer(bytes)) {
                (true, true) => System.realloc(block, layout, bytes),
                (false, false) => MiMalloc.realloc(block, layout, bytes),
                _ => {
                    let moved =
                        self.alloc(Layout::from_size_align_unchecked(bytes, layout.align()));
                    if !moved.is_null() {
                        moved.copy_from_nonoverlapping(block, layout.size().min(bytes));
                        self.dealloc(block, layout);
                    }
                    moved
                }
            }
        }
    }
}

/// Sets whether the pages of small objects go back to the system as soon as they are free, which costs CPU.
pub(crate) fn set_eager_purge(is_eager: bool) {
    mimalloc::collect(true);
    mimalloc::option_set(mi_option_purge_delay, if is_eager { 0 } else { PURGE_DELAY_MILLIS });
}

/// Makes glibc reuse freed buffers. By default it returns them to the system so soon that a stream
/// of requests faults on every page.
///
/// Call this before any thread starts.
pub(crate) fn keep_buffers() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    {
        let largest = *BUFFER_BYTES.end() as glibc::c_int;
        glibc::mallopt(glibc::M_MMAP_THRESHOLD, 2 * largest);
        glibc::mallopt(glibc::M_TRIM_THRESHOLD, 2 * largest);
    }
}

/// Gives back to the system what this thread has freed, whichever allocator it came from.
pub(crate) fn release_freed() {
    mimalloc::collect(true);
    trim();
}

/// Gives the pages of freed buffers back to the system, which glibc does by itself only at a heap's end.
pub(crate) fn trim() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    glibc::malloc_trim(0);
}

#[cfg(all(target_os = "linux", target_env = "gnu"))]
mod glibc {
    pub(super) use std::ffi::c_int;

    pub(super) const M_TRIM_THRESHOLD: c_int = -1;
    pub(super) const M_MMAP_THRESHOLD: c_int = -3;

    // SAFETY: neither takes a pointer, and each locks the heaps that it touches.
    unsafe extern "C" {
        pub(super) safe fn mallopt(parameter: c_int, value: c_int) -> c_int;
        pub(super) safe fn malloc_trim(pad: usize) -> c_int;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_block_keeps_its_bytes_from_one_allocator_to_the_other() {
        let (min, max) = BUFFER_BYTES.into_inner();
        let layout = |bytes| Layout::from_size_align(bytes, 64).unwrap();
        let sizes = [100, min - 1, min, max, max + 1, max, min - 1, 100];
        // SAFETY: the block is used within its size, and is resized and freed with its layout.
        unsafe {
            let mut block = Allocator.alloc_zeroed(layout(sizes[0]));
            block.add(99).write(7);
            for &[from, to] in sizes.array_windows() {
                block = Allocator.realloc(block, layout(from), to);
                assert_eq!((block.read(), block.add(99).read(), block.addr() % 64), (0, 7, 0));
            }
            Allocator.dealloc(block, layout(100));
        }
    }
}
