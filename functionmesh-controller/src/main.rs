fn main() -> anyhow::Result<()> {
    functionmesh_controller::main()
}
