//! A primary with a synchronous standby, which then takes over.

use std::time::Duration;

use lockset::store::tokio_postgres::{self, NoTls};
use lockset::store::{Store, StoreGuard};
use tokio::task::JoinHandle;

use crate::servers::Postgres;
use crate::support::until;

const HOUR: Duration = Duration::from_secs(3600);
const WAITING: &str = "FROM pg_stat_activity WHERE wait_event = 'SyncRep'";

struct Cluster {
    primary: Postgres,
    standby: Postgres,
    url: String,
}

impl Cluster {
    fn start() -> Self {
        let primary = Postgres::start();
        let standby = primary.standby();
        primary.set("synchronous_standby_names", "*");
        until("the standby", || {
            primary.sql("SELECT sync_state FROM pg_stat_replication") == "sync"
        });
        let both = format!(":{},127.0.0.1:{}/", primary.port, standby.port);
        let url = primary.url.replace(&format!(":{}/", primary.port), &both);
        Self { primary, standby, url: url + "&target_session_attrs=read-write" }
    }

    async fn open(&self) -> Store {
        Store::options().lease(HOUR).open(&self.url).await.unwrap()
    }

    fn is_waiting(&self) -> bool {
        !self.primary.sql(&format!("SELECT pid {WAITING}")).is_empty()
    }

    fn has_committed(&self, name: &str) -> bool {
        !self.primary.sql(&format!("SELECT 1 FROM lockset_holds WHERE name = '{name}'")).is_empty()
    }

    /// Asks for a name while the standby is down, does `meanwhile`, and fails over.
    async fn assert_one_holder(&self, store: Store, meanwhile: impl Fn(&JoinHandle<StoreGuard>)) {
        let earlier = store.lock("earlier").await.unwrap();
        self.standby.stop();
        let first = tokio::spawn(async move {
            loop {
                if let Ok(guard) = store.lock("job").await {
                    return guard;
                }
            }
        });
        meanwhile(&first);
        until("the grant or its wait", || first.is_finished() || self.is_waiting());
        assert!(!first.is_finished(), "it was granted, and the standby does not know");

        self.primary.stop();
        self.standby.restart();
        self.standby.sql("SELECT pg_promote()");
        let (first, second) = (first.await.unwrap(), self.open().await);
        assert!(first.token() > earlier.token());
        for name in ["job", "earlier"] {
            assert!(second.try_lock(name).await.unwrap().is_none());
        }
        assert_eq!((first.unlock().await, earlier.unlock().await), (Ok(true), Ok(true)));
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "starts PostgreSQL"]
async fn a_grant_waits_for_the_standby_whatever_the_server_is_set_to() {
    for is_set_before_opening in [true, false] {
        let cluster = Cluster::start();
        if is_set_before_opening {
            cluster.primary.set("synchronous_commit", "local");
        }
        let store = cluster.open().await;
        cluster.primary.set("synchronous_commit", "local");
        cluster.assert_one_holder(store, |_| {}).await;
    }
}

async fn interrupt_the_wait_with(function: &str) {
    let cluster = Cluster::start();
    let interrupt = |_: &_| {
        until("the commit", || {
            cluster.primary.sql(&format!("SELECT {function}(pid) {WAITING}"));
            cluster.has_committed("job")
        });
    };
    cluster.assert_one_holder(cluster.open().await, interrupt).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "starts PostgreSQL"]
async fn a_grant_whose_backend_is_ended_waits_for_the_standby_again() {
    interrupt_the_wait_with("pg_terminate_backend").await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "starts PostgreSQL"]
async fn a_grant_whose_wait_is_cancelled_waits_for_the_standby_again() {
    interrupt_the_wait_with("pg_cancel_backend").await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "starts PostgreSQL"]
async fn a_fixed_hold_in_a_callers_transaction_waits_for_the_standby() {
    let cluster = Cluster::start();
    cluster.primary.set("synchronous_commit", "local");
    let store = cluster.open().await;
    let plain = cluster.primary.url.split('?').next().unwrap();
    let (mut client, connection) = tokio_postgres::connect(plain, NoTls).await.unwrap();
    tokio::spawn(connection);
    let transaction = client.transaction().await.unwrap();
    store.lock("job").for_fixed_time_in(&transaction, HOUR).await.unwrap();
    cluster.standby.stop();
    let commit = tokio::time::timeout(Duration::from_secs(1), transaction.commit()).await;
    assert!(commit.is_err() && cluster.is_waiting());
}
