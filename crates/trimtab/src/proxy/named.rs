//! Finds the model that a request names, where that request is not fitted.

use std::convert::Infallible;

use bytes::Bytes;
use futures_util::stream;
use hyper::header::CONTENT_TYPE;
use hyper::http::request::Parts;

/// Looks for the model in the request's JSON, its form or its query.
pub(super) async fn model(request: &Parts, body: Bytes) -> Option<String> {
    #[derive(serde::Deserialize)]
    struct Named {
        model: String,
    }
    let media_type = request.headers.get(CONTENT_TYPE).and_then(|it| it.to_str().ok());
    let in_body = match media_type.map(multer::parse_boundary) {
        Some(Ok(boundary)) => in_form(body, boundary).await,
        _ => serde_json::from_slice(&body).ok().map(|named: Named| named.model),
    };
    let mut query = form_urlencoded::parse(request.uri.query().unwrap_or_default().as_bytes());
    in_body.or_else(|| query.find(|(key, _)| key == "model").map(|(_, model)| model.into_owned()))
}

async fn in_form(body: Bytes, boundary: String) -> Option<String> {
    let mut form = multer::Multipart::new(stream::iter([Ok::<_, Infallible>(body)]), boundary);
    loop {
        let field = form.next_field().await.ok()??;
        if field.name() == Some("model") {
            return Some(field.text().await.ok()?.trim().to_owned());
        }
    }
}
