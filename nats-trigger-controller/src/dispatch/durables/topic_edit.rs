//! Edits of `spec.topic`: which messages one skips, and whether reverting it rewinds the durable. No I/O.

use jiff::Timestamp;

use super::{
    checkpoint::{Checkpoint, Loss},
    release::expiry,
    tracker::DurableState,
};
use crate::{
    api::{FormerTopic, subject},
    dispatch::info::{ConsumerInfo, Retention, StreamInfo},
};

/// How many edits of the topic in a row can be undone.
const MAX_FORMER_TOPICS: usize = 4;

/// Records the old topic's position. Returns the sequence to rewind to, if any, and the skipped ranges.
pub(super) fn apply(
    state: &mut DurableState,
    live: Option<&ConsumerInfo>,
    topic: &str,
    stream: &StreamInfo,
) -> (Option<u64>, Vec<Loss>) {
    let live = live.filter(|live| live.config["filter_subject"] == *state.topic);
    let checkpoint = live.map_or_else(|| state.checkpoint.clone(), |live| Checkpoint::first(live, stream));
    let (mut rewind, mut skipped) = (None, Vec::new());
    state.former.retain(|former| former.until > Timestamp::now());
    if let Some(index) = state.former.iter().position(|former| former.topic == topic) {
        let undone = state.former.remove(index);
        let mut interim = state.former.iter().take(index).map(|former| &former.topic).chain([&state.topic]);
        let repeats = checkpoint.read.deliveries != undone.deliveries && interim.any(|it| subject::overlaps(it, topic));
        // Rewinding recreates the durable, and an interest stream removes the messages of a deleted durable.
        if !repeats && stream.retention != Retention::Interest {
            rewind = Some(undone.sequence.min(stream.last));
        } else if undone.sequence < stream.last {
            skipped.push(Loss { range: undone.sequence + 1..stream.last + 1, certain: 0 });
        }
    }
    if !subject::covers(topic, &state.topic) {
        // A durable that is not recreated still delivers its unacked messages.
        let stays = rewind.is_none() && live.is_some();
        let unread =
            checkpoint.snapshot.map_or(0, |snapshot| snapshot.backlog + if stays { 0 } else { snapshot.in_flight });
        if unread > 0 {
            let from = if stays { checkpoint.read } else { checkpoint.done }.sequence;
            let certain = if subject::overlaps(topic, &state.topic) { 0 } else { unread };
            skipped.push(Loss { range: from + 1..stream.last.max(from + unread) + 1, certain });
        }
        let former = FormerTopic {
            topic: state.topic.clone(),
            sequence: checkpoint.done.sequence.max(state.checkpoint.done.sequence),
            deliveries: if stays { checkpoint.read.deliveries } else { 0 },
            until: expiry(),
        };
        state.former.insert(0, former);
        state.former.truncate(MAX_FORMER_TOPICS);
    }
    (rewind, skipped)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::{api::Position, dispatch::info::Cursor};

    #[test]
    fn undoing_goes_back_unless_that_repeats_or_removes_messages() {
        use Retention::*;
        // Each topic but the last is read while the stream grows by ten, with this many deliveries.
        for (retention, topics, rewinds) in [
            (Limits, &[("a.*", 10), ("b", 3)][..], true),
            (Limits, &[("a.*", 10), ("a.typo", 0)], true),
            (Limits, &[("a.*", 10), ("a.new", 3)], false),
            (Limits, &[("a.*", 10), ("a.new", 3), ("b", 0)], false),
            (Interest, &[("a.*", 10), ("b", 3)], false),
        ] {
            let mut state = DurableState::from_saved(Position::default());
            let (mut delivered, mut found) = (Cursor::default(), (None, Vec::new()));
            for (index, (topic, deliveries)) in topics.iter().enumerate() {
                delivered = Cursor { sequence: delivered.sequence + 10, deliveries: delivered.deliveries + deliveries };
                let stream = StreamInfo { retention, first: 1, last: delivered.sequence, ..StreamInfo::default() };
                let live = ConsumerInfo { config: json!({"filter_subject": topic}), delivered, ..Default::default() };
                state.topic = (*topic).to_owned();
                found = apply(&mut state, Some(&live), topics[(index + 1) % topics.len()].0, &stream);
            }
            let skip = Loss { range: 11..delivered.sequence + 1, certain: 0 };
            assert_eq!(found, if rewinds { (Some(10), vec![]) } else { (None, vec![skip]) }, "{topics:?}");
        }
    }
}
