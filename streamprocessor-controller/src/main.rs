use streamprocessor_controller::{CONTROLLER, start};

fn main() -> anyhow::Result<()> {
    shared::process::main(&CONTROLLER, start)
}
