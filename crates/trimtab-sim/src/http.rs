//! A small HTTP server and client, for loopback.

use std::io;
use std::net::SocketAddr;

use anyhow::Result;
use bytes::Bytes;
use futures_util::{Stream, StreamExt, stream};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper::header::{CONTENT_LENGTH, CONTENT_TYPE};
use hyper::service::service_fn;
use hyper::{HeaderMap, Request, Response};
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use serde_json::Value;
use tokio::net::TcpSocket;
use tokio::task::{JoinHandle, JoinSet};

pub type Body = UnsyncBoxBody<Bytes, io::Error>;

pub fn whole(bytes: impl Into<Bytes>) -> Body {
    Full::new(bytes.into()).map_err(|never| match never {}).boxed_unsync()
}

/// Each piece is written by itself, as a model's tokens are.
pub fn streamed(pieces: impl Stream<Item = io::Result<Bytes>> + Send + 'static) -> Body {
    let paced = pieces.then(|piece| async {
        tokio::task::yield_now().await;
        piece.map(Frame::data)
    });
    StreamBody::new(paced).boxed_unsync()
}

pub fn json(status: u16, body: &Value) -> Response<Body> {
    respond(status, "application/json", whole(body.to_string()))
}

pub fn events(events: impl Stream<Item = io::Result<Bytes>> + Send + 'static) -> Response<Body> {
    respond(200, "text/event-stream", streamed(events))
}

pub fn respond(status: u16, media_type: &str, body: Body) -> Response<Body> {
    Response::builder()
        .status(status)
        .header(CONTENT_TYPE, media_type)
        .body(body)
        .expect("a valid status and type")
}

/// Dropping it closes its port and every connection.
pub struct Server {
    pub address: SocketAddr,
    task: JoinHandle<()>,
}

impl Server {
    /// A handler that fails closes its connection without an answer.
    pub fn start<F>(
        port: u16,
        handler: impl Fn(Request<Incoming>) -> F + Clone + Send + 'static,
    ) -> Result<Self>
    where
        F: Future<Output = Result<Response<Body>>> + Send + 'static,
    {
        let socket = TcpSocket::new_v4()?;
        socket.set_reuseaddr(true)?;
        socket.bind(([127, 0, 0, 1], port).into())?;
        let listener = socket.listen(4_096)?;
        let address = listener.local_addr()?;
        let task = tokio::spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((stream, _)) = listener.accept().await {
                let service = service_fn(handler.clone());
                while connections.try_join_next().is_some() {}
                connections.spawn(async move {
                    stream.set_nodelay(true)?;
                    auto::Builder::new(TokioExecutor::new())
                        .serve_connection_with_upgrades(TokioIo::new(stream), service)
                        .await
                });
            }
        });
        Ok(Self { address, task })
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    /// Returns once the port is free again.
    pub async fn stop(mut self) {
        self.task.abort();
        let _ = (&mut self.task).await;
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.task.abort();
    }
}

#[derive(Clone)]
pub struct Client(hyper_util::client::legacy::Client<HttpConnector, Body>);

#[derive(Debug)]
pub struct Answer {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: Bytes,
}

impl Default for Client {
    fn default() -> Self {
        let mut connector = HttpConnector::new();
        connector.set_nodelay(true);
        Self(hyper_util::client::legacy::Client::builder(TokioExecutor::new()).build(connector))
    }
}

impl Client {
    pub async fn send(&self, request: Request<Body>) -> Result<Response<Incoming>> {
        Ok(self.0.request(request).await?)
    }

    pub async fn get(&self, url: &str) -> Result<Answer> {
        Answer::of(self.send(Request::get(url).body(whole(""))?).await?).await
    }

    pub async fn post(
        &self,
        url: &str,
        headers: &[(&str, &str)],
        body: impl Into<Bytes>,
    ) -> Result<Answer> {
        Answer::of(self.begin(url, headers, vec![body.into()]).await?).await
    }

    /// Posts JSON that is given in pieces, and returns as soon as the response begins.
    pub async fn begin(
        &self,
        url: &str,
        headers: &[(&str, &str)],
        pieces: Vec<Bytes>,
    ) -> Result<Response<Incoming>> {
        let length: usize = pieces.iter().map(Bytes::len).sum();
        let request = Request::post(url)
            .header(CONTENT_TYPE, "application/json")
            .header(CONTENT_LENGTH, length);
        let request =
            headers.iter().fold(request, |request, &(name, value)| request.header(name, value));
        let body = StreamBody::new(stream::iter(pieces).map(|piece| Ok(Frame::data(piece))));
        self.send(request.body(body.boxed_unsync())?).await
    }
}

impl Answer {
    pub async fn of(response: Response<Incoming>) -> Result<Self> {
        let (head, body) = response.into_parts();
        Ok(Self {
            status: head.status.as_u16(),
            headers: head.headers,
            body: body.collect().await?.to_bytes(),
        })
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into_owned()
    }

    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap_or_default()
    }

    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
    }

    /// The number in `x-trimtab-NAME`.
    pub fn figure(&self, name: &str) -> Option<u32> {
        self.header(&format!("x-trimtab-{name}")).parse().ok()
    }
}
