use streamprocessor_controller::inbound::{PROGRAM, start};

fn main() -> anyhow::Result<()> {
    shared::process::standalone(&PROGRAM, start)
}
