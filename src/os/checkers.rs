//! Tells Valgrind and ThreadSanitizer what they cannot see for themselves. Without them, these
//! calls do nothing.

use std::arch::asm;
use std::ffi::{CStr, c_void};
use std::sync::LazyLock;

use super::dynlib::Library;

/// Tells Memcheck that a range counts as initialised, since other processes and network cards will
/// write to it unseen. Bytes that the program may not touch stay forbidden.
pub fn mark_initialised(address: usize, size: usize) {
    const MAKE_MEM_DEFINED_IF_ADDRESSABLE: usize = 0x4d43_000b;
    let request = [MAKE_MEM_DEFINED_IF_ADDRESSABLE, address, size, 0, 0, 0];
    // SAFETY: this is Valgrind's marker for a client request. The rotations add up to whole turns,
    // so a real processor changes only flags. Valgrind reads `request` and answers in rdx.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        asm!(
            "rol rdi, 3; rol rdi, 13; rol rdi, 61; rol rdi, 51; xchg rbx, rbx",
            in("rax") &request, inout("rdx") 0usize => _, options(nostack),
        );
    }
    // SAFETY: as above, with the answer in x3.
    #[cfg(target_arch = "aarch64")]
    unsafe {
        asm!(
            "ror x12, x12, #3; ror x12, x12, #13; ror x12, x12, #51; ror x12, x12, #61",
            "orr x10, x10, x10",
            in("x4") &request, inout("x3") 0usize => _, options(nostack),
        );
    }
}

/// Runs a barrier among threads, and shows ThreadSanitizer that it orders them. The library is not
/// instrumented, so its locks are invisible there. `key` is any address that names the barrier.
pub fn as_thread_barrier<K, T>(key: &K, barrier: impl FnOnce() -> T) -> T {
    type Hook = extern "C" fn(*const c_void);
    static HOOKS: LazyLock<Option<(Hook, Hook)>> = LazyLock::new(|| {
        // SAFETY: both functions of the sanitizer take one address, which they never dereference.
        let find = |name: &CStr| unsafe { Library::PROCESS.function::<Hook>(name) }.ok();
        find(c"__tsan_release").zip(find(c"__tsan_acquire"))
    });
    let Some((release, acquire)) = *HOOKS else { return barrier() };
    let key = std::ptr::from_ref(key).cast();
    release(key);
    let result = barrier();
    acquire(key);
    result
}
