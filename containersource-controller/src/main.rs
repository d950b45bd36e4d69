fn main() -> anyhow::Result<()> {
    containersource_controller::main()
}
