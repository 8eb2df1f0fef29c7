//! Compiles the library's few lines of C.

fn main() {
    let source = "src/capi/ext/format.c";
    println!("cargo::rerun-if-changed={source}");
    // Distributions may add -flto, and the objects that it gives cannot be linked with `ld -r`.
    cc::Build::new().file(source).flag("-fno-lto").compile("gaspi_format");
}
