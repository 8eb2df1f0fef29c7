fn main() -> std::process::ExitCode {
    gaspi_rs::tools::launcher::main()
}
