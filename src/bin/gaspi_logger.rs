fn main() -> std::process::ExitCode {
    gaspi_rs::tools::logger::main()
}
