//! A leader's account of how long its reconciles take. Like usage, it waits in the memory of the store's leader.

use kelpie_api::{Status, kinds};
use kelpie_proto::control::{ReadReconcilesRequest, Reconciles, ReportReconcilesRequest};
use kelpie_proto::store::SoftValue;
use prost::Message;

use crate::access::{Attributes, User};
use crate::server::{Server, Target};

const MAX_REPORT_BYTES: usize = 32 << 10;

pub async fn report(server: &Server, user: &User, request: ReportReconcilesRequest) -> Result<(), Status> {
    let key = authorized_key(server, user, "update", &request.namespace, &request.name).await?;
    let value = request.reconciles.unwrap_or_default().encode_to_vec();
    if value.len() > MAX_REPORT_BYTES {
        return Err(Status::bad_request(format!("a report of reconciles may have at most {MAX_REPORT_BYTES} bytes")));
    }
    server.link.share(vec![SoftValue { key, value: value.into(), age_ms: 0 }]).await
}

pub async fn read(server: &Server, user: &User, request: ReadReconcilesRequest) -> Result<Reconciles, Status> {
    let key = authorized_key(server, user, "get", &request.namespace, &request.name).await?;
    let report = server.link.shared(&key).await?.into_iter().find(|shared| shared.key == key);
    Reconciles::decode(report.unwrap_or_default().value).map_err(Status::internal)
}

async fn authorized_key(
    server: &Server,
    user: &User,
    verb: &str,
    namespace: &str,
    lease: &str,
) -> Result<String, Status> {
    server.authorize(user, &Attributes::of(verb, &Target::of(&kinds::LEASE, namespace, lease))).await?;
    match server.cache.snapshot().get(&kinds::LEASE, namespace, lease) {
        Some(_) => Ok(format!("reconciles/{namespace}/{lease}")),
        None => Err(Status::not_found(&kinds::LEASE, lease)),
    }
}
