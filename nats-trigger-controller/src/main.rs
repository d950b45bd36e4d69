fn main() -> anyhow::Result<()> {
    nats_trigger_controller::main()
}
