"""An operator on kopf and the `kubernetes` client.

Each Greeting owns a ConfigMap with its text. Its finalizer leaves a ConfigMap that says goodbye.
"""

from typing import Any

import kopf
from kubernetes import client, config  # type: ignore[import-untyped]

GREETINGS = ("tests.kelpie.dev", "v1", "greetings")


def write_config_map(config_map: dict[str, Any]) -> None:
    api, metadata = client.CoreV1Api(), config_map["metadata"]
    found = api.list_namespaced_config_map(
        metadata["namespace"], field_selector=f"metadata.name={metadata['name']}"
    )
    if found.items:
        api.patch_namespaced_config_map(
            metadata["name"], metadata["namespace"], config_map
        )
    else:
        api.create_namespaced_config_map(metadata["namespace"], config_map)


def config_map_with(text: str, name: str, namespace: str | None) -> dict[str, Any]:
    metadata = {"name": name, "namespace": namespace}
    return {
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": metadata,
        "data": {"text": text},
    }


@kopf.on.startup()
def log_in(**_: Any) -> None:
    config.load_kube_config()


@kopf.on.create(*GREETINGS)
@kopf.on.update(*GREETINGS, field="spec")
def greet(
    *, spec: kopf.Spec, name: str, namespace: str | None, patch: kopf.Patch, **_: Any
) -> None:
    config_map = config_map_with(f"Hello, {spec['name']}", name, namespace)
    kopf.append_owner_reference(config_map)
    write_config_map(config_map)
    patch.status["greeted"] = spec["name"]


@kopf.on.delete(*GREETINGS)
def take_leave(*, spec: kopf.Spec, name: str, namespace: str | None, **_: Any) -> None:
    write_config_map(
        config_map_with(f"Goodbye, {spec['name']}", f"{name}-farewell", namespace)
    )
