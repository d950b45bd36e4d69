fn main() -> anyhow::Result<()> {
    consumergroup_controller::main()
}
