//! The topics or the subject that an object reads.

use anyhow::{Context, Result, bail, ensure};

use crate::{
    api::Api,
    json::Json,
    kinds::{Kind, Object},
};

pub(super) struct Input {
    /// Or the subject.
    pub(super) topic: String,
    /// The Stream whose topic it is.
    pub(super) stream: Option<String>,
}

/// The inputs of `object`, or only the `chosen` one. There is at least one.
pub(super) async fn inputs(api: &Api, object: &Object, chosen: Option<&str>) -> Result<Vec<Input>> {
    let spec = object.spec();
    let plain = |topic: &str| Input { topic: topic.to_owned(), stream: None };
    let streams = match object.kind {
        Kind::Trigger => {
            return match (spec["topic"].filled(), chosen) {
                (Some(own), Some(chosen)) if !covers(own, chosen) => bail!("{object} reads {own}, not {chosen}"),
                (own, chosen) => {
                    let subject = chosen.or(own).with_context(|| format!("{object} has no spec.topic: add --topic"))?;
                    ensure!(!subject.contains(char::is_whitespace), "{subject:?} is no subject");
                    Ok(vec![plain(subject)])
                }
            };
        }
        Kind::Stream => vec![object.json.name()],
        Kind::Inbound => vec![spec["streamName"].text()],
        _ => spec["input"].items().iter().map(|input| input["name"].text()).collect(),
    };
    let mut all = Vec::from_iter(object.topics().map(plain));
    for name in streams {
        let stream = Object::get(api, Kind::Stream, name).await?;
        let is_claimed = stream.json.condition("Ready")["reason"] == "TopicClaimed";
        let topic = stream.status()["topic"].filled().filter(|_| !is_claimed);
        let topic = topic.with_context(|| format!("{stream} has no topic: see `kubectl weir status`"))?;
        all.push(Input { topic: topic.to_owned(), stream: Some(name.to_owned()) });
    }
    let names = Vec::from_iter(all.iter().map(Input::name)).join(", ");
    all.retain(|input| chosen.is_none_or(|chosen| [input.name(), &input.topic].contains(&chosen)));
    all.sort_by(|a, b| a.topic.cmp(&b.topic));
    all.dedup_by(|a, b| a.topic == b.topic);
    ensure!(!all.is_empty(), "{object} reads only these: {names}");
    Ok(all)
}

impl Input {
    pub(super) fn name(&self) -> &str {
        self.stream.as_deref().unwrap_or(&self.topic)
    }
}

/// Whether the NATS subject `pattern` matches all that `subject` does.
fn covers(pattern: &str, subject: &str) -> bool {
    let (mut pattern, mut subject) = (pattern.split('.'), subject.split('.'));
    loop {
        match (pattern.next(), subject.next()) {
            (Some(">"), Some(_)) | (None, None) => return true,
            (Some("*"), Some(token)) if token != ">" => {}
            (Some(a), Some(b)) if a == b => {}
            _ => return false,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::covers;

    #[test]
    fn a_chosen_subject_stays_within_the_triggers() {
        for (pattern, subject, expected) in [
            ("a.*", "a.b", true),
            ("a.>", "a.*.c", true),
            ("a.*", "a.>", false),
            ("a.b", "a.*", false),
            ("a.>", "a", false),
            ("a", "a.b", false),
        ] {
            assert_eq!(covers(pattern, subject), expected, "{pattern} {subject}");
        }
    }
}
