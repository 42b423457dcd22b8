//! `/events`: the recent events, and then each new one, as server-sent events.

use std::time::Duration;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http_body_util::{BodyExt, StreamBody};
use hyper::HeaderMap;
use hyper::body::Frame;
use tokio::time::timeout;

use super::Body;
use crate::app::App;

/// How often a comment is sent. It reveals a subscriber that has gone, and keeps proxies from
/// timing out.
const HEARTBEAT: Duration = Duration::from_secs(15);

pub(super) fn follow(app: &App, headers: &HeaderMap) -> Body {
    let last_id = headers.get("last-event-id").and_then(|id| id.to_str().ok()?.trim().parse().ok());
    let events = stream::unfold(
        (app.events.subscribe(), last_id.unwrap_or(0)),
        |(mut recent, last_id)| async move {
            loop {
                let next = recent.borrow_and_update().after(last_id);
                if let Some((id, notice)) = next {
                    return Some((format!("id: {id}\ndata: {notice}\n\n"), (recent, id)));
                }
                match timeout(HEARTBEAT, recent.changed()).await {
                    Ok(changed) => changed.ok()?,
                    Err(_) => return Some((":\n\n".to_owned(), (recent, last_id))),
                }
            }
        },
    );
    let texts = stream::iter(["retry: 2000\n\n".to_owned()]).chain(events);
    StreamBody::new(texts.map(|text| Ok(Frame::data(Bytes::from(text))))).boxed_unsync()
}
