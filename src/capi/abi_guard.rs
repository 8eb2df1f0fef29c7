//! Makes a link fail if the objects were compiled with the other ABI's headers.
//!
//! Each ABI's headers refer weakly to an ordinary variable (`scripts/headers/pieces/abi_guard.h`).
//! The library of the *other* ABI defines that name as thread-local, and linkers refuse such a
//! mismatch. Nothing defines it in a correct program, so the reference needs no library at all:
//! programs that only use `dlopen`, and binaries that exist already, are not affected.

macro_rules! define_thread_local {
    ($name:literal) => {
        std::arch::global_asm!(
            ".pushsection .tbss.gaspi_abi_guard, \"awT\", %nobits",
            concat!(".weak ", $name),
            concat!(".type ", $name, ", %tls_object"),
            concat!(".size ", $name, ", 1"),
            concat!($name, ": .zero 1"),
            ".popsection",
        );
    };
}

#[cfg(not(feature = "abi-1-5"))]
define_thread_local!("gaspi_headers_of_1_5_need_the_library_of_1_5");
#[cfg(feature = "abi-1-5")]
define_thread_local!("gaspi_headers_of_1_6_need_the_library_of_1_6");
