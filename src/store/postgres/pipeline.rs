//! Sends a list of statements without waiting for each answer.

use ahash::AHashMap;
use futures::future::join_all;
use tokio_postgres::error::SqlState;
use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{GenericClient, Statement};

use super::tls;
use crate::store::error::StoreError;
use crate::store::statement::{Failure, Results, Row, Step, Value, expand};

const WORDS: &[(&str, &str)] = &[
    // `now()` stands still in a transaction. The subquery reads the clock once for the statement.
    ("{now}", "(SELECT (extract(epoch FROM clock_timestamp()) * 1000)::bigint)"),
    ("{text}", "TEXT COLLATE \"C\""),
    (
        "{churn}",
        "WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 1000,
            autovacuum_vacuum_cost_delay = 0, vacuum_truncate = false)",
    ),
    ("{find}", "strpos"),
];

pub(in crate::store) type Prepared = AHashMap<&'static str, Statement>;

/// Without `prepared`, each statement is planned afresh and nothing stays on the server.
pub(in crate::store) async fn run(
    client: &impl GenericClient,
    mut prepared: Option<&mut Prepared>,
    steps: &[Step],
) -> Result<Results, Failure> {
    let is_run = |step: &Step| !step.sql.postgres.is_empty() && !step.is_idle();
    let text = |template| expand(template, WORDS, |n| format!("= ANY(${n})"));
    if let Some(prepared) = &mut prepared {
        for template in steps.iter().filter(|step| is_run(step)).map(|step| step.sql.postgres) {
            if !prepared.contains_key(template) {
                prepared.insert(template, client.prepare(&text(template)).await?);
            }
        }
    }
    // Each query is sent when it is first polled, and these are polled in order.
    let prepared = prepared.as_deref();
    let results = join_all(steps.iter().map(|step| async move {
        if !is_run(step) {
            return Ok(Vec::new());
        }
        let typed: Vec<_> = step.params.iter().map(param).collect();
        let rows = match prepared {
            Some(prepared) => {
                let params: Vec<_> = typed.into_iter().map(|(value, _)| value).collect();
                client.query(&prepared[step.sql.postgres], &params).await?
            }
            None => client.query_typed(&text(step.sql.postgres), &typed).await?,
        };
        rows.iter().map(row).collect::<Result<_, _>>()
    }));
    Ok(results.await.into_iter().collect::<Result<_, tokio_postgres::Error>>()?)
}

fn param(value: &Value) -> (&(dyn ToSql + Sync), Type) {
    match value {
        Value::Null => (&None::<i64>, Type::INT8),
        Value::Int(value) => (value, Type::INT8),
        Value::Text(text) => (text, Type::TEXT),
        Value::Ints(values) => (values, Type::INT8_ARRAY),
        Value::Texts(texts) => (texts, Type::TEXT_ARRAY),
    }
}

fn row(row: &tokio_postgres::Row) -> Result<Row, tokio_postgres::Error> {
    let cells = row.columns().iter().enumerate().map(|(index, column)| {
        let cell = match *column.type_() {
            Type::TEXT => row.try_get::<_, Option<String>>(index)?.map(Value::Text),
            _ => row.try_get::<_, Option<i64>>(index)?.map(Value::Int),
        };
        Ok(cell.unwrap_or(Value::Null))
    });
    cells.collect::<Result<_, _>>().map(Row)
}

impl From<tokio_postgres::Error> for Failure {
    fn from(error: tokio_postgres::Error) -> Self {
        use std::error::Error;
        if matches!(
            error.code(),
            Some(&SqlState::LOCK_NOT_AVAILABLE | &SqlState::T_R_DEADLOCK_DETECTED)
        ) {
            return Self::Contended;
        }
        // A server's detail line can quote a lock's name.
        let cause = match (error.as_db_error(), error.source()) {
            (Some(server), _) => server.message().to_owned(),
            (None, Some(cause)) => match cause.downcast_ref().and_then(tls::cure) {
                Some(cure) => format!("{error}: {cause}; {cure}"),
                None => format!("{error}: {cause}"),
            },
            (None, None) => error.to_string(),
        };
        StoreError::Unavailable(cause).into()
    }
}
