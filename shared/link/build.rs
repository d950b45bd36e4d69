//! The build script of every controller: links its release builds with `cold.ld`.

use std::env;

fn main() {
    println!("cargo::rerun-if-changed=../shared/link");
    let is = |name, value: &str| env::var(name).is_ok_and(|it| it == value);
    // Flags of the builder's own may choose a linker that takes no such script, as mold does not.
    if is("PROFILE", "release") && is("CARGO_CFG_TARGET_OS", "linux") && is("CARGO_ENCODED_RUSTFLAGS", "") {
        println!("cargo::rustc-link-arg-bins=-T{}/../shared/link/cold.ld", env!("CARGO_MANIFEST_DIR"));
    }
}
