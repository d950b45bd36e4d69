fn main() -> std::process::ExitCode {
    kubectl_weir::main()
}
