//! Tells a pooler from a server.
//!
//! A server gives a new client the id of its process, for cancelling queries. A pooler has no one
//! process to name, and makes a number up. The client crate shows that number only in a request to
//! cancel, so one is written to memory and never sent.

use std::convert::Infallible;
use std::future::{Ready, ready};
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio_postgres::Client;
use tokio_postgres::tls::{ChannelBinding, TlsConnect, TlsStream};

/// `backend_pid` is the process that has run a query of this client.
pub(super) async fn is_pooled(client: &Client, backend_pid: i64) -> bool {
    let mut request = Vec::new();
    let _ = client.cancel_token().cancel_query_raw(Recorder(&mut request), PassThrough).await;
    // It ends with the process id and a secret key, of four bytes each.
    let given = request.last_chunk::<8>().and_then(|end| end.first_chunk());
    given.is_none_or(|pid| i64::from(i32::from_be_bytes(*pid)) != backend_pid)
}

/// Keeps what is written to it, and agrees to TLS if it is asked.
struct Recorder<'a>(&'a mut Vec<u8>);

impl AsyncRead for Recorder<'_> {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut &b"S"[..]).poll_read(cx, buffer)
    }
}

impl AsyncWrite for Recorder<'_> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        _: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.0.extend_from_slice(bytes);
        Poll::Ready(Ok(bytes.len()))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}

impl TlsStream for Recorder<'_> {
    fn channel_binding(&self) -> ChannelBinding {
        ChannelBinding::none()
    }
}

/// Stands in for TLS, and encrypts nothing.
struct PassThrough;

impl<'a> TlsConnect<Recorder<'a>> for PassThrough {
    type Stream = Recorder<'a>;
    type Error = Infallible;
    type Future = Ready<Result<Recorder<'a>, Infallible>>;

    fn connect(self, stream: Recorder<'a>) -> Self::Future {
        ready(Ok(stream))
    }
}
