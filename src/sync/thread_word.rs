//! One word per thread, read in a few instructions.
//!
//! In a shared library on x86-64, Rust reaches a thread-local through `__tls_get_addr`, an ordinary
//! call that costs a third of a small write. A TLS descriptor, which Arm uses anyway, preserves the
//! registers and still works after `dlopen`. Nearly always the loader gives the word the same offset
//! in every thread, and then even the descriptor is needed only once.

#[cfg(all(target_arch = "x86_64", not(miri)))]
mod word {
    use std::arch::{asm, global_asm};
    use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

    /// The offset, once it is known to hold for all threads, else 0. It orders nothing.
    static COMMON_OFFSET: AtomicUsize = AtomicUsize::new(0);

    /// Two versions of the crate in one program must not share the word.
    macro_rules! symbol {
        () => {
            concat!(
                "_gaspi_rs_word_",
                env!("CARGO_PKG_VERSION_MAJOR"),
                "_",
                env!("CARGO_PKG_VERSION_MINOR")
            )
        };
    }

    global_asm!(
        ".pushsection .tbss,\"awT\",@nobits",
        ".balign 8",
        concat!(".globl ", symbol!()),
        concat!(".hidden ", symbol!()),
        concat!(".type ", symbol!(), ",@tls_object"),
        concat!(symbol!(), ": .zero 8"),
        ".popsection",
    );

    /// The descriptor, and the word's distance from the thread pointer.
    #[inline(always)]
    fn resolve() -> (*const usize, usize) {
        let (descriptor, offset);
        // SAFETY: this is the sequence of the ABI's TLS descriptors, which change only `rax` and the
        // flags. Before glibc 2.40 a thread's first use could spoil the vector registers too.
        unsafe {
            asm!(
                concat!("leaq ", symbol!(), "@tlsdesc(%rip), %rax"),
                "movq %rax, %r11",
                concat!("call *", symbol!(), "@tlscall(%rax)"),
                out("rax") offset,
                out("r11") descriptor,
                out("xmm0") _, out("xmm1") _, out("xmm2") _, out("xmm3") _,
                out("xmm4") _, out("xmm5") _, out("xmm6") _, out("xmm7") _,
                out("xmm8") _, out("xmm9") _, out("xmm10") _, out("xmm11") _,
                out("xmm12") _, out("xmm13") _, out("xmm14") _, out("xmm15") _,
                out("zmm16") _, out("zmm17") _, out("zmm18") _, out("zmm19") _,
                out("zmm20") _, out("zmm21") _, out("zmm22") _, out("zmm23") _,
                out("zmm24") _, out("zmm25") _, out("zmm26") _, out("zmm27") _,
                out("zmm28") _, out("zmm29") _, out("zmm30") _, out("zmm31") _,
                out("k1") _, out("k2") _, out("k3") _, out("k4") _, out("k5") _, out("k6") _, out("k7") _,
                options(att_syntax),
            );
        }
        (descriptor, offset)
    }

    #[inline(always)]
    fn offset() -> usize {
        match COMMON_OFFSET.load(Relaxed) {
            0 => {
                crate::sync::cold_path();
                resolve().1
            }
            offset => offset,
        }
    }

    #[inline(always)]
    pub fn get() -> *const () {
        let value;
        // SAFETY: that is the address of this thread's word.
        unsafe {
            asm!("mov {0}, fs:[{0}]", inout(reg) offset() => value, options(nostack, readonly))
        };
        std::ptr::with_exposed_provenance(value)
    }

    pub fn set(value: *const ()) {
        let (descriptor, offset) = resolve();
        // SAFETY: unless the linker has put the offset itself in its place, the descriptor is a
        // function and its argument. Only for a common offset is that argument the result.
        if descriptor.addr() == offset || unsafe { *descriptor.add(1) } == offset {
            COMMON_OFFSET.store(offset, Relaxed);
        }
        // SAFETY: that is the address of this thread's word.
        unsafe {
            asm!("mov fs:[{}], {}", in(reg) offset, in(reg) value.expose_provenance(), options(nostack))
        };
    }
}

#[cfg(not(all(target_arch = "x86_64", not(miri))))]
mod word {
    use std::cell::Cell;

    thread_local!(static WORD: Cell<*const ()> = const { Cell::new(std::ptr::null()) });

    #[inline(always)]
    pub fn get() -> *const () {
        WORD.get()
    }

    pub fn set(value: *const ()) {
        WORD.set(value);
    }
}

pub(super) use word::{get, set};
