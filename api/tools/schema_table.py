#!/usr/bin/env python3
"""Writes the table of schema facts from upstream's Go API types.

    api/tools/schema_table.py API APIMACHINERY APIEXTENSIONS METRICS > api/src/schema/upstream.txt

The arguments are checkouts of kubernetes/api, apimachinery, apiextensions-apiserver and metrics at one tag.
Only struct tags and markers are read, never descriptions. `api/src/schema.rs` explains the format.
"""

import json
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

Markers = dict[str, list[str]]

# Types that the table names outright, since their JSON and protobuf forms are not those of their Go fields.
LEAVES = {
    "string": "string",
    "bool": "bool",
    "int32": "int32",
    "int64": "int64",
    "float64": "double",
    "[]byte": "bytes",
    "types.UID": "string",
    "types.NodeName": "string",
    "types.PatchType": "string",
    "resource.Quantity": "quantity",
    "intstr.IntOrString": "int-or-string",
    "runtime.RawExtension": "raw",
    "interface{}": "raw",
    "meta.v1.Time": "time",
    "meta.v1.MicroTime": "micro-time",
    "meta.v1.Duration": "duration",
    "meta.v1.FieldsV1": "raw",
    "apiextensions.v1.JSON": "raw",
    "apiextensions.v1beta1.JSON": "raw",
}
# Go's `omitempty` drops the zero of these, and of lists and maps, but never a struct.
OMITTABLE = {"string", "bool", "int32", "int64", "double", "bytes"}
# Lists that protobuf wraps in a message.
WRAPPED_LISTS = {"ExtraValue", "Verbs"}
# Structs that JSON shows as whichever one field is set.
UNION_PREFIX = "JSONSchemaPropsOr"


@dataclass
class GoField:
    name: str
    type: str
    tags: dict[str, str]
    markers: Markers


@dataclass
class GoType:
    markers: Markers
    underlying: str
    fields: list[GoField] = field(default_factory=list)


class Package:
    """The declarations in one folder of Go files."""

    def __init__(self, name: str, import_path: str, folder: Path) -> None:
        self.name = name
        self.import_path = import_path
        files = [
            path
            for path in sorted(folder.glob("*.go"))
            if not re.search("_test|generated", path.name)
        ]
        text = "\n".join(path.read_text() for path in files)
        self.group = re.findall(r'GroupName += "(.*)"', text)[0]
        self.imports = dict(re.findall(r'^\t(\w+) "(k8s\.io/.*)"', text, re.MULTILINE))
        self.constants: list[tuple[str, str, str]] = re.findall(
            r'^(?:\t|const )(\w+) +(\w+) += "(.*?)"', text, re.MULTILINE
        )
        self.types: dict[str, GoType] = {}
        self.declared_in_types_files: list[str] = []
        for path in files:
            found = dict(read_types(path.read_text()))
            self.types.update(found)
            if path.name.startswith("types") or path.name == "watch.go":
                self.declared_in_types_files.extend(found)

    def header(self) -> str:
        openapi_name = self.import_path.replace("k8s.io", "io.k8s").replace("/", ".")
        api_version = f"{self.group}/{self.name.split('.')[1]}".lstrip("/")
        return f"@{self.name} {openapi_name} {api_version}"


def read_types(text: str) -> Iterator[tuple[str, GoType]]:
    markers: Markers = {}
    current: GoType | None = None
    for line in text.splitlines():
        code = line.split("//")[0].strip()
        if marker := re.match(r"\s*// ?\+(\w+)(?:=(.*))?$", line):
            markers.setdefault(marker[1], []).append((marker[2] or "").strip())
        if not code:
            continue
        if declaration := re.match(r"type (\w+) (?:= )?(\S+)", line):
            declared = GoType(markers, declaration[2].removesuffix("{}"))
            current = declared if code.endswith("struct {") else None
            yield declaration[1], declared
        elif line == "}":
            current = None
        elif current and (member := re.match(r"(?:(\w+) +)?(\S+) +`(.*)`", code)):
            tags = dict(re.findall(r'(\w+):"(.*?)"', member[3]))
            current.fields.append(GoField(member[1] or "", member[2], tags, markers))
        markers = {}


class Table:
    def __init__(self, packages: list[Package]) -> None:
        self.packages = {package.import_path: package for package in packages}
        self.wanted: set[str] = set()

    def locate(self, package: Package, go_type: str) -> tuple[Package, str]:
        alias, _, name = go_type.rpartition(".")
        return (self.packages[package.imports[alias]] if alias else package), name

    def resolve(self, package: Package, go_type: str) -> tuple[str, list[str]]:
        """The table's name for a Go type, and the values that it allows if it is an enumeration."""
        go_type = go_type.removeprefix("*")
        if go_type in LEAVES:
            return LEAVES[go_type], []
        if container := re.match(r"(\[\]|map\[.*?\])(.*)", go_type):
            inner, values = self.resolve(package, container[2])
            return ("[]" if container[1] == "[]" else "{}") + inner, values
        package, name = self.locate(package, go_type)
        full_name = f"{package.name}.{name}"
        if full_name in LEAVES:
            return LEAVES[full_name], []
        declared = package.types[name]
        if declared.underlying == "struct" or name in WRAPPED_LISTS:
            self.wanted.add(full_name)
            return full_name, []
        if "enum" in declared.markers:
            return "string", sorted(
                {value for _, of_type, value in package.constants if of_type == name}
            )
        return self.resolve(package, declared.underlying)

    def field_line(self, package: Package, member: GoField) -> str:
        name, *options = member.tags.get("json", member.name.lower()).split(",")
        number = member.tags.get("protobuf", ",0").split(",")[1]
        kind, values = self.resolve(package, member.type)
        if not name:
            return f" - {number} {kind} inline"
        omittable = kind in OMITTABLE or kind[0] in "[{" or member.type in WRAPPED_LISTS
        if member.type.startswith("*") and kind[0] not in "[{":
            presence = "optional" if "omitempty" in options else "nullable"
        elif "omitzero" in options or ("omitempty" in options and omittable):
            presence = "omit-zero"
        else:
            presence = "always"
        words = [name, number, kind, presence]
        if "required" in member.markers or (
            "omitempty" not in options and "optional" not in member.markers
        ):
            words.append("required")
        if "atomic" in member.markers.get("mapType", []) + member.markers.get(
            "structType", []
        ):
            words.append("atomic")
        facts = {
            "list": member.markers.get("listType", []),
            "keys": member.markers.get("listMapKey", []),
            "patch": member.tags.get("patchStrategy", "").split(),
            "patch-key": member.tags.get("patchMergeKey", "").split(),
            "default": [
                default_json(package, value)
                for value in member.markers.get("default", [])
            ],
            "enum": values,
        }
        words.extend(
            f"{key}={'|'.join(found)}" for key, found in facts.items() if found
        )
        return " " + " ".join(words)

    def type_lines(self, package: Package, name: str) -> list[str]:
        declared = package.types[name]
        if name in WRAPPED_LISTS:
            return [f"{package.name}.{name} union", " items 1 []string optional"]
        flags = {
            "kind": is_kind(name, declared),
            "atomic": "atomic" in declared.markers.get("structType", []),
            "union": name.startswith(UNION_PREFIX),
        }
        header = " ".join(
            [
                f"{package.name}.{name}",
                *(flag for flag, is_set in flags.items() if is_set),
            ]
        )
        members = [
            member for member in declared.fields if member.tags.get("json") != "-"
        ]
        return [header, *(self.field_line(package, member) for member in members)]

    def lines(self) -> Iterator[str]:
        """Every kind, and every type that one can hold."""
        by_name = {package.name: package for package in self.packages.values()}
        for package in by_name.values():
            yield package.header()
            kinds = [
                name
                for name in package.declared_in_types_files
                if is_kind(name, package.types[name])
            ]
            self.wanted.update(f"{package.name}.{name}" for name in kinds)
        done: dict[str, list[str]] = {}
        while missing := self.wanted - done.keys():
            for full_name in missing:
                package_name, _, name = full_name.rpartition(".")
                done[full_name] = self.type_lines(by_name[package_name], name)
        for full_name in sorted(done):
            yield from done[full_name]


def is_kind(name: str, declared: GoType) -> bool:
    return name == "WatchEvent" or any(
        member.type.endswith("TypeMeta") for member in declared.fields
    )


def default_json(package: Package, marker: str) -> str:
    if reference := re.match(r"ref\((\w+)\)", marker):
        return json.dumps(
            next(value for name, _, value in package.constants if name == reference[1])
        )
    return marker


def main() -> None:
    if len(sys.argv) != 5:
        sys.exit(__doc__)
    api, machinery, extensions, metrics = map(Path, sys.argv[1:])
    folders = [
        ("api", api, folder.relative_to(api)) for folder in sorted(api.glob("*/v[0-9]"))
    ]
    folders += [
        ("apimachinery", machinery, Path("pkg/apis/meta/v1")),
        ("apiextensions-apiserver", extensions, Path("pkg/apis/apiextensions/v1")),
        ("apiextensions-apiserver", extensions, Path("pkg/apis/apiextensions/v1beta1")),
        ("metrics", metrics, Path("pkg/apis/metrics/v1beta1")),
    ]
    packages = [
        Package(
            f"{folder.parent.name}.{folder.name}",
            f"k8s.io/{module}/{folder}",
            root / folder,
        )
        for module, root, folder in folders
    ]
    print(
        "# Generated by api/tools/schema_table.py from the Kubernetes 1.34 API types. Do not edit."
    )
    print("\n".join(Table(packages).lines()))


if __name__ == "__main__":
    main()
