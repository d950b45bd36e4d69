//! The programs that the cluster runs: pinned, and fetched once into the download cache.

use std::{
    env,
    fs::{self, File, TryLockError},
    io::{self, IsTerminal, Write},
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use anyhow::{Context, Result, ensure};

/// A package of one or more programs.
pub struct Tool {
    name: &'static str,
    version: &'static str,
    source: Source,
}

enum Source {
    /// The conda-forge package of the tool's name.
    Conda,
    /// A Go module, built from source with these arguments to `go install`.
    Go(&'static str, &'static [&'static str]),
    /// A `bin` archive on Maven Central, by group and artifact.
    MavenArchive(&'static str),
    /// Artifacts on Maven Central, as `group:artifact:version`, with all that they need.
    MavenJars(&'static [&'static str]),
    /// Packages from PyPI for [`PYTHON`], with all that they need.
    Pip(&'static [&'static str]),
}

pub const BUBBLEWRAP: Tool = Tool { name: "bubblewrap", version: "0.11.1", source: Source::Conda };
pub const CARGO_DENY: Tool = Tool { name: "cargo-deny", version: "0.19.0", source: Source::Conda };
pub const CRANE: Tool = Tool { name: "crane", version: "0.21.6", source: Source::Conda };
pub const ETCD: Tool = Tool { name: "etcd", version: "3.4.16", source: Source::Conda };
pub const HELM: Tool = Tool { name: "kubernetes-helm", version: "4.2.0", source: Source::Conda };
pub const KUBECTL: Tool = Tool { name: "kubernetes-client", version: KUBERNETES.version, source: Source::Conda };
pub const KUBERNETES: Tool = Tool { name: "kubernetes-server", version: "1.34.3", source: Source::Conda };
pub const NATS: Tool =
    Tool { name: "nats-server", version: "2.14.2", source: Source::Go("github.com/nats-io/nats-server/v2", &["."]) };
pub const PROMETHEUS: Tool = Tool { name: "prometheus", version: "2.34.0", source: Source::Conda };
/// That of Prometheus 3.10: conda-forge has none. Leaving out cloud SDKs and optimisation shortens its build.
pub const PROMTOOL: Tool = Tool {
    name: "promtool",
    version: "0.310.0",
    source: Source::Go(
        "github.com/prometheus/prometheus",
        &["-tags=remove_all_sd", "-gcflags=all=-N -l -dwarf=false", "-ldflags=-s -w", "./cmd/promtool"],
    ),
};
pub const SHELLCHECK: Tool = Tool { name: "shellcheck", version: "0.11.0", source: Source::Conda };
pub const RUFF: Tool = Tool { name: "ruff", version: "0.16.9", source: Source::Conda };
pub const MYPY: Tool = Tool { name: "mypy", version: "2.3.0", source: Source::Conda };
pub const JAVA: Tool = Tool { name: "openjdk", version: "21.0.10", source: Source::Conda };
pub const KAFKA: Tool = Tool {
    name: "kafka",
    version: "4.1.0",
    source: Source::MavenJars(&[
        "org.apache.kafka:kafka_2.13:4.1.0",
        "org.apache.kafka:kafka-tools:4.1.0",
        "org.slf4j:slf4j-simple:1.7.36",
    ]),
};
/// The stream engine's peer in its benchmark.
pub const KAFKA_STREAMS: Tool = Tool {
    name: "kafka-streams",
    version: "4.1.0",
    source: Source::MavenJars(&["org.apache.kafka:kafka-streams:4.1.0", "org.slf4j:slf4j-simple:1.7.36"]),
};
pub const PULSAR: Tool = Tool {
    name: "pulsar",
    version: "4.0.6",
    source: Source::MavenArchive("org.apache.pulsar:pulsar-server-distribution"),
};
pub const PYTHON: Tool = Tool { name: "python", version: "3.12.15", source: Source::Conda };
/// What Pulsar's Python instance imports.
pub const PULSAR_PYTHON: Tool = Tool {
    name: "pulsar-client",
    version: "3.13.0",
    source: Source::Pip(&[
        "pulsar-client==3.13.0",
        "apache-bookkeeper-client==4.18.2",
        "certifi",
        "grpcio==1.86.1",
        "prometheus-client==0.27.0",
        "protobuf==7.37.1",
        "pymmh3==0.0.5",
        "pytz==2026.6",
        "ratelimit==2.2.1",
        "six==1.17.0",
        "typing-extensions==4.16.0",
    ]),
};
const MAVEN: Tool = Tool { name: "maven", version: "3.9.16", source: Source::Conda };
const GO: Tool = Tool { name: "go-nocgo", version: "1.26.3", source: Source::Conda };
const OLDEST_GO_MINOR: u32 = 25;

/// What every cluster needs.
pub const CLUSTER: &[Tool] = &[BUBBLEWRAP, ETCD, KUBERNETES, KUBECTL, HELM];
/// What only some pods need.
pub const BROKERS: &[Tool] = &[NATS, JAVA, KAFKA, PULSAR, PYTHON, PULSAR_PYTHON];
/// What the tests of alerts and dashboards need.
pub const MONITORING: &[Tool] = &[PROMETHEUS, PROMTOOL];

impl Tool {
    pub fn version(&self) -> &'static str {
        self.version
    }

    /// Where `program` is, once the tool is fetched.
    pub fn path(&self, program: &str) -> PathBuf {
        self.prefix().join("bin").join(program)
    }

    /// Fetches the tool unless the cache has it. This needs the network, so it cannot run inside a cluster.
    pub fn fetch(&self) -> Result<()> {
        let (prefix, name, version) = (self.prefix(), self.name, self.version);
        let complete = prefix.join(".complete");
        if complete.exists() {
            return Ok(());
        }
        // Before the lock, which is not reentrant.
        match self.source {
            Source::Go(..) if recent_go().is_none() => GO.fetch()?,
            Source::MavenArchive(_) | Source::MavenJars(_) if find("mvn").is_none() => MAVEN.fetch()?,
            Source::Pip(_) => PYTHON.fetch()?,
            _ => {}
        }
        let _lock = lock_cache()?;
        if complete.exists() {
            return Ok(());
        }
        progress(&format!("Fetching {name} {version} into {}", prefix.display()));
        // A conda package records its prefix, so it is installed in place, over what an interrupted run left.
        if prefix.exists() {
            fs::remove_dir_all(&prefix)?;
        }
        match self.source {
            Source::Conda => conda_install(&format!("{name}={version}"), &prefix),
            Source::Go(module, arguments) => go_install(&format!("{module}@v{version}"), arguments, &prefix),
            Source::MavenArchive(artifact) => maven_unpack(&format!("{artifact}:{version}:tar.gz:bin"), &prefix),
            Source::MavenJars(artifacts) => maven_collect(artifacts, &prefix),
            Source::Pip(packages) => pip_install(packages, &prefix),
        }
        .with_context(|| format!("cannot fetch {name} {version}"))?;
        Ok(fs::write(complete, "")?)
    }

    /// The directory that holds the tool.
    pub fn prefix(&self) -> PathBuf {
        cache().join(format!("{}-{}", self.name, self.version))
    }
}

/// Finds a program of the machine, or says how to get it.
pub fn require(program: &str, remedy: &str) -> Result<PathBuf> {
    find(program).with_context(|| format!("`{program}` is not installed: {remedy}"))
}

/// The directories to search for programs: `ip` is often in one that an ordinary user's PATH lacks.
pub(crate) fn search_path() -> String {
    format!("{}:/usr/sbin:/sbin", env::var("PATH").unwrap_or_default())
}

/// Writes past the test runner's capture, so that a long wait is never silent.
pub(crate) fn progress(message: &str) {
    let _ = writeln!(io::stderr(), "{message}");
}

fn find(program: &str) -> Option<PathBuf> {
    env::split_paths(&search_path()).map(|dir| dir.join(program)).find(|path| path.is_file())
}

/// The machine's Go, if it can build the pinned modules.
fn recent_go() -> Option<PathBuf> {
    let go = find("go")?;
    let version = String::from_utf8(Command::new(&go).args(["env", "GOVERSION"]).output().ok()?.stdout).ok()?;
    let minor: u32 = version.trim().split('.').nth(1)?.parse().ok()?;
    (minor >= OLDEST_GO_MINOR).then_some(go)
}

fn cache() -> PathBuf {
    let base = env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    base.unwrap_or_else(|| env::home_dir().unwrap_or_else(env::temp_dir).join(".cache")).join("weir")
}

fn lock_cache() -> Result<File> {
    fs::create_dir_all(cache()).with_context(|| format!("cannot create {}", cache().display()))?;
    let lock = File::create(cache().join("lock"))?;
    match lock.try_lock() {
        Err(TryLockError::WouldBlock) => {
            progress("Waiting for another run's download");
            lock.lock()?;
        }
        result => result?,
    }
    Ok(lock)
}

fn conda_install(package: &str, prefix: &Path) -> Result<()> {
    let micromamba = require(
        "micromamba",
        "it fetches the cluster's servers; see https://mamba.readthedocs.io/en/latest/installation/micromamba-installation.html",
    )?;
    // micromamba lists each prefix in the home directory, so it gets another, and keeps only the user's settings.
    let settings = [("CONDARC", ".condarc"), ("MAMBARC", ".mambarc")].into_iter().filter_map(|(variable, file)| {
        let path = env::var_os(variable).map(PathBuf::from).or(env::home_dir().map(|home| home.join(file)))?;
        path.exists().then_some((variable, path))
    });
    run(Command::new(micromamba)
        .args(["create", "--yes", "--override-channels", "--channel", "conda-forge", package, "--prefix"])
        .arg(prefix)
        // Its progress bars are for a terminal.
        .args((!io::stderr().is_terminal()).then_some("--quiet"))
        .env("MAMBA_ROOT_PREFIX", cache().join("mamba"))
        .env("CONDA_PKGS_DIRS", cache().join("mamba/pkgs"))
        .env("HOME", cache().join("mamba"))
        .envs(settings))
}

fn go_install(module: &str, arguments: &[&str], prefix: &Path) -> Result<()> {
    let scratch = tempfile::tempdir_in(cache())?;
    let modules = scratch.path().join("modules");
    let go = |directory: &Path| {
        let mut go = Command::new(recent_go().unwrap_or_else(|| GO.path("go")));
        go.current_dir(directory)
            .env("GOFLAGS", "-modcacherw -buildvcs=false")
            .env("GOWORK", "off")
            .env("GOBIN", prefix.join("bin"))
            .env("GOMODCACHE", &modules)
            .env("GOPATH", scratch.path())
            .env("GOCACHE", scratch.path().join("build"))
            // A static binary needs nothing else in its pod.
            .env("CGO_ENABLED", "0");
        go
    };
    // From within the module, because `go install module@version` refuses one that replaces a dependency.
    run(go(scratch.path()).args(["mod", "download", module]))?;
    run(go(&modules.join(module)).arg("install").args(io::stderr().is_terminal().then_some("-v")).args(arguments))
}

/// The machine's Maven has its settings, such as a mirror, so it is preferred.
fn maven(scratch: &Path) -> Command {
    let mut maven = find("mvn").map(Command::new).unwrap_or_else(|| {
        let mut maven = Command::new(MAVEN.path("mvn"));
        maven.env("JAVA_HOME", MAVEN.prefix().join("lib/jvm"));
        maven
    });
    maven.args(["--batch-mode", "--quiet", "--strict-checksums"]).current_dir(scratch);
    maven.arg(format!("-Dmaven.repo.local={}", cache().join("maven-repository").display()));
    maven
}

fn maven_unpack(artifact: &str, prefix: &Path) -> Result<()> {
    let scratch = tempfile::tempdir_in(cache())?;
    let goal = "org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy";
    run(maven(scratch.path()).args([goal, "-DoutputDirectory=.", &format!("-Dartifact={artifact}")]))?;
    let archive = fs::read_dir(&scratch)?.flatten().find(|file| file.path().extension() == Some("gz".as_ref()));
    fs::create_dir_all(prefix)?;
    run(Command::new("tar")
        .args(["--extract", "--gzip", "--no-same-owner", "--strip-components=1", "--file"])
        .arg(archive.context("Maven left no archive")?.path())
        .current_dir(prefix))
}

fn maven_collect(artifacts: &[&str], prefix: &Path) -> Result<()> {
    let elements = |coordinates: &str| -> String {
        let parts = ["groupId", "artifactId", "version"].into_iter().zip(coordinates.split(':'));
        parts.map(|(tag, value)| format!("<{tag}>{value}</{tag}>")).collect()
    };
    let needs: String = artifacts.iter().map(|it| format!("<dependency>{}</dependency>", elements(it))).collect();
    let project =
        format!("<modelVersion>4.0.0</modelVersion>{}<dependencies>{needs}</dependencies>", elements("a:b:1"));
    let scratch = tempfile::tempdir_in(cache())?;
    fs::write(scratch.path().join("pom.xml"), format!("<project>{project}</project>"))?;
    let goal = "org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies";
    run(maven(scratch.path()).args([goal, &format!("-DoutputDirectory={}", prefix.display())]))
}

fn pip_install(packages: &[&str], prefix: &Path) -> Result<()> {
    run(Command::new(PYTHON.path("python"))
        .args([
            "-m",
            "pip",
            "install",
            "--quiet",
            "--no-deps",
            "--no-cache-dir",
            "--root-user-action=ignore",
            "--target",
        ])
        .arg(prefix)
        .args(packages))
}

fn run(command: &mut Command) -> Result<()> {
    let status = command.stdin(Stdio::null()).stdout(io::stderr()).status()?;
    ensure!(status.success(), "{} failed ({status})", command.get_program().display());
    Ok(())
}
