//! `make images` and `make package`: the archives that go to a real cluster.

use std::{
    env::consts::ARCH,
    fs,
    io::{self, BufRead, BufReader},
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use crate::{
    Json,
    tools::{CRANE, HELM},
    workspace,
};

const VERSION: &str = env!("CARGO_PKG_VERSION");
/// As in the Dockerfile. OpenSSL would look for its authorities in a place that each distribution chooses.
const SETTINGS: [&str; 3] =
    ["--user=65532:65532", "--env=PATH=/app", "--env=SSL_CERT_FILE=/etc/ssl/certs/ca-certificates.crt"];
/// Where containerd, and so kind, looks for the name of an image that it imports.
const NAME_ANNOTATION: &str = "io.containerd.image.name";

/// Writes `<chart>-<version>.tgz` for each chart, and returns the paths.
pub fn charts(directory: &Path) -> Result<Vec<PathBuf>> {
    HELM.fetch()?;
    let package = |chart: &String| {
        let source = workspace::path("charts").join(chart);
        run(Command::new(HELM.path("helm")).arg("package").arg(source).arg("--destination").arg(directory))?;
        Ok(directory.join(format!("{chart}-{VERSION}.tgz")))
    };
    workspace::charts().iter().map(package).collect()
}

/// Writes `<program>.tar` for each program that has an image, and returns the paths. The programs must be built.
pub fn images(ca_bundle: &Path, directory: &Path) -> Result<Vec<PathBuf>> {
    fs::create_dir_all(directory)?;
    let registry = Registry::start()?;
    let build = |program: &String| {
        let archive = directory.join(format!("{program}.tar"));
        image(&registry, program, ca_bundle, &archive).with_context(|| format!("cannot build {program}'s image"))?;
        Ok(archive)
    };
    workspace::images().iter().map(build).collect()
}

fn image(registry: &Registry, program: &str, ca_bundle: &Path, archive: &Path) -> Result<()> {
    let scratch = tempfile::tempdir()?;
    let [root, layer, layout] = ["root", "layer.tar", "layout"].map(|name| scratch.path().join(name));
    run(Command::new(workspace::path("image/root.sh")).arg(workspace::program(program)).arg(ca_bundle).arg(&root))?;
    pack(&root, &layer)?;

    let draft = format!("{}/{program}:{VERSION}", registry.address);
    let architecture = ARCH.replace("x86_64", "amd64").replace("aarch64", "arm64");
    let own = [format!("--entrypoint=/app/{program}"), format!("--set-platform=linux/{architecture}")];
    let crane = |verb: &str| {
        let mut crane = Command::new(CRANE.path("crane"));
        // The user's credential helpers have no business here.
        crane.arg(verb).env("DOCKER_CONFIG", scratch.path());
        crane
    };
    run(crane("append").args(["--oci-empty-base", "--new_tag", &draft, "--new_layer"]).arg(&layer))?;
    run(crane("mutate").arg(&draft).args(SETTINGS).args(own))?;
    run(crane("pull").args(["--format=oci", &draft]).arg(&layout))?;
    name(&layout, &format!("weir.invalid/{program}:{VERSION}"))?;
    pack(&layout, archive)
}

/// Gives the image of an OCI layout the name that the charts have by default.
fn name(layout: &Path, name: &str) -> Result<()> {
    let mut index = read(&layout.join("index.json"))?;
    let entry = &mut index["manifests"][0];
    entry["annotations"] = json!({NAME_ANNOTATION: name, "org.opencontainers.image.ref.name": VERSION});
    let manifest = read(&layout.join(blob(entry)))?;
    // `docker load` and `crane push` read this file instead of the index.
    let layers = Vec::from_iter(manifest["layers"].items().iter().map(blob));
    let docker = json!([{"Config": blob(&manifest["config"]), "Layers": layers, "RepoTags": [name]}]);
    fs::write(layout.join("manifest.json"), docker.to_string())?;
    Ok(fs::write(layout.join("index.json"), index.to_string())?)
}

/// Unpacks the layers of an OCI archive into `root`, and returns the image's name and settings.
pub(crate) fn unpack(archive: &Path, root: &Path) -> Result<(String, Value)> {
    let extract =
        |from: &Path, to: &Path| run(Command::new("tar").arg("-xf").arg(from).arg("--no-same-owner").arg("-C").arg(to));
    let layout = tempfile::tempdir()?;
    let layout = layout.path();
    extract(archive, layout)?;
    let entry = read(&layout.join("index.json"))?["manifests"][0].take();
    let manifest = read(&layout.join(blob(&entry)))?;
    fs::create_dir_all(root)?;
    for layer in manifest["layers"].items() {
        extract(&layout.join(blob(layer)), root)?;
    }
    let settings = read(&layout.join(blob(&manifest["config"])))?["config"].take();
    Ok((entry["annotations"][NAME_ANNOTATION].text().into(), settings))
}

fn blob(descriptor: &Value) -> String {
    format!("blobs/{}", descriptor["digest"].text().replace(':', "/"))
}

fn read(file: &Path) -> Result<Value> {
    Ok(serde_json::from_slice(&fs::read(file)?)?)
}

/// The same files give the same archive, whoever packs them and when.
fn pack(directory: &Path, archive: &Path) -> Result<()> {
    let mut names = fs::read_dir(directory)?.map(|entry| Ok(entry?.file_name())).collect::<Result<Vec<_>>>()?;
    names.sort();
    let neutral = ["--sort=name", "--mtime=@0", "--owner=0", "--group=0", "--numeric-owner", "--mode=a+rX"];
    run(Command::new("tar").args(neutral).arg("-cf").arg(archive).arg("-C").arg(directory).args(names))
}

fn run(command: &mut Command) -> Result<()> {
    let output = command.output().with_context(|| format!("cannot run {command:?}"))?;
    ensure!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    Ok(())
}

/// A registry in memory, on a loopback port. crane edits only images that are in one.
pub struct Registry {
    pub address: String,
    process: Child,
}

impl Registry {
    pub fn start() -> Result<Self> {
        CRANE.fetch()?;
        let mut crane = Command::new(CRANE.path("crane"));
        let mut process = crane.args(["registry", "serve", "--address=127.0.0.1:0"]).stderr(Stdio::piped()).spawn()?;
        let (mut log, mut line) = (BufReader::new(process.stderr.take().expect("it is piped")), String::new());
        let mut registry = Self { address: String::new(), process };
        log.read_line(&mut line)?;
        let (_, port) = line.split_once("serving on port ").with_context(|| format!("crane did not start: {line}"))?;
        registry.address = format!("127.0.0.1:{}", port.trim());
        // It logs each request, and would stop at a full or closed pipe.
        std::thread::spawn(move || io::copy(&mut log, &mut io::sink()));
        Ok(registry)
    }
}

impl Drop for Registry {
    fn drop(&mut self) {
        _ = self.process.kill();
        _ = self.process.wait();
    }
}
