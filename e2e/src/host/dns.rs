//! Stands in for CoreDNS: address records for Services, and no other name.

use std::net::Ipv4Addr;

use anyhow::Result;
use tokio::net::UdpSocket;

use super::{network::GATEWAY, services::Directory};

const HEADER_LENGTH: usize = 12;
const TYPE_A: [u8; 2] = [0, 1];
const NAME_ERROR: u8 = 3;
/// As many as always fit a plain 512-byte answer.
const MAX_RECORDS: usize = 14;

pub(super) async fn serve(directory: Directory) -> Result<impl Future<Output = Result<()>>> {
    let socket = UdpSocket::bind((GATEWAY, 53)).await?;
    Ok(async move {
        let mut query = [0; 512];
        loop {
            let (length, client) = socket.recv_from(&mut query).await?;
            if let Some(answer) = answer(&query[..length], |name| directory.resolve(name)) {
                // The pod may be gone already.
                let _ = socket.send_to(&answer, client).await;
            }
        }
    })
}

/// Answers one question in the format of RFC 1035, section 4.1.
fn answer(query: &[u8], resolve: impl Fn(&str) -> Option<Vec<Ipv4Addr>>) -> Option<Vec<u8>> {
    let (mut labels, mut end) = (Vec::new(), HEADER_LENGTH);
    while let length @ 1.. = usize::from(*query.get(end)?) {
        labels.push(str::from_utf8(query.get(end + 1..=end + length)?).ok()?);
        end += 1 + length;
    }
    let question = query.get(HEADER_LENGTH..end + 5)?;
    let found = resolve(&labels.join(".").to_ascii_lowercase());
    let code = if found.is_some() { 0 } else { NAME_ERROR };
    let mut records = found.filter(|_| query[end + 1..end + 3] == TYPE_A).unwrap_or_default();
    records.truncate(MAX_RECORDS);

    // The query's id; an authoritative answer; one question and our records.
    let mut answer = vec![query[0], query[1], 0x85, 0x80 | code, 0, 1, 0, records.len() as u8, 0, 0, 0, 0];
    answer.extend(question);
    for address in records {
        // The question's name; type A; class IN; not to be cached; four bytes.
        answer.extend([0xc0, HEADER_LENGTH as u8, 0, 1, 0, 1, 0, 0, 0, 0, 0, 4]);
        answer.extend(address.octets());
    }
    Some(answer)
}
