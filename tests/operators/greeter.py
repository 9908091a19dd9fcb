"""An operator on kopf and the `kubernetes` client.

Each Greeting owns a ConfigMap with its text. Its finalizer leaves a ConfigMap that says goodbye.
"""

from typing import Any

import kopf
from kubernetes import client, config

GREETINGS = ("tests.kelpie.dev", "v1", "greetings")


def apply_config_map(config_map: dict[str, Any]) -> None:
    metadata = config_map["metadata"]
    client.CoreV1Api().patch_namespaced_config_map(
        metadata["name"],
        metadata["namespace"],
        config_map,
        field_manager="greeter",
        force=True,
        _content_type="application/apply-patch+yaml",
    )


def config_map_with(text: str, name: str, namespace: str | None) -> dict[str, Any]:
    metadata = {"name": name, "namespace": namespace}
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"text": text}}


@kopf.on.startup()
def log_in(**_: Any) -> None:
    config.load_kube_config()


@kopf.on.create(*GREETINGS)
@kopf.on.update(*GREETINGS, field="spec")
def greet(*, spec: kopf.Spec, name: str, namespace: str | None, patch: kopf.Patch, **_: Any) -> None:
    config_map = config_map_with(f"Hello, {spec['name']}", name, namespace)
    kopf.append_owner_reference(config_map)
    apply_config_map(config_map)
    patch.status["greeted"] = spec["name"]


@kopf.on.delete(*GREETINGS)
def take_leave(*, spec: kopf.Spec, name: str, namespace: str | None, **_: Any) -> None:
    apply_config_map(config_map_with(f"Goodbye, {spec['name']}", f"{name}-farewell", namespace))
