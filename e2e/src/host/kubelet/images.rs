//! The table from image to local program.

use std::path::PathBuf;

use crate::{programs, tools, workspace};

pub(super) struct Image {
    /// The program on this machine.
    pub(super) program: PathBuf,
    /// Where the container sees it.
    pub(super) entrypoint: String,
}

/// Finds the program for an image, whatever its tag or digest, or says why there is none.
pub(super) fn pull(image: &str) -> Result<Image, String> {
    let repository = image.split([':', '@']).next().unwrap_or_default();
    let (name, program) = match (repository, repository.strip_prefix("weir/")) {
        (_, Some(name)) if programs::NAMES.contains(&name) => (name, workspace::program("e2e")),
        (_, Some(name)) if !name.contains('/') => (name, workspace::program(name)),
        ("nats", _) => ("nats-server", tools::NATS.path("nats-server")),
        ("busybox", _) => ("sh", "/bin/sh".into()),
        _ => return Err(format!("the local cluster has no program for the image {image}")),
    };
    if !program.is_file() {
        return Err(format!("{} is not built or fetched yet", program.display()));
    }
    Ok(Image { program, entrypoint: format!("/app/{name}") })
}
