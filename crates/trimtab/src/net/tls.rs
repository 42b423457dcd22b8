//! TLS settings for both sides.

use std::path::Path;
use std::sync::{Arc, LazyLock};

use anyhow::{Context, Result, ensure};
use rustls::client::WebPkiServerVerifier;
use rustls::crypto::{CryptoProvider, aws_lc_rs};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, RootCertStore, ServerConfig};

use super::self_signed::SelfSigned;
use crate::text_file;

pub(crate) const HTTP2: &[u8] = b"h2";
const HTTP1: &[u8] = b"http/1.1";

/// Reading the system's certificates takes milliseconds, which a plain HTTP upstream should not pay
/// for.
static SYSTEM_ROOTS: LazyLock<Vec<CertificateDer>> =
    LazyLock::new(|| rustls_native_certs::load_native_certs().certs);

pub(crate) struct ClientConfigs {
    pub(crate) any_version: Arc<ClientConfig>,
    pub(crate) http1_only: Arc<ClientConfig>,
}

pub(crate) fn client(ca_file: Option<&Path>) -> Result<ClientConfigs> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(SYSTEM_ROOTS.iter().cloned());
    let own = ca_file.map(certificates).transpose().context("ca_file")?.unwrap_or_default();
    for certificate in &own {
        roots.add(certificate.clone()).context("ca_file")?;
    }
    let builder =
        ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()?;
    let config = if own.is_empty() {
        builder.with_root_certificates(roots).with_no_client_auth()
    } else {
        let usual =
            WebPkiServerVerifier::builder_with_provider(roots.into(), provider()).build()?;
        let verifier = Arc::new(SelfSigned { usual, trusted: own });
        builder.dangerous().with_custom_certificate_verifier(verifier).with_no_client_auth()
    };
    let offering = |protocols: &[&[u8]]| {
        let mut config = config.clone();
        config.alpn_protocols = protocols.iter().map(|protocol| protocol.to_vec()).collect();
        Arc::new(config)
    };
    Ok(ClientConfigs { any_version: offering(&[HTTP2, HTTP1]), http1_only: offering(&[HTTP1]) })
}

pub(crate) fn server(chain: &Path, key: &Path) -> Result<Arc<ServerConfig>> {
    let chain = certificates(chain).context("--tls-cert")?;
    let key = PrivateKeyDer::from_pem_slice(text_file::read(key).context("--tls-key")?.as_bytes())
        .with_context(|| format!("--tls-key: no private key in {}", key.display()))?;
    let builder = ServerConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth();
    let mut config = builder.with_single_cert(chain, key).context("--tls-cert and --tls-key")?;
    config.alpn_protocols = vec![HTTP2.to_vec(), HTTP1.to_vec()];
    Ok(Arc::new(config))
}

fn provider() -> Arc<CryptoProvider> {
    Arc::new(aws_lc_rs::default_provider())
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let pem = text_file::read(path)?;
    let certificates: Vec<_> = CertificateDer::pem_slice_iter(pem.as_bytes()).flatten().collect();
    ensure!(!certificates.is_empty(), "no PEM certificate in {}", path.display());
    Ok(certificates)
}
