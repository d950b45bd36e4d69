//! Pushes the images, and then charts that name them by digest.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    path::Path,
    process::Command,
    str::FromStr,
    time::SystemTime,
};

use anyhow::{Context, Error, Result, bail, ensure};
use serde_json::Value;

use super::{
    NO_REGISTRY, Registry, VERSION,
    archive::{extract, pack},
    charts, run,
};
use crate::{tools::CRANE, workspace};

/// Each image's digest, by its name.
type Digests = BTreeMap<String, String>;

/// A registry's host, with any path below it. Only crane talks to it, so one login serves images and charts.
#[derive(Clone, Debug)]
pub struct Destination(String);

impl FromStr for Destination {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        ensure!(!text.contains("://"), "leave out the scheme, as in registry.example/team");
        let text = text.trim_end_matches('/');
        let mut parts = text.split('/');
        let host = parts.next().unwrap_or_default();
        // Any other name would be taken for an account on Docker Hub.
        let is_host = (host.contains(['.', ':']) || host == "localhost")
            && host.starts_with(|it: char| it.is_ascii_alphanumeric() || it == '[')
            && host.chars().all(|it| it.is_ascii_alphanumeric() || ".-:[]".contains(it));
        ensure!(is_host, "it must begin with a host, as in registry.example/team");
        let is_plain = |it: char| it.is_ascii_lowercase() || it.is_ascii_digit();
        let is_name = |part: &str| {
            part.starts_with(is_plain)
                && part.ends_with(is_plain)
                && part.chars().all(|it| is_plain(it) || "._-".contains(it))
        };
        ensure!(parts.all(is_name), "its path takes lower-case letters and digits, with . _ or - between them");
        Ok(Self(text.into()))
    }
}

impl Destination {
    /// Fails if a push surely would: the registry cannot be reached, or wants a login and there is none.
    pub fn check(&self) -> Result<()> {
        CRANE.fetch()?;
        let host = self.0.split('/').next().unwrap_or_default();
        let image = format!("{}/{}:{VERSION}", self.0, workspace::PLUGIN);
        let Err(error) = run(crane("manifest").arg(image)) else { return Ok(()) };
        let says = |words: &[&str]| words.iter().any(|word| error.to_string().contains(word));
        if says(&["UNAUTHORIZED", "DENIED", "401 Unauthorized", "403 Forbidden"]) {
            // With a login this proves nothing: many registries answer so for a repository that is not there yet.
            let has_login = run(crane("auth").args(["get", host])).is_ok();
            ensure!(has_login, "{host} wants a login: run `docker login {host}` or `crane auth login {host}`");
        } else if !says(&["/manifests/"]) {
            // It did not get as far as an answer about the image.
            return Err(error.context(format!("cannot use the registry {host}")));
        }
        Ok(())
    }

    /// Pushes the archives of `make images` and the charts, and prints each one's name with its digest.
    pub fn push(&self, images: &Path) -> Result<()> {
        self.check()?;
        let mut digests = Digests::new();
        for name in workspace::all_images() {
            let digest = self.push_image(&name, images).with_context(|| format!("cannot push the image {name}"))?;
            println!("{}/{name}:{VERSION}@{digest}", self.0);
            digests.insert(name, digest);
        }
        let (drafts, packages) = (Registry::start()?, tempfile::tempdir()?);
        for (chart, archive) in workspace::charts().iter().zip(charts(packages.path())?) {
            let pushed = self.push_chart(chart, &archive, &digests, &drafts);
            let digest = pushed.with_context(|| format!("cannot push the chart {chart}"))?;
            println!("oci://{}/charts/{chart}:{VERSION}@{digest}", self.0);
        }
        let plugin = workspace::PLUGIN;
        eprintln!("For `kubectl weir`: export KUBECTL_WEIR_IMAGE={}/{plugin}:{VERSION}@{}", self.0, digests[plugin]);
        Ok(())
    }

    fn push_image(&self, name: &str, images: &Path) -> Result<String> {
        // From the archive itself crane would make a manifest in Docker's format, with another digest.
        let layout = tempfile::tempdir()?;
        extract(&images.join(format!("{name}.tar")), layout.path())?;
        let pushed = run(crane("push").arg(layout.path()).arg(format!("{}/{name}:{VERSION}", self.0)))?;
        Ok(pushed.rsplit_once('@').with_context(|| format!("crane names no digest: {pushed}"))?.1.into())
    }

    fn push_chart(&self, chart: &str, archive: &Path, digests: &Digests, drafts: &Registry) -> Result<String> {
        let files = tempfile::tempdir()?;
        extract(archive, files.path())?;
        let [values, metadata] = ["values.yaml", "Chart.yaml"].map(|name| files.path().join(chart).join(name));
        let defaults = fs::read_to_string(&values)?;
        let (relocated, images) = self.relocate(&defaults)?;
        fs::write(&values, relocated)?;
        fs::write(&metadata, pin(&fs::read_to_string(&metadata)?, &images, digests)?)?;
        pack(files.path(), archive)?;
        // Helm writes this time into the manifest.
        File::open(archive)?.set_modified(SystemTime::UNIX_EPOCH)?;

        run(drafts.helm("push").arg(archive).arg(format!("oci://{}", drafts.address)))?;
        let draft = format!("{}/{chart}:{VERSION}", drafts.address);
        run(crane("copy").arg(&draft).arg(format!("{}/charts/{chart}:{VERSION}", self.0)))?;
        run(drafts.crane("digest").arg(draft))
    }

    /// Gives each default image of a `values.yaml` its repository here, and returns the images' names too. It edits
    /// lines, which keeps the comments.
    fn relocate<'a>(&self, values: &'a str) -> Result<(String, Vec<&'a str>)> {
        let default = format!("repository: {NO_REGISTRY}/");
        let (mut relocated, mut names) = (String::new(), Vec::new());
        for line in values.lines() {
            match line.split_once(&default).filter(|(indent, _)| indent.trim().is_empty()) {
                Some((indent, name)) => {
                    relocated += &format!("{indent}repository: \"{}/{name}\"\n", self.0);
                    names.push(name);
                }
                None => relocated += &format!("{line}\n"),
            }
        }
        // Parsing leaves out the comments.
        if serde_saphyr::from_str::<Value>(&relocated)?.to_string().contains(&format!("\"{NO_REGISTRY}/")) {
            bail!("its values name an image of {NO_REGISTRY} other than in a line `{default}<name>`");
        }
        Ok((relocated, names))
    }
}

/// A `Chart.yaml` with the digests of `images` as the annotations that the template `weir.defaultTag` reads.
fn pin(chart: &str, images: &[&str], digests: &Digests) -> Result<String> {
    let mut chart: Value = serde_saphyr::from_str(chart)?;
    for &name in images {
        let digest = digests.get(name).with_context(|| format!("there is no image {name}"))?;
        chart["annotations"][format!("weir.dev/digest.{name}")] = digest.as_str().into();
    }
    Ok(serde_saphyr::to_string(&chart)?)
}

/// With the user's own logins.
fn crane(verb: &str) -> Command {
    let mut crane = Command::new(CRANE.path("crane"));
    crane.arg(verb);
    crane
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_destination_is_a_host_and_a_path() {
        for (text, expected) in [
            ("registry.example", Ok("registry.example")),
            ("localhost:5000/a/b_c.d-1/", Ok("localhost:5000/a/b_c.d-1")),
            ("[::1]:5000", Ok("[::1]:5000")),
            ("oci://registry.example", Err("scheme")),
            ("", Err("host")),
            ("team/weir", Err("host")),
            ("--insecure.x", Err("host")),
            ("me:secret@registry.example", Err("host")),
            ("registry.example/Team", Err("lower-case")),
            ("registry.example//team", Err("lower-case")),
            ("registry.example/team:1", Err("lower-case")),
        ] {
            match (text.parse::<Destination>(), expected) {
                (Ok(parsed), Ok(expected)) => assert_eq!(parsed.0, expected),
                (Err(error), Err(word)) => assert!(error.to_string().contains(word), "{text}: {error}"),
                (parsed, _) => panic!("{text}: {parsed:?}"),
            }
        }
    }

    #[test]
    fn each_image_is_relocated_or_the_chart_is_refused() {
        let destination = Destination("r.example/t".into());
        let values = "# repository: weir.invalid/c\nimage:\n  repository: weir.invalid/a\n  tag: \"\"\n\
            engine:\n  image:\n    repository: weir.invalid/b\n";
        let expected = "# repository: weir.invalid/c\nimage:\n  repository: \"r.example/t/a\"\n  tag: \"\"\n\
            engine:\n  image:\n    repository: \"r.example/t/b\"\n";
        assert_eq!(destination.relocate(values).unwrap(), (expected.to_owned(), vec!["a", "b"]));
        assert!(destination.relocate("image: {repository: weir.invalid/a}").is_err());
    }

    #[test]
    fn a_chart_gets_the_digests_of_its_own_images() {
        let digests = Digests::from([("a".into(), "sha256:1".into()), ("b".into(), "sha256:2".into())]);
        let pinned = pin("{name: x, annotations: {k: v}}", &["a"], &digests).unwrap();
        let expected = serde_json::json!({"name": "x", "annotations": {"k": "v", "weir.dev/digest.a": "sha256:1"}});
        assert_eq!(serde_saphyr::from_str::<Value>(&pinned).unwrap(), expected);
        assert!(pin("name: x", &["c"], &digests).is_err());
    }
}
