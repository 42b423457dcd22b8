//! Mock upstreams, and short ways to say common things.

use std::process::{Command, Output};
use std::sync::Arc;
use std::time::Duration;

pub(crate) use bytes::Bytes;
pub(crate) use futures_util::stream;
pub(crate) use http_body_util::BodyExt;
use hyper::http::request::Parts;
pub(crate) use hyper::{Request, Response};
use parking_lot::Mutex;
pub(crate) use serde_json::{Value, json};
pub(crate) use tokio::io::{AsyncReadExt, AsyncWriteExt};
pub(crate) use tokio::net::{TcpListener, TcpStream};
pub(crate) use trimtab_sim::http::{self, Answer, Body, Client, Server};
pub(crate) use trimtab_sim::proxy::{Proxy, command};
pub(crate) use trimtab_sim::upstream::{Behaviour, Overflow, Upstream};
pub(crate) use trimtab_tests::{chat, prose};
pub(crate) use wiremock::{MockServer, ResponseTemplate};

/// Far longer than anything takes, so that a busy machine fails no test.
const PATIENCE: Duration = Duration::from_secs(60);

/// Nothing listens on the discard port.
pub(crate) const NOWHERE: &str = "http://127.0.0.1:9";
pub(crate) const WINDOW: [&str; 2] = ["--window", "2000"];
pub(crate) const OK: &[u8] = b"HTTP/1.1 200 OK\r\ncontent-length: 2\r\n\r\n{}";
pub(crate) const EVENT: &str = "data: {\"choices\":[{\"delta\":{\"content\":\"日本\"}}]}\n\n";

#[derive(Clone)]
pub(crate) struct Received {
    pub(crate) head: Parts,
    pub(crate) body: Bytes,
}

impl Received {
    pub(crate) fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap_or_default()
    }

    pub(crate) fn path(&self) -> &str {
        self.head.uri.path()
    }

    pub(crate) fn header(&self, name: &str) -> Option<&str> {
        self.head.headers.get(name).map(|value| value.to_str().unwrap())
    }
}

/// An upstream that keeps what it receives.
pub(crate) struct Mock {
    server: Server,
    received: Arc<Mutex<Vec<Received>>>,
}

impl Mock {
    pub(crate) fn new(
        answer: impl Fn(&Received) -> Response<Body> + Send + Sync + 'static,
    ) -> Self {
        let (received, answer) = (Arc::new(Mutex::new(Vec::new())), Arc::new(answer));
        let log = Arc::clone(&received);
        let server = Server::start(0, move |request| {
            let (log, answer) = (Arc::clone(&log), Arc::clone(&answer));
            async move {
                let (head, body) = request.into_parts();
                let received = Received { head, body: body.collect().await?.to_bytes() };
                log.lock().push(received.clone());
                Ok(answer(&received))
            }
        });
        Self { server: server.unwrap(), received }
    }

    pub(crate) fn accepting() -> Self {
        Self::new(|_| ok())
    }

    pub(crate) fn url(&self) -> String {
        self.server.url()
    }

    pub(crate) fn proxy(&self, flags: &[&str]) -> Proxy {
        Proxy::start(&self.url(), flags).unwrap()
    }

    pub(crate) fn take(&self) -> Vec<Received> {
        std::mem::take(&mut self.received.lock())
    }

    pub(crate) fn last(&self) -> Received {
        self.take().pop().expect("the upstream has received a request")
    }
}

/// An upstream that answers these URLs with this JSON, accepts any chat, and has nothing else.
pub(crate) async fn publishing(answers: Value) -> MockServer {
    scripted(move |request| {
        let url = &request.url.as_str()[request.url.origin().ascii_serialization().len()..];
        match answers.get(url.replace("&autoload=false", "")) {
            Some(answer) => reply(200, answer),
            None if url.ends_with("/chat/completions") => reply(200, &json!({"choices": []})),
            None => reply(404, &json!({})),
        }
    })
    .await
}

/// An upstream whose replies are whole. Streams and faults need [`Mock`] or a raw socket.
pub(crate) async fn scripted(
    answer: impl Fn(&wiremock::Request) -> ResponseTemplate + Send + Sync + 'static,
) -> MockServer {
    let server = MockServer::builder().start().await;
    wiremock::Mock::given(wiremock::matchers::any()).respond_with(answer).mount(&server).await;
    server
}

pub(crate) fn reply(status: u16, body: &Value) -> ResponseTemplate {
    ResponseTemplate::new(status).set_body_json(body)
}

pub(crate) fn in_front_of(server: &MockServer, flags: &[&str]) -> Proxy {
    Proxy::start(&server.uri(), flags).unwrap()
}

pub(crate) async fn received(server: &MockServer) -> Vec<wiremock::Request> {
    server.received_requests().await.unwrap()
}

pub(crate) fn ok() -> Response<Body> {
    http::json(200, &json!({"choices": [{"message": {"content": "ok"}}]}))
}

pub(crate) fn events_of(
    events: &[&str],
) -> impl futures_util::Stream<Item = std::io::Result<Bytes>> + use<> {
    stream::iter(
        events.iter().map(|event| Ok(Bytes::copy_from_slice(event.as_bytes()))).collect::<Vec<_>>(),
    )
}

pub(crate) fn with_headers(
    mut response: Response<Body>,
    headers: &[(&'static str, &str)],
) -> Response<Body> {
    for &(name, value) in headers {
        response.headers_mut().append(name, value.parse().unwrap());
    }
    response
}

pub(crate) fn simulated(behaviour: Behaviour, flags: &[&str]) -> (Upstream, Proxy) {
    let upstream = Upstream::start(behaviour, 0).unwrap();
    let proxy = Proxy::start(&upstream.url(), flags).unwrap();
    (upstream, proxy)
}

/// A chat of about 130 tokens a turn.
pub(crate) fn turns(turns: usize) -> Value {
    json!({"model": "m", "messages": chat(1, turns)})
}

pub(crate) fn with(mut body: Value, key: &str, value: impl Into<Value>) -> Value {
    body[key] = value.into();
    body
}

pub(crate) async fn ask(proxy: &Proxy, body: &Value) -> Answer {
    ask_with(proxy, &[], body.to_string()).await
}

pub(crate) async fn ask_with(
    proxy: &Proxy,
    headers: &[(&str, &str)],
    body: impl Into<Bytes>,
) -> Answer {
    soon(Client::default().post(&proxy.chat_url(), headers, body)).await.unwrap()
}

pub(crate) async fn begin_stream(proxy: &Proxy) -> Response<hyper::body::Incoming> {
    let body = with(turns(0), "stream", true).to_string();
    soon(Client::default().begin(&proxy.chat_url(), &[], vec![body.into()])).await.unwrap()
}

pub(crate) async fn admin(proxy: &Proxy, path: &str) -> Answer {
    Client::default().get(&format!("{}{path}", proxy.admin_url)).await.unwrap()
}

pub(crate) async fn metric(proxy: &Proxy, name: &str, label: &str) -> f64 {
    proxy.metric(&format!("trimtab_{name}"), label).await.unwrap()
}

pub(crate) async fn connect(url: &str) -> TcpStream {
    TcpStream::connect(url.split_once("//").unwrap().1).await.unwrap()
}

/// Sends bytes as they are, and returns all that comes back until the connection closes.
pub(crate) async fn raw(url: &str, request: &str) -> String {
    let mut connection = connect(url).await;
    connection.write_all(request.as_bytes()).await.unwrap();
    let mut response = Vec::new();
    let _ = soon(connection.read_to_end(&mut response)).await;
    String::from_utf8_lossy(&response).into()
}

pub(crate) async fn read_until(
    connection: &mut (impl AsyncReadExt + Unpin),
    ending: &str,
) -> String {
    let mut bytes = Vec::new();
    while !bytes.ends_with(ending.as_bytes()) {
        bytes.push(soon(connection.read_u8()).await.unwrap());
    }
    String::from_utf8_lossy(&bytes).into()
}

pub(crate) async fn listen() -> (TcpListener, String) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    (listener, url)
}

/// Accepts a connection and reads one request from it.
pub(crate) async fn receive(listener: &TcpListener) -> TcpStream {
    let (mut connection, _) = soon(listener.accept()).await.unwrap();
    read_request(&mut connection).await;
    connection
}

pub(crate) async fn read_request(connection: &mut TcpStream) {
    let head = read_until(connection, "\r\n\r\n").await;
    let length = head
        .lines()
        .find_map(|line| line.strip_prefix("content-length: "))
        .map_or(0, |it| it.parse().unwrap());
    connection.read_exact(&mut vec![0; length]).await.unwrap();
}

pub(crate) async fn assert_closes(mut connection: TcpStream) {
    assert_eq!(soon(connection.read(&mut [0])).await.unwrap_or(0), 0);
}

pub(crate) async fn soon<T>(future: impl Future<Output = T>) -> T {
    tokio::time::timeout(PATIENCE, future).await.expect("it happens in time")
}

pub(crate) async fn eventually(mut holds: impl AsyncFnMut() -> bool) {
    soon(async {
        while !holds().await {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    })
    .await;
}

pub(crate) async fn logged(proxy: &Proxy, text: &str) {
    eventually(async || proxy.log().contains(text)).await;
}

pub(crate) async fn terminate(proxy: &mut Proxy) {
    proxy.process.signal("TERM").unwrap();
    exited(proxy).await;
}

pub(crate) async fn exited(proxy: &mut Proxy) {
    eventually(async || {
        proxy.process.0.try_wait().unwrap().inspect(|status| assert!(status.success())).is_some()
    })
    .await;
}

/// Runs a command to its end without holding up the mocks on this thread.
pub(crate) async fn finish(mut command: Command) -> (Option<i32>, String, String) {
    let Output { status, stdout, stderr } =
        soon(tokio::task::spawn_blocking(move || command.output())).await.unwrap().unwrap();
    (status.code(), String::from_utf8(stdout).unwrap(), String::from_utf8(stderr).unwrap())
}

pub(crate) async fn run(upstream: &str, arguments: &[&str]) -> (Option<i32>, String, String) {
    let mut command = command(upstream);
    command.args(arguments);
    finish(command).await
}

pub(crate) struct Folder(tempfile::TempDir);

impl Folder {
    pub(crate) fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub(crate) fn path(&self, name: &str) -> String {
        self.0.path().join(name).to_str().unwrap().to_owned()
    }

    pub(crate) fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> String {
        std::fs::create_dir_all(self.0.path().join(name).parent().unwrap()).unwrap();
        std::fs::write(self.path(name), contents).unwrap();
        self.path(name)
    }

    pub(crate) fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap_or_default()
    }
}
