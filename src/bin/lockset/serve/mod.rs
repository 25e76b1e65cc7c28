//! `lockset serve`: the lock manager page.

mod backend;
mod catalogue;
mod extract;
mod gate;
mod locks;
mod place;
mod problem;
mod release;
mod submissions;
mod view;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context, Result};
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::routing::get;
use axum::{Router, middleware};
use lockset::store::StoreError;
use tokio::net::TcpListener;

use crate::store::options::StoreArguments;
use crate::store::secrets::say;
use backend::Backend;
use catalogue::{copy, deletion, edit, levels};
use gate::{Gate, SECRET_VARIABLE};
use problem::Problem;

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
    // Back can lead to a refused form, so each form's address answers a GET too.
    Router::new()
        .route("/", get(locks::list))
        .route("/lock", get(locks::show))
        .route("/release", get(release::confirm).post(release::submit))
        .route("/types", get(catalogue::list))
        .route("/types/new", get(edit::blank).post(edit::submit_new))
        .route("/types/edit", get(edit::show).post(edit::submit))
        .route("/types/delete", deletion::Action::Delete.route())
        .route("/types/recover", deletion::Action::Recover.route())
        .route("/types/purge", deletion::Action::Purge.route())
        .route("/types/levels", get(levels::show).post(levels::submit))
        .route("/types/copy", get(copy::blank).post(copy::submit))
        .route("/page.css", file("text/css; charset=utf-8", include_str!("page.css")))
        .route("/page.js", file("text/javascript; charset=utf-8", include_str!("page.js")))
        .fallback(async || Problem::new(StatusCode::NOT_FOUND, "there is no such page"))
        .method_not_allowed_fallback(async || {
            Problem::new(StatusCode::METHOD_NOT_ALLOWED, "this address takes no form")
        })
        .with_state(backend)
        .layer(middleware::from_fn_with_state(Arc::default(), submissions::handle))
        .layer(middleware::from_fn_with_state(Arc::new(gate), gate::guard))
}
