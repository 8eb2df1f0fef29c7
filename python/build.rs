fn main() {
    // The module must call its own copy of the library, even if the process has loaded another.
    println!("cargo::rustc-link-arg-cdylib=-Wl,-Bsymbolic");
}
