//! The promises of a watch: every change or an expiry, in order, whole transactions at a time.

use futures_util::FutureExt;
use kelpie_api::{Key, Kind, kinds};
use serde_json::json;

use super::history::MAX_CHANGES;
use super::*;

/// A cache, fed as the store would feed it.
struct Fed(Arc<Cache>);

/// A kind, a name, and what to write: a pod's node or any other padding, or `None` to delete.
type Put<'a> = (&'a Kind, &'a str, Option<&'a str>);

impl Fed {
    fn new() -> Self {
        let cache = Arc::new(Cache::new());
        cache.replace(Snapshot::new(), Revision(1));
        Self(cache)
    }

    fn commit(&self, puts: &[Put]) -> Revision {
        self.commit_from(puts, Vec::new())
    }

    fn commit_from(&self, puts: &[Put], origins: Vec<store::OriginRun>) -> Revision {
        let head = self.0.snapshot().revision.0;
        let change = |(revision, &(kind, name, node)): (u64, &Put)| {
            let metadata = json!({"name": name, "namespace": "shop"});
            let object =
                |node| json!({"kind": kind.kind, "apiVersion": "v1", "metadata": metadata, "spec": {"nodeName": node}});
            let value = node.map(|node| encode(&object(node)).unwrap());
            store::Change { key: TableName::of(kind).store_key(&Key::new("shop", name)), value, revision }
        };
        let end = Revision(head + puts.len() as u64);
        self.0.apply((head + 1..).zip(puts).map(change).collect(), origins, end);
        end
    }

    fn watch(&self, kind: &Kind, scope: Scope, after: u64) -> Cursor {
        self.0.cursor(vec![Interest::Table(TableName::of(kind), scope)], Revision(after))
    }
}

fn revisions(cursor: &mut Cursor) -> Result<Vec<u64>, Expired> {
    cursor.take().map(|changes| changes.iter().map(|change| change.revision.0).collect())
}

#[test]
fn only_watchers_whose_scope_changed_are_woken() {
    let fed = Fed::new();
    fed.commit(&[(&kinds::POD, "a", Some(""))]);
    let cases = [
        (Scope::All, vec![3, 5]),
        (Scope::Namespace("shop".into()), vec![3, 5]),
        (Scope::Namespace("other".into()), vec![]),
        (Scope::Name("a".into()), vec![3, 5]),
        (Scope::Name("b".into()), vec![]),
        (Scope::Node("n1".into()), vec![3, 5]),
        (Scope::Node("n2".into()), vec![]),
    ];
    let cursors: Vec<Cursor> = cases.iter().map(|(scope, _)| fed.watch(&kinds::POD, scope.clone(), 2)).collect();
    fed.commit(&[(&kinds::POD, "a", Some("n1")), (&kinds::SECRET, "a", Some(""))]);
    assert_eq!(fed.0.snapshot().pods_on("n1").count(), 1);
    fed.commit(&[(&kinds::POD, "a", None)]);
    assert_eq!(fed.0.snapshot().pods_on("n1").count(), 0);
    for ((scope, want), mut cursor) in cases.into_iter().zip(cursors) {
        assert_eq!(cursor.changed().now_or_never().is_some(), !want.is_empty(), "{scope:?}");
        assert_eq!((revisions(&mut cursor), cursor.position()), (Ok(want), Revision(5)), "{scope:?}");
    }
    assert_eq!(fed.0.feed.read().watchers.all().count(), 0, "a dropped cursor leaves nothing behind");
}

#[test]
fn at_the_edge_of_history_a_watcher_gets_every_change_or_expires() {
    let fed = Fed::new();
    let (mut stalled, mut quiet) = (fed.watch(&kinds::SECRET, Scope::All, 1), fed.watch(&kinds::POD, Scope::All, 1));
    fed.commit(&[(&kinds::SECRET, "a", Some(""))]);
    let head = fed.commit(&vec![(&kinds::SECRET, "a", Some("")); MAX_CHANGES]);

    assert_eq!(revisions(&mut fed.watch(&kinds::SECRET, Scope::All, 2)), Ok((3..=head.0).collect()));
    assert_eq!(revisions(&mut fed.watch(&kinds::SECRET, Scope::All, 1)), Err(Expired { floor: Revision(2) }));
    assert_eq!(revisions(&mut stalled), Err(Expired { floor: Revision(2) }));
    fed.commit(&[(&kinds::POD, "a", Some(""))]);
    assert_eq!(revisions(&mut quiet), Ok(vec![head.0 + 1]), "it missed nothing, so it has not expired");
}

#[test]
fn history_is_bounded_in_bytes_and_events_crowd_out_only_each_other() {
    let (fed, large) = (Fed::new(), "x".repeat(1 << 20));
    fed.commit(&[(&kinds::SECRET, "a", Some(""))]);
    fed.commit(&[(&kinds::EVENT, "a", Some(large.as_str())); 50]);
    assert!(revisions(&mut fed.watch(&kinds::EVENT, Scope::All, 1)).is_err());
    assert_eq!(revisions(&mut fed.watch(&kinds::SECRET, Scope::All, 1)), Ok(vec![2]));
}

#[test]
fn changes_of_all_kinds_come_in_order_and_in_whole_transactions() {
    let (fed, large) = (Fed::new(), "x".repeat(MAX_TAKEN_BYTES));
    let mut cursor = fed.0.cursor(vec![Interest::Everything], Revision(1));
    fed.commit(&[(&kinds::SECRET, "a", Some(&large)), (&kinds::EVENT, "a", Some("")), (&kinds::POD, "a", Some(""))]);
    fed.commit(&[(&kinds::EVENT, "a", None), (&kinds::SECRET, "a", None)]);
    assert_eq!((revisions(&mut cursor), cursor.position()), (Ok(vec![2, 3, 4]), Revision(4)));
    assert_eq!((revisions(&mut cursor), cursor.position()), (Ok(vec![5, 6]), Revision(6)));
}

#[test]
fn a_cursor_ahead_of_the_cache_skips_what_its_reader_has_seen() {
    let fed = Fed::new();
    let mut cursor = fed.watch(&kinds::POD, Scope::All, 3);
    fed.commit(&[(&kinds::POD, "a", Some(""))]);
    assert_eq!((revisions(&mut cursor), cursor.position()), (Ok(vec![]), Revision(3)));
    fed.commit(&[(&kinds::POD, "b", Some("")), (&kinds::POD, "c", Some(""))]);
    assert_eq!(revisions(&mut cursor), Ok(vec![4]));
}

#[test]
fn a_reload_expires_every_watcher() {
    let fed = Fed::new();
    let mut cursor = fed.watch(&kinds::POD, Scope::All, 1);
    fed.0.replace(Snapshot::new(), Revision(1000));
    assert_eq!(revisions(&mut cursor), Err(Expired { floor: Revision(1000) }));
    assert!(revisions(&mut fed.watch(&kinds::POD, Scope::All, 999)).is_err());
    assert!(fed.0.rewind(&TableName::of(&kinds::POD), Revision(999)).is_err());
}

#[test]
fn a_table_can_be_rewound_to_any_revision_in_history() {
    let fed = Fed::new();
    let mut states = Vec::new();
    let state = |snapshot: &Snapshot| -> (Vec<Revision>, usize) {
        (snapshot.list(&kinds::POD, "").map(|pod| pod.revision).collect(), snapshot.pods_on("n1").count())
    };
    for (name, node) in
        [("a", Some("")), ("b", Some("n1")), ("a", Some("n1")), ("b", None), ("b", Some("")), ("a", None)]
    {
        states.push((fed.commit(&[(&kinds::POD, name, node)]), state(&fed.0.snapshot())));
    }
    for (revision, want) in states {
        assert_eq!(state(&fed.0.rewind(&TableName::of(&kinds::POD), revision).unwrap()), want, "at {revision}");
    }
}

#[test]
fn the_past_of_a_name_has_each_changes_author_and_outlives_the_object() {
    let fed = Fed::new();
    let run = |first_revision, user: Option<&str>| {
        let origin = |user: &str| store::Origin {
            time_us: first_revision as i64,
            user: user.into(),
            program: "p".into(),
            trace: None,
        };
        store::OriginRun { first_revision, origin: user.map(origin) }
    };
    let kind = kinds::POD;
    let pod = |name, node| (&kind, name, node);
    let puts = [pod("a", Some("")), pod("b", Some("")), pod("a", Some("n1")), pod("a", Some("n2")), pod("a", None)];
    fed.commit_from(&puts, vec![run(2, Some("creator")), run(5, None), run(6, Some("remover"))]);
    fed.commit_from(&[(&kinds::SECRET, "a", Some("")), pod("a", Some(""))], vec![run(7, Some("creator"))]);

    let past = fed.0.past(&TableName::of(&kinds::POD), &Key::new("shop", "a"));
    let told = past.changes.iter().map(|it| (it.revision.0, it.time_us, it.author.as_ref().map_or("", |by| &by.user)));
    assert_eq!(
        Vec::from_iter(told),
        [(2, 2, "creator"), (4, 2, "creator"), (5, 0, ""), (6, 6, "remover"), (8, 7, "creator")]
    );
    assert_eq!(past.floor, Revision(1));
    let [first, last] = [0, 4].map(|index| past.changes[index].author.as_ref().unwrap());
    assert!(Arc::ptr_eq(first, last), "an author is kept once");
}
