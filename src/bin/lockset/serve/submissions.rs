//! Makes a form act once however often it is sent, and shows its notice once.
//!
//! Each form has a random field, `once`. A request that repeats a successful one byte for byte gets
//! the same outcome. A notice stays on the server and an address carries only its number, so that
//! a link cannot put text on the page.

use std::collections::VecDeque;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use axum::Extension;
use axum::body::{Bytes, to_bytes};
use axum::extract::{Query, Request, State};
use axum::http::{Method, StatusCode, Uri};
use axum::middleware::Next;
use axum::response::{IntoResponse, Redirect, Response};
use parking_lot::Mutex;
use serde::Deserialize;
use tokio::sync::OnceCell;

use super::problem::Problem;

const MAX_FORM_BYTES: usize = 64 * 1024;
const MAX_KEPT: usize = 256;
const KEEP_FOR: Duration = Duration::from_secs(60);

/// Sentences that say what a form did.
pub type Notice = Vec<String>;

/// A handler's answer to a form that has succeeded.
#[derive(Clone)]
pub struct Done {
    pub return_to: String,
    pub notice: Notice,
}

/// For [`handle`], which makes a redirect of it.
impl IntoResponse for Done {
    fn into_response(self) -> Response {
        Extension(self).into_response()
    }
}

/// The notice that a request's address names. It is kept until a page can show it.
#[derive(Clone)]
pub struct PendingNotice(Arc<Submissions>, Option<u64>);

impl PendingNotice {
    pub fn take(self) -> Notice {
        let Self(submissions, number) = self;
        number.and_then(|number| submissions.notices.lock().remove(&number)).unwrap_or_default()
    }
}

/// Whether an earlier sending of this form may have made its change.
#[derive(Clone)]
pub struct Doubt(Arc<AtomicBool>);

impl Doubt {
    /// Once a form is in doubt, it stays so for as long as the database fails.
    pub fn carry_over(&self, mut problem: Problem) -> Problem {
        let was_in_doubt = self.0.fetch_or(problem.is_in_doubt, Ordering::Relaxed);
        problem.is_in_doubt |= was_in_doubt && problem.is_outage();
        problem
    }
}

#[derive(Default)]
pub struct Submissions {
    outcomes: Mutex<Recent<(Uri, Bytes), Outcome>>,
    notices: Mutex<Recent<u64, Notice>>,
}

#[derive(Clone)]
struct Outcome {
    /// It stays empty if the form is refused, so that sending it again tries again.
    done: Arc<OnceCell<Done>>,
    doubt: Doubt,
}

impl Submissions {
    fn outcome_of(&self, uri: &Uri, body: &Bytes) -> Outcome {
        let has = |name: &[u8]| body.split(|&byte| byte == b'&').any(|it| it.starts_with(name));
        let first =
            Outcome { done: Arc::default(), doubt: Doubt(Arc::new(has(b"in_doubt=").into())) };
        if !has(b"once=") {
            return first;
        }
        let (key, mut outcomes) = ((uri.clone(), body.clone()), self.outcomes.lock());
        let outcome = outcomes.remove(&key).unwrap_or(first);
        outcomes.insert(key, outcome.clone());
        outcome
    }

    /// A repeat gets a notice of its own, since the browser has abandoned the first one's page.
    fn redirect(&self, Done { return_to, notice }: Done) -> Response {
        let (number, separator) = (random(), if return_to.contains('?') { '&' } else { '?' });
        self.notices.lock().insert(number, notice);
        Redirect::to(&format!("{return_to}{separator}notice={number}")).into_response()
    }
}

#[derive(Deserialize)]
struct Numbered {
    notice: u64,
}

pub async fn handle(
    State(submissions): State<Arc<Submissions>>,
    mut request: Request,
    next: Next,
) -> Response {
    if request.method() != Method::POST {
        let number = Query::try_from_uri(request.uri()).map(|Query(Numbered { notice })| notice);
        request.extensions_mut().insert(PendingNotice(submissions, number.ok()));
        return next.run(request).await;
    }
    let (mut head, body) = request.into_parts();
    let Ok(body) = to_bytes(body, MAX_FORM_BYTES).await else {
        return Problem::new(StatusCode::PAYLOAD_TOO_LARGE, "the form is too long").into_response();
    };
    let Outcome { done, doubt } = submissions.outcome_of(&head.uri, &body);
    head.extensions.insert(doubt);
    let act = async move {
        let mut response = next.run(Request::from_parts(head, body.into())).await;
        response.extensions_mut().remove::<Done>().ok_or(response)
    };
    // A task, so that a second click or a closed tab does not stop it half way.
    match tokio::spawn(async move { done.get_or_try_init(|| act).await.cloned() }).await {
        Ok(Ok(done)) => submissions.redirect(done),
        Ok(Err(refusal)) => refusal,
        Err(error) => {
            Problem::new(StatusCode::INTERNAL_SERVER_ERROR, error.to_string()).into_response()
        }
    }
}

/// It need not be secret, only unlike the others.
pub fn random() -> u64 {
    RandomState::new().hash_one(())
}

/// A small map that forgets its oldest entries.
struct Recent<K, V>(VecDeque<(K, V, Instant)>);

impl<K, V> Default for Recent<K, V> {
    fn default() -> Self {
        Self(VecDeque::new())
    }
}

impl<K: PartialEq, V> Recent<K, V> {
    fn insert(&mut self, key: K, value: V) {
        self.0.truncate(MAX_KEPT - 1);
        self.0.push_front((key, value, Instant::now()));
    }

    fn remove(&mut self, key: &K) -> Option<V> {
        self.0.retain(|(.., since)| since.elapsed() < KEEP_FOR);
        let index = self.0.iter().position(|(kept, ..)| kept == key)?;
        self.0.remove(index).map(|(_, value, _)| value)
    }
}
