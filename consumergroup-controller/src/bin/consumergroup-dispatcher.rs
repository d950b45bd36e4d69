use consumergroup_controller::dispatch::{DISPATCHER, start};

fn main() -> anyhow::Result<()> {
    shared::process::worker(&DISPATCHER, env!("CARGO_BIN_NAME"), start)
}
