use consumergroup_controller::{CONTROLLER, start};

fn main() -> anyhow::Result<()> {
    shared::process::main(&CONTROLLER, start)
}
