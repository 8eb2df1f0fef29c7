//! Fuzzes the parser that `FUZZ_TARGET` names, or lists the names if it is unset.

#![cfg_attr(fuzzing, no_main)]

mod heap;

#[global_allocator]
static HEAP: heap::Limited = heap::Limited::new(64 << 20);

#[cfg(fuzzing)]
mod driver {
    use std::sync::LazyLock;

    use gaspi_rs::fuzz::{Check, TARGETS};

    static CHECK: LazyLock<Check> = LazyLock::new(|| {
        let Ok(wanted) = std::env::var("FUZZ_TARGET") else {
            TARGETS.iter().for_each(|(name, _)| println!("{name}"));
            std::process::exit(0);
        };
        let Some((_, check)) = TARGETS.iter().find(|(name, _)| *name == wanted) else {
            let names: Vec<_> = TARGETS.iter().map(|(name, _)| *name).collect();
            eprintln!("there is no target {wanted:?}; choose from {}", names.join(", "));
            std::process::exit(2);
        };
        *check
    });

    libfuzzer_sys::fuzz_target!(init: { LazyLock::force(&CHECK); }, |bytes: &[u8]| CHECK(bytes));
}

#[cfg(not(fuzzing))]
fn main() -> std::process::ExitCode {
    eprintln!("this build has no instrumentation; run: make fuzz");
    std::process::ExitCode::FAILURE
}
