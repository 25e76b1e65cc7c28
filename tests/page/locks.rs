//! The list, the queues and release.

use lockset::store::Store;
use percent_encoding::{CONTROLS, utf8_percent_encode};

use crate::processes::{Shell, until};
use crate::server::*;
use crate::support::*;

on_stores!(both:
    pages_and_searches_cover_every_lock_once,
    a_search_ignores_capitals_and_outer_spaces_and_finds_waiters,
    pages_are_counted_and_lead_back,
    the_count_stops_at_a_thousand_and_the_pages_go_on,
    a_release_returns_to_where_it_began_and_names_the_next_holder,
    a_confirmation_lists_every_name,
    a_confirmation_says_whether_a_command_is_killed,
    a_queue_is_shown_in_order,
    a_queue_without_a_holder_is_found_by_its_name,
    the_filter_lists_only_names_with_waiters_through_paging_and_a_release,
    a_release_takes_the_hold_shown_and_never_its_successor,
    any_name_stays_text_and_can_be_released,
    a_store_that_is_removed_is_not_made_anew;
    sqlite: it_starts_without_its_database_and_finds_it_later;
    postgres: a_lock_of_an_open_transaction_is_found_by_its_whole_name, an_outage_is_reported_without_the_password_until_it_ends
);

async fn pages_and_searches_cover_every_lock_once(db: &Database) {
    let (store, server) = (db.open().await, Server::on(&db.address()));
    server.get("/").is(200, "No locks are held");
    let names: Vec<_> = (0..100).map(|n| format!("job/{n:03}")).collect();
    store.lock_all(&names).owner("ann").for_fixed_time(HOUR).await.unwrap();
    hold(&store, "other", "bob 100%").await;

    let first = server.get("/?q=job%2F").is(200, "59m");
    let second = server.get(&first.link("/?q=job%2F&after="));
    assert_eq!([first.names(), second.names()], [&names[..50], &names[50..]]);
    assert!(!second.body.contains("rel=\"next\""));
    assert_eq!(server.get("/?q=%25").names(), ["other"]);
    server.get("/?q=nobody").is(200, "No lock matches");
    server.get("/?q=%00").is(400, "NUL");
}

async fn a_search_ignores_capitals_and_outer_spaces_and_finds_waiters(db: &Database) {
    let (store, server) = (db.open().await, Server::on(&db.address()));
    let (backup, signs, city) = ("Nightly-Backup", r"[a-z]*?^\.(|)$", "Москва/Ärger");
    for name in [backup, signs, city] {
        hold(&store, name, "Ann").await;
    }
    spawn(store.lock(backup).owner("Cron@Ops"));
    until_queued(&store, backup, 1).await;
    for (text, found) in [
        ("backup", &[backup][..]),
        ("+Backup+", &[backup]),
        ("cron@ops", &[backup]),
        ("aNN", &[backup, signs, city]),
        ("aNN&queued=true", &[backup]),
        ("москва/äRGER", &[city]),
        ("[A-Z]*?^%5C.(|)$", &[signs]),
        ("n.ghtly", &[]),
        ("n?ghtly", &[]),
        ("n*p", &[]),
    ] {
        let path = format!("/?q={}", utf8_percent_encode(text, CONTROLS));
        let page = server.get(&path).is(200, "Locks");
        assert_eq!(page.names(), found, "{text}");
        assert!(found.is_empty() || page.body.contains(&format!(" of {}<", found.len())));
    }
    server.get(&format!("/?q={}", "a".repeat(1024))).is(200, "No lock matches");
}

const FOURTH_PAGE: &str = "/?q=job&after=job%2F149";

/// 160 locks, and the last of their four pages.
async fn fourth_page(store: &Store, server: &Server) -> Reply {
    let names: Vec<_> = (0..159).map(|n| format!("job/{n:03}")).collect();
    store.lock_all(&names).owner("ann").for_fixed_time(HOUR).await.unwrap();
    hold(store, "job/last", "bob").await;
    server.get(FOURTH_PAGE)
}

async fn pages_are_counted_and_lead_back(db: &Database) {
    let (store, server) = (db.open().await, Server::on(&db.address()));
    let mut page = fourth_page(&store, &server).await.is(200, "151 to 160 of 160");
    for (count, first) in
        [("101 to 150", "job/100"), ("51 to 100", "job/050"), ("1 to 50", "job/000")]
    {
        page = server.get(&page.link_with("rel=\"prev\"")).is(200, &format!(">{count} of 160"));
        assert_eq!(page.names()[0], first);
    }
    page.lacks("Previous");
    server.get("/?after=z").is(200, "no more locks").is(200, "after=job%2F109");
}

async fn the_count_stops_at_a_thousand_and_the_pages_go_on(db: &Database) {
    let (store, server) = (db.open().await, Server::on(&db.address()));
    let names: Vec<_> = (0..1200).map(|n| format!("job/{n:04}")).collect();
    store.lock_all(&names).owner("ann").for_fixed_time(HOUR).await.unwrap();
    server.get("/").is(200, ">1 to 50 of over 1000<");
    server.get("/?q=job%2F0").is(200, ">1 to 50 of 1000<");
    let page = server.get("/?after=job%2F0949").is(200, ">951 to 1000 of over 1000<");
    assert_eq!(page.names(), &names[950..1000]);

    let page = server.get("/?after=job%2F1099").is(200, ">50 of over 1000<");
    assert_eq!(server.get(&page.link_with("rel=\"prev\"")).names(), &names[1050..1100]);
    assert_eq!(server.get(&page.link_with("rel=\"next\"")).lacks("Next").names(), &names[1150..]);
    server.get("/?after=z").is(200, "no more locks");
}

async fn a_release_returns_to_where_it_began_and_names_the_next_holder(db: &Database) {
    let (store, server) = (db.open().await, Server::on(&db.address()));
    let own = fourth_page(&store, &server).await.link("/lock?name=job%2Flast");
    for (path, rows, next) in [(FOURTH_PAGE, 10, "cy"), (&own, 1, "dee")] {
        tokio::spawn(store.lock("job/last").owner(next).for_fixed_time(HOUR));
        until_queued(&store, "job/last", 1).await;
        let page = server.get(path);
        assert_eq!(page.names().len(), rows);
        let confirmation = server.get(&page.link("/release?name=job%2Flast"));
        assert_eq!(server.get(&confirmation.link_with("class=\"button\"")).names(), page.names());

        // The waiter's task needs this thread.
        let (form, address) = (confirmation.form("/release?"), server.address.clone());
        let sent = tokio::task::spawn_blocking(move || form.send_to(&address)).await.unwrap();
        let after = server.get(sent.location()).says("job/last").says(&format!("“{next}”"));
        assert_eq!(after.names(), page.names());
        until_queued(&store, "job/last", 0).await;
    }
}

async fn a_confirmation_lists_every_name(db: &Database) {
    let (store, server) = (db.open().await, Server::on(&db.address()));
    let _held = store.lock_all(["from/1", "to/2", "to/3"]).await.unwrap();
    hold(&store, "unrelated", "ann").await;
    confirmation(&server, "unrelated").is(200, "Release this hold?").lacks("to/2");
    let page = confirmation(&server, "from").is(200, "to/2").is(200, "to/3");
    server.complete(&page.lacks("unrelated").form("/release?")).says("and 2 other names");
}

fn confirmation(server: &Server, start_of_name: &str) -> Reply {
    server.get(&server.get("/").link(&format!("/release?name={start_of_name}")))
}

async fn a_confirmation_says_whether_a_command_is_killed(db: &Database) {
    let (store, server) = (db.open().await, Server::on(&db.address()));
    let _held = store.lock("guarded").await.unwrap();
    confirmation(&server, "guarded").is(200, "is told").lacks("killed");

    let shell = Shell::on(&db.address());
    shell.run("lock fixed --tenant default --lease 1h");
    confirmation(&server, "fixed").is(200, "is not told").lacks("killed");

    shell.write("in", "{\"id\":7}\n");
    for (words, name) in [("exec exec", "exec"), ("run in -k id", "run")] {
        let script = format!("touch {name}; exec sleep 60");
        let command = shell.start_script(&format!("{words} --tenant default"), &script);
        shell.await_file(name);
        let page = confirmation(&server, name).is(200, "The command is killed").lacks("is told");
        server.complete(&page.form("/release?")).says("Released");
        assert!(command.end().err.contains("lost"));
    }
}

async fn a_queue_is_shown_in_order(db: &Database) {
    let (store, server) = (db.open().await, Server::on(&db.address()));
    hold(&store, "a", "ann").await;
    for place in 1..=5 {
        spawn(store.lock("a").owner(format!("waiter-{}", 6 - place)));
        until_queued(&store, "a", place).await;
    }
    let waiters = |reply: &Reply| -> String {
        reply.body.split("waiter-").skip(1).map(|rest| &rest[..1]).collect()
    };
    let list = server.get("/").is(200, "and 2 more");
    assert_eq!(waiters(&list), "543");
    assert_eq!(waiters(&server.get(&list.link("/lock?"))), "54321");
}

async fn a_queue_without_a_holder_is_found_by_its_name(db: &Database) {
    let (store, server) = (db.open().await, Server::on(&db.address()));
    hold(&store, "a", "ann").await;
    spawn(store.lock_all(["a", "free"]).owner("waits-for-both"));
    until_queued(&store, "free", 1).await;
    server.get("/?q=free").is(200, "Not held").is(200, "waits-for-both");
}

async fn the_filter_lists_only_names_with_waiters_through_paging_and_a_release(db: &Database) {
    let (store, server) = (db.open().await, Server::on(&db.address()));
    hold(&store, "idle", "ann").await;
    hold(&store, "job/00", "bob").await;
    let filtered = server.get("/").link("/?q=&queued");
    server.get(&filtered).is(200, "Nobody is waiting");
    // Only the first of these has a hold.
    let names: Vec<_> = (0..60).map(|n| format!("job/{n:02}")).collect();
    spawn(store.lock_all(&names).owner("cy"));
    spawn(store.lock("job/00").owner("dee"));
    until_queued(&store, "job/00", 2).await;

    let first = server.get(&filtered);
    let second = server.get(&first.link("/?q=&queued=true&after="));
    assert_eq!([first.names(), second.names()], [&names[..50], &names[50..]]);
    for (text, found) in [("59", &names[59..]), ("bob", &names[..1]), ("dee", &names[..1])] {
        assert_eq!(server.get(&format!("/?q={text}&queued=true")).names(), found);
    }
    server.get("/?q=idle&queued=true").is(200, "No lock with waiters matches");
    let form = server.get(&first.link("/release?")).form("/release?");
    server.complete(&form).says("Released").is(200, "Locks with waiters");
}

async fn a_release_takes_the_hold_shown_and_never_its_successor(db: &Database) {
    let (store, server) = (db.open().await, Server::on(&db.address()));
    let first = store.lock("a").owner("ann").await.unwrap();
    let next = spawn(store.lock("a"));
    until_queued(&store, "a", 1).await;
    let link = server.get("/").link("/release?");
    let action = server.get(&link).is(200, "Release this hold?").is(200, "ann").link("/release?");
    assert_eq!(token(&store, "a").await, Some(first.token()));

    server.get(server.post(&action, "").location()).says("Released “a”");
    first.lost().await;
    let next = next.await.unwrap().unwrap();
    server.get(server.post(&action, "").location()).says("had already ended");
    server.get(&link).is(200, "This hold has ended").lacks("Nothing was released");
    assert_eq!(server.post("/release?name=a", "").status, 400);
    assert_eq!(token(&store, "a").await, Some(next.token()));
}

async fn any_name_stays_text_and_can_be_released(db: &Database) {
    let (store, server) = (db.open().await, Server::on(&db.address()));
    for name in ["<i>\"'&amp;", "a\nb\r\n\u{202e}\x1b", " +%2F&token=1#é ", &"<i>".repeat(341)] {
        hold(&store, name, name).await;
        let list = server.get("/");
        let confirmation = server.get(&list.link("/release?"));
        for page in [&list, &confirmation, &server.get(&list.link("/lock?"))] {
            assert!(!page.body.contains("<i>") && !page.body.contains(['\u{202e}', '\x1b']));
        }
        server
            .complete(&confirmation.form("/release?"))
            .says("Released")
            .lacks("<i>")
            .lacks("\x1b");
        assert_eq!(token(&store, name).await, None);
    }
    assert!(!server.get("/?q=%22%3E%3Ci%3E&notice=%3Ci%3E").body.contains("<i>"));
}

async fn a_store_that_is_removed_is_not_made_anew(db: &Database) {
    let server = Server::on(&db.address());
    server.get("/").is(200, "No locks are held");
    if db.address().contains("://") {
        let tables = ["meta", "sessions", "holds", "waits", "catalogues", "types"];
        db.execute(&format!("DROP TABLE lockset_{}", tables.join(", lockset_"))).await;
    } else {
        for suffix in ["", "-wal", "-shm"] {
            std::fs::remove_file(db.address() + suffix).unwrap();
        }
    }
    until("the outage", || server.get("/").status == 503);
    server.get("/").is(503, "it has been removed");

    let store = Store::open(&db.address()).await.unwrap();
    assert!(store.is_new());
    hold(&store, "job", "ann").await;
    assert_eq!(server.get("/").names(), ["job"]);
}

async fn it_starts_without_its_database_and_finds_it_later(db: &Database) {
    let directory = format!("{}.later", db.address());
    let server = Server::on(&format!("{directory}/locks.db"));
    assert!(server.process.output("err").contains("unavailable"));
    for path in ["/", "/types"] {
        server.get(path).is(503, "The database cannot be reached");
    }
    std::fs::create_dir(directory).unwrap();
    server.get("/").is(200, "No locks are held");
}

async fn a_lock_of_an_open_transaction_is_found_by_its_whole_name(db: &Database) {
    let (store, server, mut client) =
        (db.open().await, Server::on(&db.address()), db.client().await);
    let transaction = client.transaction().await.unwrap();
    store.lock("job").until_end_of(&transaction).await.unwrap();
    server.get("/?q=job").is(200, "Held by an open transaction").is(200, "1 to 1 of 1<");
    spawn(store.lock("job"));
    until_queued(&store, "job", 1).await;
    for path in ["/", "/?q=job"] {
        server.get(path).is(200, "Held by an open transaction").is(200, "1 to 1 of 1<");
    }
}

async fn an_outage_is_reported_without_the_password_until_it_ends(db: &Database) {
    let url = db.address();
    let password = between(url.trim_start_matches("postgres:"), ":", "@");
    let mut outage = db.outage();
    let server = Server::exposed(db);
    for _ in 0..2 {
        let page = server.get("/").is(503, "The database cannot be reached");
        assert!(!(page.body + &server.process.output("err")).contains(password));
        drop(outage);
        server.get("/").is(200, "No locks are held");
        outage = db.outage();
    }
}
