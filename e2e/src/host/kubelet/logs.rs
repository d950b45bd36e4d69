//! The endpoint behind `kubectl logs`.

use std::{io::SeekFrom, time::Duration};

use axum::{
    body::Body,
    extract::{Path, Query, State},
    http::StatusCode,
};
use serde::Deserialize;
use tokio::{
    fs::File,
    io::{AsyncReadExt, AsyncSeekExt},
    time::sleep,
};

use crate::folder::Folder;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Options {
    #[serde(default)]
    follow: bool,
    tail_lines: Option<usize>,
}

pub(super) async fn logs(
    State(folder): State<Folder>,
    Path(names): Path<[String; 3]>,
    Query(options): Query<Options>,
) -> Result<Body, StatusCode> {
    if names.iter().any(|name| name.contains('/') || name.starts_with('.')) {
        return Err(StatusCode::BAD_REQUEST);
    }
    let [namespace, pod, container] = names;
    let log = folder.pod(&namespace, &pod).join(format!("{container}.log"));
    let file = open_at_tail(&log, options.tail_lines).await.map_err(|_| StatusCode::NOT_FOUND)?;
    let chunks =
        futures::stream::try_unfold((file, log.with_extension("pid")), move |(mut file, pid_file)| async move {
            loop {
                let (following, mut chunk) = (options.follow && pid_file.exists(), Vec::new());
                if file.read_to_end(&mut chunk).await? > 0 {
                    return std::io::Result::Ok(Some((chunk, (file, pid_file))));
                } else if !following {
                    return Ok(None);
                }
                sleep(Duration::from_millis(100)).await;
            }
        });
    Ok(Body::from_stream(chunks))
}

async fn open_at_tail(log: &std::path::Path, lines: Option<usize>) -> std::io::Result<File> {
    let mut file = File::open(log).await?;
    if let Some(lines) = lines {
        let mut all = Vec::new();
        file.read_to_end(&mut all).await?;
        let kept: usize = all.split_inclusive(|byte| *byte == b'\n').rev().take(lines).map(<[u8]>::len).sum();
        file.seek(SeekFrom::Start((all.len() - kept) as u64)).await?;
    }
    Ok(file)
}
