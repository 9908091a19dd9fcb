//! Members that join, move, leave and come back.

use kelpie_store::{Config, Error, MemberStatus};

use crate::cluster::{Cluster, eventually};

fn voters(status: &MemberStatus) -> Vec<u64> {
    status.members.iter().filter(|seat| seat.voter).map(|seat| seat.id).collect()
}

#[tokio::test]
async fn a_learner_waits_to_be_promoted_and_a_removed_leader_stops() {
    let mut cluster = Cluster::of(1).await;
    cluster.put(0, "/a", "1").await;
    assert!(matches!(cluster.admin(0).remove(0).await, Err(Error::Refused(_))), "the last voter must stay");
    assert!(matches!(cluster.admin(0).promote(1).await, Err(Error::Refused(_))), "there is no such member");

    cluster.start_with(Config { learner: true, ..cluster.config(1) });
    assert_eq!(cluster.contents(1).await["/a"], "1");
    assert_eq!(voters(&cluster.status_when(0, |status| status.members.len() == 2).await), [0]);
    eventually(async || cluster.admin(1).promote(1).await.ok()).await;

    eventually(async || cluster.admin(1).remove(0).await.ok()).await;
    assert!(matches!(cluster.ended(0).await, Err(Error::Removed { id: 0, .. })));
    cluster.put(1, "/b", "2").await;
    assert_eq!(voters(&cluster.admin(1).status().await.unwrap()), [1]);
}

#[tokio::test]
async fn a_member_with_an_empty_disk_is_refused_until_its_old_self_is_removed() {
    let mut cluster = Cluster::of(3).await;
    cluster.put(0, "/a", "1").await;
    for id in 0..3 {
        cluster.contents(id).await;
    }
    // The founder is the hardest case: it must not found a second cluster.
    cluster.stop(0).await;
    std::fs::remove_dir_all(cluster.data_dir(0)).unwrap();
    cluster.start(0);
    let refusal = cluster.ended(0).await.unwrap_err();
    assert!(refusal.to_string().contains("kelpie member remove 0"), "{refusal}");

    cluster.leader().await;
    eventually(async || cluster.admin(1).remove(0).await.ok()).await;
    for id in [1, 2] {
        cluster.status_when(id, |status| status.members.len() == 2).await;
    }
    cluster.start(0);
    cluster.status_when(0, |status| voters(status) == [0, 1, 2]).await;
    assert_eq!(cluster.contents(0).await["/a"], "1");
}

#[tokio::test]
async fn a_lone_founder_that_loses_its_disk_is_refused_by_those_who_joined_it() {
    let mut cluster = Cluster::of(1).await;
    (1..3).for_each(|id| cluster.start(id));
    for id in 0..3 {
        cluster.status_when(id, |status| voters(status) == [0, 1, 2]).await;
    }
    cluster.stop(0).await;
    cluster.leader().await;
    std::fs::remove_dir_all(cluster.data_dir(0)).unwrap();
    cluster.start(0);
    assert!(matches!(cluster.ended(0).await, Err(Error::LostData { id: 0, .. })));
}

#[tokio::test]
async fn a_member_that_moves_is_found_again() {
    let mut cluster = Cluster::of(1).await;
    cluster.start(1);
    cluster.status_when(1, |status| voters(status) == [0, 1]).await;
    cluster.stop(1).await;
    cluster.move_member(1);
    cluster.start(1);

    cluster.put(0, "/a", "needs both members").await;
    assert_eq!(cluster.admin(0).status().await.unwrap().members[1].address, cluster.address(1));
}

#[tokio::test]
async fn a_member_of_another_cluster_under_the_same_ca_is_refused() {
    let mut cluster = Cluster::of(3).await;
    let other_folder = cluster.folder.path().join("other");
    cluster.stop(2).await;
    cluster.start_with(Config {
        data_dir: other_folder.clone(),
        members: Vec::new(),
        listen: cluster.config(5).listen,
        ..cluster.config(2)
    });
    cluster.put(5, "/foreign", "1").await;
    cluster.stop(2).await;

    cluster.start_with(Config { data_dir: other_folder, ..cluster.config(2) });
    assert!(matches!(cluster.ended(2).await, Err(Error::OtherCluster { .. })));
    assert!(cluster.contents(0).await.is_empty());
}
