//! Each Greeting owns a ConfigMap with its text. Its finalizer leaves a ConfigMap that says goodbye.

use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, ObjectMeta, Patch, PatchParams};
use kube::runtime::controller::{Action, Controller};
use kube::runtime::finalizer::{self, Event, finalizer};
use kube::runtime::watcher;
use kube::{Api, Client, Resource, ResourceExt};
use serde_json::json;

const FINALIZER: &str = "tests.kelpie.dev/farewell";
const RETRY: Duration = Duration::from_millis(200);

struct Context {
    client: Client,
    greeting: ApiResource,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), kube::Error> {
    let client = Client::try_default().await?;
    let kind = GroupVersionKind::gvk("tests.kelpie.dev", "v1", "Greeting");
    let (greeting, _) = kube::discovery::pinned_kind(&client, &kind).await?;
    // One kind is listed and then watched; the other gets its list in the watch's own stream.
    Controller::new_with(Api::all_with(client.clone(), &greeting), watcher::Config::default(), greeting.clone())
        .owns(Api::<ConfigMap>::all(client.clone()), watcher::Config::default().streaming_lists())
        .run(reconcile, |_, _, _| Action::requeue(RETRY), Arc::new(Context { client, greeting }))
        .for_each(async |outcome| eprintln!("{outcome:?}"))
        .await;
    Ok(())
}

async fn reconcile(
    greeting: Arc<DynamicObject>,
    context: Arc<Context>,
) -> Result<Action, finalizer::Error<kube::Error>> {
    let (namespace, name) = (greeting.namespace().unwrap_or_default(), greeting.name_any());
    let greetings = Api::<DynamicObject>::namespaced_with(context.client.clone(), &namespace, &context.greeting);
    let config_maps = Api::<ConfigMap>::namespaced(context.client.clone(), &namespace);
    let whom = greeting.data["spec"]["name"].as_str().unwrap_or_default().to_owned();
    finalizer(&greetings, FINALIZER, greeting, |event| async {
        match event {
            Event::Apply(greeting) => {
                let owner_references = greeting.controller_owner_ref(&context.greeting).map(|owner| vec![owner]);
                let metadata = ObjectMeta { name: Some(name.clone()), owner_references, ..ObjectMeta::default() };
                apply(&config_maps, metadata, format!("Hello, {whom}")).await?;
                let status = Patch::Merge(json!({"status": {"greeted": whom}}));
                greetings.patch_status(&name, &PatchParams::default(), &status).await?;
            }
            Event::Cleanup(_) => {
                let metadata = ObjectMeta { name: Some(format!("{name}-farewell")), ..ObjectMeta::default() };
                apply(&config_maps, metadata, format!("Goodbye, {whom}")).await?;
            }
        }
        Ok(Action::await_change())
    })
    .await
}

async fn apply(config_maps: &Api<ConfigMap>, metadata: ObjectMeta, text: String) -> Result<(), kube::Error> {
    let config_map = ConfigMap { metadata, data: Some([("text".to_owned(), text)].into()), ..ConfigMap::default() };
    let parameters = PatchParams::apply("greeter").force();
    config_maps.patch(&config_map.name_any(), &parameters, &Patch::Apply(&config_map)).await.map(drop)
}
