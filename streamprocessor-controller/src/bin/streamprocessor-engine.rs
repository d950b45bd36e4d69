use streamprocessor_controller::engine::{ENGINE, start};

fn main() -> anyhow::Result<()> {
    shared::process::standalone(&ENGINE, start)
}
