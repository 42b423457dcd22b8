//! HTTPS on both sides, with a private CA, and through an outbound proxy.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::PrivateKeyDer;

use crate::support::*;

/// TLS in front of a mock, for `localhost`.
struct Secure {
    mock: Mock,
    url: String,
    folder: Folder,
    connections: Arc<AtomicUsize>,
    /// Closes every connection.
    reset: Arc<tokio::sync::Notify>,
}

impl Secure {
    async fn start(protocol: &str) -> Self {
        Self::with(protocol, rcgen::CertificateParams::new(["localhost".to_owned()]).unwrap()).await
    }

    async fn with(protocol: &str, parameters: rcgen::CertificateParams) -> Self {
        let (key, folder) = (rcgen::KeyPair::generate().unwrap(), Folder::new());
        let (certificate, key) = (parameters.self_signed(&key).unwrap(), key.serialize_der());
        folder.write("cert.pem", pem("CERTIFICATE", certificate.der()));
        folder.write("key.pem", pem("PRIVATE KEY", &key));
        let builder = rustls::ServerConfig::builder_with_provider(default_provider().into())
            .with_safe_default_protocol_versions()
            .unwrap();
        let mut config = builder
            .with_no_client_auth()
            .with_single_cert(
                vec![certificate.der().clone()],
                PrivateKeyDer::try_from(key).unwrap(),
            )
            .unwrap();
        config.alpn_protocols = vec![protocol.into()];

        let ((listener, url), mock) = (listen().await, Mock::accepting());
        let secure = Self {
            url: url.replace("http://127.0.0.1", "https://localhost"),
            folder,
            connections: Arc::default(),
            reset: Arc::default(),
            mock,
        };
        let (acceptor, plain) =
            (tokio_rustls::TlsAcceptor::from(Arc::new(config)), secure.mock.url());
        let (connections, reset) = (Arc::clone(&secure.connections), Arc::clone(&secure.reset));
        tokio::spawn(async move {
            while let Ok((connection, _)) = listener.accept().await {
                connections.fetch_add(1, Ordering::Relaxed);
                let Ok(mut outer) = acceptor.accept(connection).await else { continue };
                let (mut inner, reset) = (connect(&plain).await, Arc::clone(&reset));
                tokio::spawn(async move {
                    tokio::select! {
                        _ = tokio::io::copy_bidirectional(&mut outer, &mut inner) => {}
                        () = reset.notified() => {}
                    }
                });
            }
        });
        secure
    }

    fn command(&self, url: &str) -> std::process::Command {
        let mut command = command(url);
        command.args(WINDOW).args(["--ca-file", &self.folder.path("cert.pem")]);
        command
    }
}

/// As Notepad would save it.
fn pem(label: &str, der: &[u8]) -> String {
    let encoded = base64::Engine::encode(&base64::engine::general_purpose::STANDARD, der);
    format!("\u{FEFF}-----BEGIN {label}-----\r\n{encoded}\r\n-----END {label}-----\r\n")
}

#[tokio::test]
async fn https_upstreams_are_verified_and_pooled_in_either_version() {
    for (protocol, version) in
        [("http/1.1", hyper::Version::HTTP_11), ("h2", hyper::Version::HTTP_2)]
    {
        let secure = Secure::start(protocol).await;
        let proxy = Proxy::spawn(&mut secure.command(&secure.url)).unwrap();
        for length in [1, 40, 41] {
            assert_eq!(ask(&proxy, &turns(length)).await.status, 200);
            assert_eq!(secure.mock.last().head.version, version);
        }
        let large = with(turns(1), "padding", "a".repeat(8 << 20));
        assert_eq!(ask(&proxy, &large).await.status, 200);
        assert!(secure.mock.last().json() == large);
        assert_eq!(secure.connections.load(Ordering::Relaxed), 1);
        secure.reset.notify_waiters();
        assert_eq!(ask(&proxy, &turns(1)).await.status, 200);

        let answer = ask(&Proxy::start(&secure.url, &WINDOW).unwrap(), &turns(0)).await;
        assert!(answer.status == 502 && answer.text().contains("certificate"), "{}", answer.text());
    }
}

#[tokio::test]
async fn the_listener_can_serve_tls() {
    let secure = Secure::start("h2").await;
    let identity = [
        "--tls-cert",
        &secure.folder.path("cert.pem"),
        "--tls-key",
        &secure.folder.path("key.pem"),
    ];
    let inner = secure.mock.proxy(&[&WINDOW[..], &identity].concat());
    let outer =
        Proxy::spawn(&mut secure.command(&inner.url.replace("127.0.0.1", "localhost"))).unwrap();
    assert!(inner.url.starts_with("https://"));
    assert_eq!(ask(&outer, &turns(1)).await.status, 200);
    assert_eq!(secure.mock.last().json(), turns(1));
}

#[tokio::test]
async fn https_proxy_and_no_proxy_are_obeyed() {
    let secure = Secure::start("h2").await;
    let (listener, tunnel_url) = listen().await;
    let mut command = secure.command(&secure.url);
    let proxy =
        Proxy::spawn(command.env("HTTPS_PROXY", tunnel_url.replace("//", "//user:pass@"))).unwrap();
    let target = secure.url.replace("localhost", "127.0.0.1");
    let tunnel = tokio::spawn(async move {
        let (mut connection, _) = listener.accept().await.unwrap();
        let head = read_until(&mut connection, "\r\n\r\n").await;
        connection.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await.unwrap();
        tokio::spawn(async move {
            tokio::io::copy_bidirectional(&mut connection, &mut connect(&target).await).await
        });
        head
    });
    assert_eq!(ask(&proxy, &turns(0)).await.status, 200);
    let head = soon(tunnel).await.unwrap();
    assert!(head.starts_with("CONNECT localhost:") && head.contains("dXNlcjpwYXNz"), "{head}");

    let direct =
        Proxy::spawn(command.envs([("HTTPS_PROXY", NOWHERE), ("NO_PROXY", "localhost")])).unwrap();
    assert_eq!(ask(&direct, &turns(0)).await.status, 200);
}

#[tokio::test]
async fn a_named_certificate_may_be_an_authoritys_but_not_expired_or_anothers() {
    for (names, year, status) in [
        (&["localhost"][..], 2999, 200),
        (&[], 2999, 200),
        (&["other"], 2999, 502),
        (&["localhost"], 2001, 502),
    ] {
        let names: Vec<String> = names.iter().map(|&name| name.to_owned()).collect();
        let mut parameters = rcgen::CertificateParams::new(names).unwrap();
        parameters.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
        parameters.not_after = rcgen::date_time_ymd(year, 1, 1);
        let secure = Secure::with("h2", parameters).await;
        let proxy = Proxy::spawn(&mut secure.command(&secure.url)).unwrap();
        assert_eq!(ask(&proxy, &turns(0)).await.status, status);
        // Another's certificate is no reason to trust this one.
        let other = Secure::start("h2").await;
        let proxy = Proxy::spawn(&mut other.command(&secure.url)).unwrap();
        assert_eq!(ask(&proxy, &turns(0)).await.status, 502);
    }
}
