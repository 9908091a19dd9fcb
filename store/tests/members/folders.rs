//! Data folders and backups that must not be used, and backups that must.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use kelpie_proto::pki::Authority;
use kelpie_proto::store::{CommitRequest, WatchRequest};
use kelpie_store::{Backup, Config, Error, Freshness};
use tokio_util::sync::CancellationToken;
use tonic::Code;

use crate::cluster::{Cluster, credentials, eventually, put, request};

async fn refusal(config: Config) -> Error {
    kelpie_store::run(config, CancellationToken::new()).await.unwrap_err()
}

#[tokio::test]
async fn a_folder_that_is_not_this_members_is_refused_and_left_alone() {
    let mut cluster = Cluster::of(1).await;
    cluster.put(0, "/a", "precious").await;
    assert!(matches!(refusal(cluster.config(0)).await, Error::InUse(_)));
    let taken_port = Config { data_dir: cluster.data_dir(1), ..cluster.config(0) };
    assert!(matches!(refusal(taken_port).await, Error::Listen(_)));
    cluster.stop(0).await;

    let other_ca = Config { credentials: credentials(&Authority::generate().unwrap()), ..cluster.config(0) };
    assert!(matches!(refusal(other_ca).await, Error::OtherCluster { .. }));
    let other_id = Config { id: 7, members: Vec::new(), ..cluster.config(0) };
    assert!(matches!(refusal(other_id).await, Error::OtherMember { owner: 0, .. }));

    let path = cluster.data_dir(0).join("member");
    let original = fs::read(&path).unwrap();
    let mut newer = original.clone();
    newer[8] = 2;
    let checksum = crc32fast::hash(&newer[..12]);
    newer[12..16].copy_from_slice(&checksum.to_le_bytes());
    fs::write(&path, newer).unwrap();
    assert!(matches!(refusal(cluster.config(0)).await, Error::NewerFormat { found: 2, .. }));
    fs::remove_file(&path).unwrap();
    assert!(matches!(refusal(cluster.config(0)).await, Error::Damaged { .. }));

    fs::write(&path, original).unwrap();
    cluster.start(0);
    assert_eq!(cluster.contents(0).await["/a"], "precious");
}

#[tokio::test]
async fn a_damaged_value_stops_the_member_with_the_files_name() {
    let mut cluster = Cluster::of(1).await;
    cluster.put(0, "/a", "precious").await;
    cluster.stop(0).await;
    let path = cluster.data_dir(0).join("log-000000000000");
    let mut log = fs::read(&path).unwrap();
    let position = log.windows(8).position(|window| window == b"precious").unwrap();
    log[position] ^= 1;
    fs::write(&path, log).unwrap();

    let message = refusal(cluster.config(0)).await.to_string();
    assert!(message.contains(path.to_str().unwrap()) && message.contains("kelpie restore"), "{message}");
}

#[tokio::test]
async fn a_survivors_backup_becomes_a_new_cluster_that_older_clients_cannot_confuse() {
    let mut cluster = Cluster::of(3).await;
    cluster.put(0, "/a", "1").await;
    let leader = cluster.leader().await;
    let old_revision = cluster.put(leader, "/b", "2").await;
    cluster.contents(leader).await;
    cluster.stop_all().await;
    cluster.start(leader);
    cluster.status_when(leader, |_| true).await;
    assert!(matches!(cluster.admin(leader).backup(Freshness::Confirmed).await, Err(Error::Unavailable(_))));
    let mut backup = cluster.admin(leader).backup(Freshness::WithoutQuorum).await.unwrap();
    backup.files.insert("ca.pem".into(), b"the CA".to_vec());
    let path = cluster.folder.path().join("backup");
    backup.write(&path).unwrap();
    assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o777, 0o600);
    cluster.stop_all().await;
    (0..3).for_each(|id| fs::remove_dir_all(cluster.data_dir(id)).unwrap());

    let backup = Backup::read(&path).unwrap();
    assert_eq!(backup.files["ca.pem"], b"the CA");
    backup.restore(&cluster.data_dir(0), 0, &cluster.credentials.ca_pem).unwrap();
    (0..3).for_each(|id| cluster.start(id));
    cluster.status_when(2, |status| status.members.iter().filter(|seat| seat.voter).count() == 3).await;
    assert_eq!(cluster.contents(2).await.into_keys().collect::<Vec<_>>(), ["/a", "/b"]);

    // The lost cluster may have counted on after the backup.
    for after_revision in [old_revision, old_revision + 1_000_000] {
        let first = eventually(async || {
            cluster.client(1).watch(WatchRequest { after_revision }).await.ok()?.into_inner().message().await.ok()?
        })
        .await;
        assert!(first.snapshot.is_some() && first.revision > after_revision);
    }
    let delayed = CommitRequest { sent_after_revision: old_revision, ..request(vec![put("/c", "3")]) };
    let answer = eventually(async || {
        let code = cluster.client(1).commit(delayed.clone()).await.map_or_else(|status| status.code(), |_| Code::Ok);
        (code != Code::Unavailable).then_some(code)
    });
    assert_eq!(answer.await, Code::Aborted);
}

#[tokio::test]
async fn a_backup_that_is_cut_or_changed_anywhere_is_refused() {
    let cluster = Cluster::of(1).await;
    cluster.put(0, "/a", "1").await;
    let path = cluster.folder.path().join("backup");
    cluster.admin(0).backup(Freshness::Confirmed).await.unwrap().write(&path).unwrap();
    assert_eq!(Backup::read(&path).unwrap().keys(), 1);

    let whole = fs::read(&path).unwrap();
    for position in 0..whole.len() {
        let mut changed = whole.clone();
        changed[position] ^= 0x10;
        for bad in [&whole[..position], &changed] {
            fs::write(&path, bad).unwrap();
            assert!(matches!(Backup::read(&path), Err(Error::BadBackup { .. })), "at byte {position}");
        }
    }
}
