//! Images: those loaded from archives, and the table from image to local program.

use std::{
    fs,
    path::{Path, PathBuf},
};

use serde_json::Value;

use super::environment::Variables;
use crate::{Json, folder::Folder, programs, tools, workspace};

/// What stands for the base layer of an image in the table.
const SYSTEM: &[&str] = &["/usr", "/bin", "/lib", "/lib64", "/etc/alternatives", "/etc/ld.so.cache", "/etc/ssl/certs"];

pub(super) struct Image {
    /// The program on this machine.
    pub(super) program: PathBuf,
    /// Where the container sees it.
    pub(super) entrypoint: String,
    /// Bubblewrap's arguments for the image's other files.
    pub(super) files: Vec<String>,
    pub(super) variables: Variables,
    pub(super) directory: &'static str,
}

impl Image {
    /// The machine's shell, with further files and variables.
    fn shell<const N: usize>(files: Vec<String>, variables: [(&str, String); N]) -> Self {
        let variables = variables.map(|(name, value)| (name.to_owned(), value)).into();
        Self { program: "/bin/sh".into(), entrypoint: "/app/sh".into(), files, variables, directory: "/" }
    }
}

/// Finds an image among those that were loaded or else in the table, or says why there is none.
pub(super) fn pull(folder: &Folder, name: &str) -> Result<Image, String> {
    if let Ok(settings) = fs::read(folder.image(name).join("settings.json")) {
        return Ok(loaded(&folder.image(name).join("root"), &serde_json::from_slice(&settings).unwrap_or_default()));
    }
    let mut image = from_table(name)?;
    image.files.splice(..0, SYSTEM.iter().flat_map(|path| ["--ro-bind-try", path, path].map(String::from)));
    Ok(image)
}

fn loaded(root: &Path, settings: &Value) -> Image {
    // File by file, so that the pod's own files and volumes can go between them.
    let (mut files, mut pending) = (Vec::new(), vec![root.to_owned()]);
    while let Some(path) = pending.pop() {
        match fs::read_dir(&path) {
            Ok(entries) => pending.extend(entries.flatten().map(|entry| entry.path())),
            Err(_) => {
                let inside = Path::new("/").join(path.strip_prefix(root).expect("it was found there"));
                files.extend(["--ro-bind".into(), path.display().to_string(), inside.display().to_string()]);
            }
        }
    }
    let entrypoint = settings["Entrypoint"][0].text().to_owned();
    let variables = settings["Env"].items().iter().filter_map(|variable| variable.text().split_once('='));
    let variables = variables.map(|(name, value)| (name.to_owned(), value.to_owned())).collect();
    Image { program: root.join(entrypoint.trim_start_matches('/')), entrypoint, files, variables, directory: "/" }
}

/// The program for an image, whatever its tag or digest.
fn from_table(image: &str) -> Result<Image, String> {
    let repository = image.split([':', '@']).next().unwrap_or_default();
    let (name, program) = match (repository, repository.strip_prefix("weir.invalid/")) {
        (_, Some("example-python")) => return example_python(),
        (_, Some(name)) if programs::NAMES.contains(&name) => (name, workspace::program("e2e")),
        (_, Some(name @ "otlp-receiver")) => (name, tools::OTLP_RECEIVER.path(name)),
        (_, Some(name)) if !name.contains('/') => (name, workspace::program(name)),
        ("nats", _) => ("nats-server", tools::NATS.path("nats-server")),
        ("prom/prometheus", _) => ("prometheus", tools::PROMETHEUS.path("prometheus")),
        ("busybox", _) => ("sh", "/bin/sh".into()),
        ("python", _) => return python(),
        ("apache/kafka", _) => return kafka(),
        ("apachepulsar/pulsar", _) => return pulsar(),
        _ => return Err(format!("the local cluster has no program for the image {image}")),
    };
    if !program.is_file() {
        return Err(format!("{} is not built or fetched yet", program.display()));
    }
    Ok(Image {
        program,
        entrypoint: format!("/app/{name}"),
        files: Vec::new(),
        variables: Variables::new(),
        directory: "/",
    })
}

/// Python with its standard library, as `python` and `python3` on the path.
fn python() -> Result<Image, String> {
    let prefix = tools::PYTHON.prefix().display().to_string();
    fs::metadata(&prefix).map_err(|_| "Python is not fetched yet")?;
    let files = ["--ro-bind", &prefix, &prefix].map(String::from).into();
    let variables = [("PATH", format!("{prefix}/bin:/usr/bin:/bin"))];
    Ok(Image::shell(files, variables))
}

/// Python with the packages that the example functions import, in a directory that has those functions.
fn example_python() -> Result<Image, String> {
    let [packages, functions] =
        [tools::EXAMPLE_PYTHON.prefix(), workspace::path("examples/functions")].map(|path| path.display().to_string());
    fs::metadata(&packages).map_err(|_| "the examples' Python packages are not fetched yet")?;
    let mut image = Image { directory: "/functions", ..python()? };
    image.files.extend(["--ro-bind", &packages, &packages, "--ro-bind", &functions, image.directory].map(String::from));
    image.variables.insert("PYTHONPATH".into(), packages);
    Ok(image)
}

/// Java, and Kafka's libraries where the real image has them. Its scripts are missing.
fn kafka() -> Result<Image, String> {
    let [java, kafka] = [tools::JAVA, tools::KAFKA].map(|tool| tool.prefix().display().to_string());
    fs::metadata(&kafka).map_err(|_| "Kafka is not fetched yet")?;
    let files = ["--ro-bind", &java, &java, "--ro-bind", &kafka, "/opt/kafka/libs"].map(String::from).into();
    // Tests need it to start fast more than to run fast, and to say only what went wrong.
    let options =
        "-XX:MaxRAM=512m -XX:TieredStopAtLevel=1 -XX:+UseSerialGC -Dorg.slf4j.simpleLogger.defaultLogLevel=warn";
    let variables = [("PATH", format!("{java}/bin:/usr/bin:/bin")), ("JAVA_TOOL_OPTIONS", options.into())];
    Ok(Image::shell(files, variables))
}

/// Pulsar's distribution in `/pulsar`, with Java and Python. As in the real image, new files may go there.
fn pulsar() -> Result<Image, String> {
    let text = |path: PathBuf| path.display().to_string();
    let [java, pulsar, python, packages] =
        [tools::JAVA, tools::PULSAR, tools::PYTHON, tools::PULSAR_PYTHON].map(|tool| tool.prefix());
    let configuration = fs::read_dir(pulsar.join("conf")).map_err(|_| "Pulsar is not fetched yet")?;
    let configuration = configuration.flatten().map(|file| format!("conf/{}", file.file_name().display()));
    let parts = ["bin", "lib", "instances", "examples"].map(String::from).into_iter().chain(configuration);
    let mounts = parts.map(|part| (pulsar.join(&part), format!("/pulsar/{part}")));
    // A conda package works only at the prefix that it was installed in.
    let mounts = mounts.chain([&java, &python, &packages].map(|prefix| (prefix.clone(), text(prefix.clone()))));
    let mut files: Vec<_> = mounts.flat_map(|(from, to)| ["--ro-bind".into(), text(from), to]).collect();
    files.extend(["--dir", "/pulsar/logs"].map(String::from));
    let variables = [
        ("PATH", format!("{}:{}:/pulsar/bin:/usr/bin:/bin", text(java.join("bin")), text(python.join("bin")))),
        ("PYTHONPATH", text(packages)),
        // No cgroup tells the JVM its memory, and tests need it to start fast more than to run fast.
        ("JAVA_TOOL_OPTIONS", "-XX:MaxRAM=512m -XX:TieredStopAtLevel=1".into()),
    ];
    Ok(Image { directory: "/pulsar", ..Image::shell(files, variables) })
}
