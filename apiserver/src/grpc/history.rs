//! `Control.ReadHistory`: the changes to one name that the watches' history still holds.

use std::sync::Arc;

use bytes::Bytes;
use kelpie_api::{Key, Status, kinds};
use kelpie_proto::control::past_change::Verb;
use kelpie_proto::control::{History, PastChange, ReadHistoryRequest};
use kelpie_proto::store::Origin;

use super::target;
use crate::access::{Attributes, User};
use crate::cache::{Change, Object, Past};
use crate::server::Server;

/// Older changes are left out of a reply that has reached this size.
const MAX_BYTES: usize = 16 << 20;

pub async fn read(server: &Server, user: &User, request: ReadHistoryRequest) -> Result<History, Status> {
    if request.name.is_empty() {
        return Err(Status::bad_request("history is read for one name at a time"));
    }
    let target = target(request.resource, &request.namespace, &request.name);
    let snapshot = server.latest().await?;
    let may = |verb| server.access.authorize(&snapshot, user, &Attributes::of(verb, &target));
    // A list or a watch from an old revision shows old versions anyway. A get does not, so it gains none here.
    let sees_versions = may("list").is_ok() || may("watch").is_ok();
    if !sees_versions {
        may("get")?;
    }
    let resource = target.resource(&snapshot)?;
    resource.endpoint("", "watch")?;
    let withheld = !sees_versions || resource.is(&kinds::SECRET);
    let contents = |object: &Option<Arc<Object>>| {
        object.as_ref().filter(|_| !withheld).map_or_else(Bytes::new, |object| object.lean().clone())
    };

    let Past { changes, floor, floor_time_us } =
        server.cache.past(&resource.table, &Key::new(target.namespace.clone(), target.name.clone()));
    let mut bytes = 0;
    let fits = |change: &&Change| {
        bytes += contents(&change.new).len();
        bytes <= MAX_BYTES
    };
    let omitted = changes.len() - changes.iter().rev().take(request.limit as usize).take_while(fits).count();
    let tell = |change: &Change| {
        let verb = match (&change.old, &change.new) {
            (None, _) => Verb::Created,
            (_, None) => Verb::Deleted,
            _ => Verb::Updated,
        };
        let origin = change.author.as_ref().map(|author| Origin {
            time_us: change.time_us,
            user: author.user.clone(),
            trace: None,
            program: author.program.clone(),
        });
        PastChange { revision: change.revision.0, verb: verb.into(), origin, object: contents(&change.new) }
    };
    Ok(History {
        changes: changes[omitted..].iter().map(tell).collect(),
        omitted: omitted as u64,
        floor_revision: floor.0,
        floor_time_us,
        before: changes.get(omitted).map(|first| contents(&first.old)).unwrap_or_default(),
        withheld,
    })
}
