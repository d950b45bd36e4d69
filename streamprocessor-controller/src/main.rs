fn main() -> anyhow::Result<()> {
    streamprocessor_controller::main()
}
