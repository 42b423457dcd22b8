//! The ways in which an exchange with an upstream fails.

use std::time::Duration;

pub(crate) type BoxError = Box<dyn std::error::Error + Send + Sync>;

#[derive(Debug, thiserror::Error)]
pub(crate) enum Failure {
    #[error("cannot connect: {}", causes(.0.as_ref()))]
    Connect(BoxError),
    #[error("no connection within {0:?} (connect_timeout)")]
    ConnectTimeout(Duration),
    #[error("no response within {0:?} (first_byte_timeout)")]
    FirstByte(Duration),
    #[error("no data for {0:?} (idle_timeout)")]
    Idle(Duration),
    #[error("the connection broke: {}", causes(.0.as_ref()))]
    Broken(BoxError),
    #[error("its stream closed before the last event")]
    Unfinished,
    #[error("the client did not finish sending the request body")]
    UploadBroken,
    #[error("the client stopped sending the request body")]
    UploadStalled,
}

fn causes(error: &(dyn std::error::Error + 'static)) -> String {
    let chain = std::iter::successors(Some(error), |error| error.source());
    let text = chain.map(ToString::to_string).collect::<Vec<_>>().join(": ");
    text.replace("CaUsedAsEndEntity", "it is self-signed; name it with --ca-file")
        .replace("InvalidContentType", "InvalidContentType (it may not speak TLS; try http://)")
}

impl Failure {
    /// The failure's name in errors and metrics.
    pub(crate) fn code(&self) -> &'static str {
        match self {
            Self::Connect(_) | Self::ConnectTimeout(_) => "upstream_unreachable",
            Self::FirstByte(_) | Self::Idle(_) => "upstream_timeout",
            _ => "upstream_disconnected",
        }
    }
}
