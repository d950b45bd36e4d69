//! A user's registry, which wants a login, and what the user does with it.

use std::{
    collections::BTreeMap,
    fs,
    io::{self, Read, Write},
    net::{Shutdown, TcpListener, TcpStream},
    path::{Path, PathBuf},
    process::Command,
    thread,
};

use e2e::{
    Cluster, Json, Value,
    ship::{Registry, VERSION, archive},
    tools::{CRANE, HELM},
    workspace,
};
use tempfile::TempDir;

use crate::{output, try_output};

/// `user:password`.
const LOGIN: &str = "Basic dXNlcjpwYXNzd29yZA==";

pub(crate) struct UsersRegistry {
    host: String,
    home: TempDir,
    _registry: Registry,
}

impl UsersRegistry {
    pub(crate) fn start() -> Self {
        let (registry, listener) = (Registry::start().unwrap(), TcpListener::bind("127.0.0.1:0").unwrap());
        let (behind, host) = (registry.address.clone(), listener.local_addr().unwrap().to_string());
        thread::spawn(move || {
            for (client, behind) in listener.incoming().flatten().zip(std::iter::repeat(behind)) {
                thread::spawn(move || admit(client, &behind));
            }
        });
        Self { host, home: tempfile::tempdir().unwrap(), _registry: registry }
    }

    /// The value of `REGISTRY`.
    pub(crate) fn name(&self) -> String {
        format!("{}/team/weir", self.host)
    }

    pub(crate) fn log_in(&self) {
        output(self.crane().args(["auth", "login", &self.host, "--username=user", "--password=password"]));
    }

    /// What `make release` runs. Returns the name with the digest of each image and chart, by its path below `name`.
    pub(crate) fn release(&self, name: &str, images: Option<&Path>) -> Result<BTreeMap<String, String>, String> {
        let printed =
            try_output(self.command(workspace::program("e2e")).arg("release").args(images).env("REGISTRY", name))?;
        let path = |line: &str| line.split_once(&format!("{name}/")).unwrap().1.split(':').next().unwrap().to_owned();
        Ok(printed.lines().map(|line| (path(line), line.to_owned())).collect())
    }

    /// Installs a chart without waiting, and returns the images that its release names.
    pub(crate) fn install(&self, cluster: &Cluster, chart: &str, values: &Value) -> Vec<String> {
        let file = self.home.path().join(format!("{chart}.json"));
        fs::write(&file, values.to_string()).unwrap();
        self.deploy(cluster, chart, &["install", "--values", file.to_str().unwrap()])
    }

    /// The images that an installed chart would name after an upgrade that keeps its values.
    pub(crate) fn upgrade_dry_run(&self, cluster: &Cluster, chart: &str) -> Vec<String> {
        self.deploy(cluster, chart, &["upgrade", "--reuse-values", "--dry-run=server"])
    }

    fn deploy(&self, cluster: &Cluster, chart: &str, command: &[&str]) -> Vec<String> {
        let mut helm = self.command(HELM.path("helm"));
        helm.args(command).args([chart, &format!("oci://{}/charts/{chart}", self.name()), "--plain-http"]);
        helm.args(["--namespace", Cluster::SYSTEM_NAMESPACE, "--disable-openapi-validation", "--output=json"]);
        let printed = output(helm.env("KUBECONFIG", cluster.kubeconfig()));
        let release: Value = serde_json::from_str(&printed[printed.find('{').unwrap()..]).unwrap();
        let manifest = release["manifest"].text();
        assert!(!manifest.contains("weir.invalid/"), "{chart} names an image that no registry has");
        let words = manifest.split(|it: char| it.is_whitespace() || "\"'\\".contains(it));
        words.filter(|word| word.starts_with(&self.name())).map(String::from).collect()
    }

    /// Does for the cluster what a node's runtime does. crane verifies the digest.
    pub(crate) fn pull(&self, cluster: &Cluster, image: &str) {
        assert!(image.contains(&format!(":{VERSION}@sha256:")), "{image}");
        let scratch = tempfile::tempdir().unwrap();
        let [layout, file] = ["layout", "image.tar"].map(|name| scratch.path().join(name));
        output(self.crane().args(["pull", "--format=oci", image]).arg(&layout));
        archive::pack_image(&layout, image, &file).unwrap();
        cluster.load_image(&file);
    }

    pub(crate) fn crane(&self) -> Command {
        self.command(CRANE.path("crane"))
    }

    fn command(&self, program: PathBuf) -> Command {
        let mut command = Command::new(program);
        for variable in ["DOCKER_CONFIG", "HELM_CACHE_HOME", "HELM_CONFIG_HOME", "HELM_DATA_HOME"] {
            command.env(variable, self.home.path());
        }
        command
    }
}

/// Passes a connection on if its first request has the login.
fn admit(mut client: TcpStream, registry: &str) -> io::Result<()> {
    let mut first = [0; 8192];
    let length = client.read(&mut first)?;
    if !String::from_utf8_lossy(&first[..length]).contains(LOGIN) {
        let headers = "www-authenticate: Basic realm=\"test\"\r\ncontent-length: 0\r\nconnection: close";
        return write!(client, "HTTP/1.1 401 Unauthorized\r\n{headers}\r\n\r\n");
    }
    let mut server = TcpStream::connect(registry)?;
    server.write_all(&first[..length])?;
    let pass = |mut from: &TcpStream, mut to: &TcpStream| {
        _ = to.set_nodelay(true);
        _ = io::copy(&mut from, &mut to);
        _ = to.shutdown(Shutdown::Write);
    };
    thread::scope(|scope| {
        scope.spawn(|| pass(&server, &client));
        pass(&client, &server);
    });
    Ok(())
}

#[test]
fn a_registry_that_cannot_take_a_release_is_named_before_the_build() {
    let registry = UsersRegistry::start();
    let closed = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string();
    for (name, expected) in [
        (registry.name(), format!("run `docker login {}`", registry.host)),
        (format!("https://{}", registry.host), "leave out the scheme".into()),
        (closed.clone(), format!("cannot use the registry {closed}")),
    ] {
        let error = registry.release(&name, None).unwrap_err();
        assert!(error.contains(&expected), "{error}");
    }
    registry.log_in();
    assert_eq!(registry.release(&registry.name(), None), Ok(BTreeMap::new()));
}
