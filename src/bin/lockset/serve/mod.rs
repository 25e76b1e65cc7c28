//! `lockset serve`: the lock manager page.

mod backend;
mod catalogue;
mod gate;
mod locks;
mod view;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context, Result};
use axum::http::header::CONTENT_TYPE;
use axum::routing::get;
use axum::{Router, middleware};
use lockset::store::StoreError;
use tokio::net::TcpListener;

use crate::store::options::StoreArguments;
use crate::store::secrets::say;
use backend::Backend;
use gate::{Gate, SECRET_VARIABLE};
use view::Problem;

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    store: StoreArguments,

    /// Where to listen. Anywhere but loopback needs a secret
    #[arg(long, value_name = "IP:PORT", default_value = "127.0.0.1:7878")]
    listen: SocketAddr,

    /// A file with the password that the browser asks for [default: $LOCKSET_SECRET]
    #[arg(long, value_name = "PATH")]
    secret_file: Option<PathBuf>,

    /// A host name by which browsers reach the page, besides localhost; may be repeated
    #[arg(long, value_name = "NAME")]
    host: Vec<String>,
}

impl Options {
    fn secret(&self) -> Result<Option<String>> {
        let Some(path) = &self.secret_file else {
            let secret = std::env::var_os(SECRET_VARIABLE).map(|secret| secret.into_string().ok());
            return secret.map(|secret| secret.context("the secret is not UTF-8")).transpose();
        };
        let text = std::fs::read_to_string(path).context("cannot read the --secret-file")?;
        Ok(Some(text.trim_end_matches(['\r', '\n']).into()))
    }
}

pub async fn run(options: Options) -> Result<ExitCode> {
    let gate = Gate::new(options.listen.ip(), &options.host, options.secret()?)?;
    let listener = TcpListener::bind(options.listen).await;
    let listener = listener.with_context(|| format!("cannot listen on {}", options.listen))?;
    let backend = Backend::new(options.store);
    match backend.open().await {
        Ok(_) => {}
        Err(error @ StoreError::Unavailable(_)) => say(error),
        Err(error) => return Err(error.into()),
    }
    say(format_args!("serving http://{}/", listener.local_addr()?));
    axum::serve(listener, router(backend, gate)).await?;
    Ok(ExitCode::SUCCESS)
}

fn router(backend: Backend, gate: Gate) -> Router {
    let file =
        |kind, text: &'static str| get(move || async move { ([(CONTENT_TYPE, kind)], text) });
    // After an outage the page loads its address again, so each form's address answers a GET too.
    Router::new()
        .route("/", get(locks::list))
        .route("/lock", get(locks::show))
        .route("/release", get(locks::confirm).post(locks::release))
        .route("/types", get(catalogue::list))
        .route("/types/new", get(catalogue::blank).post(catalogue::add))
        .route("/types/edit", get(catalogue::show).post(catalogue::edit))
        .route("/types/delete", get(catalogue::list).post(catalogue::delete))
        .route("/types/recover", get(catalogue::list).post(catalogue::recover))
        .route("/types/purge", get(catalogue::confirm_purge).post(catalogue::purge))
        .route("/types/copy", get(catalogue::list).post(catalogue::copy))
        .route("/page.css", file("text/css; charset=utf-8", include_str!("page.css")))
        .route("/page.js", file("text/javascript; charset=utf-8", include_str!("page.js")))
        .fallback(async || Problem::no_such_page())
        .with_state(backend)
        .layer(middleware::from_fn_with_state(Arc::new(gate), gate::guard))
}
