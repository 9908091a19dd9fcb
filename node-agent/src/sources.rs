//! The objects that pods refer to: ConfigMaps, Secrets, claims and their volumes.
//!
//! An agent may read only those that its pods use, so each has a watch of its own, which those pods
//! share. The last version seen stays at hand, and containers can restart while the API is away.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Weak};
use std::time::Duration;

use base64::Engine;
use kelpie_api::json::Json;
use kelpie_api::{Key, Kind, Name, kinds};
use kelpie_client::{Client, Feed, Object, Subscription};
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio_util::task::AbortOnDropHandle;

const FIRST_LIST_TIMEOUT: Duration = Duration::from_secs(10);

/// The contents of a ConfigMap or a Secret.
pub type Data = BTreeMap<String, Vec<u8>>;
type Address = (Name, Key);

pub struct Sources {
    client: Client,
    watches: Mutex<HashMap<Address, Weak<Watch>>>,
}

struct Watch {
    /// The outer `None` lasts until the first list.
    latest: watch::Receiver<Option<Option<Arc<Object>>>>,
    readers: Arc<Mutex<Vec<Weak<Notify>>>>,
    _task: AbortOnDropHandle<()>,
}

impl Sources {
    pub fn new(client: Client) -> Self {
        Self { client, watches: Mutex::default() }
    }

    fn watch(&self, kind: &Kind, key: &Key) -> Arc<Watch> {
        let (mut watches, address) = (self.watches.lock(), (kind.kind.clone(), key.clone()));
        if let Some(watch) = watches.get(&address).and_then(Weak::upgrade) {
            return watch;
        }
        watches.retain(|_, watch| watch.strong_count() > 0);
        let subscription =
            Subscription::to(kind).namespace(&key.namespace).fields(&format!("metadata.name={}", key.name));
        let mut feed = Feed::new(self.client.clone(), [subscription]);
        let ((sender, latest), readers) = (watch::channel(None), Arc::<Mutex<Vec<Weak<Notify>>>>::default());
        let to_tell = readers.clone();
        let task = tokio::spawn(async move {
            loop {
                let update = feed.next().await;
                if sender.borrow().is_none() || !update.changes.is_empty() {
                    sender.send_replace(Some(update.view.objects().next().cloned()));
                    to_tell.lock().iter().filter_map(Weak::upgrade).for_each(|reader| reader.notify_one());
                }
            }
        });
        let watch = Arc::new(Watch { latest, readers, _task: AbortOnDropHandle::new(task) });
        watches.insert(address, Arc::downgrade(&watch));
        watch
    }
}

/// One pod's hold on the objects that it has asked for.
#[derive(Default)]
pub struct Reader {
    held: Mutex<BTreeMap<Address, Arc<Watch>>>,
    /// One of them has changed.
    pub changed: Arc<Notify>,
}

impl Reader {
    pub async fn get(&self, sources: &Sources, kind: &Kind, key: Key) -> Result<Option<Arc<Object>>, String> {
        // No object has such a name, and in a selector it could mean something else.
        if !kelpie_api::names::is_dns_subdomain(&key.name) {
            return Ok(None);
        }
        let join = || {
            let watch = sources.watch(kind, &key);
            watch.readers.lock().retain(|reader| reader.strong_count() > 0);
            watch.readers.lock().push(Arc::downgrade(&self.changed));
            watch
        };
        let mut latest = self.held.lock().entry((kind.kind.clone(), key.clone())).or_insert_with(join).latest.clone();
        match tokio::time::timeout(FIRST_LIST_TIMEOUT, latest.wait_for(Option::is_some)).await {
            Ok(Ok(listed)) => Ok(listed.clone().flatten()),
            _ => Err(format!("cannot read {} {:?} from an API server", kind.kind.to_lowercase(), key.name)),
        }
    }

    pub fn release(&self) {
        self.held.lock().clear();
    }
}

pub fn data(object: &Object) -> Data {
    let value = object.to_value();
    let (plain, encoded) = if object.kind.is(&kinds::SECRET) { ("", "data") } else { ("data", "binaryData") };
    let decode = |text: &str| base64::engine::general_purpose::STANDARD.decode(text).unwrap_or_default();
    let plain = value[plain].entries().map(|(key, text)| (key.clone(), text.text().into()));
    plain.chain(value[encoded].entries().map(|(key, text)| (key.clone(), decode(text.text())))).collect()
}
