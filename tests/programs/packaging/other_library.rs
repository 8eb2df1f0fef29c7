//! Another Rust library in the same program, with its own allocator shims and unwinder.

extern "C" fn recover_from_a_panic() {
    let message = String::from("a panic of the other library");
    std::panic::catch_unwind(|| std::panic::resume_unwind(Box::new(message))).unwrap_err();
    eprintln!("the other library ran");
}

#[used]
#[unsafe(export_name = "other_library")]
#[unsafe(link_section = ".init_array")]
pub static AT_START: extern "C" fn() = recover_from_a_panic;
