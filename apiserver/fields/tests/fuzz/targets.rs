//! What is fuzzed. Each target also asserts a law for the inputs that it accepts.

use fastrand::Rng;
use kelpie_api::time::Time;
use kelpie_api::{FieldSelector, Quantity, Selector, Status, manifest};
use kelpie_fields::openapi::{OpenApi, Resource};
use kelpie_fields::{FieldValidation, Patch, Schema, Writer, definition};
use serde_json::{Value, json};

use crate::generate::{Generator, pick};

/// Gives the error, or nothing for an input that is accepted.
type Run = dyn Fn(&[u8]) -> String;
type Prepare = fn(&mut Rng) -> Target;

pub struct Target {
    pub samples: Vec<Vec<u8>>,
    pub run: Box<Run>,
}

pub const TARGETS: [(&str, Prepare); 6] = [
    ("protobuf", protobuf),
    ("selectors", selectors),
    ("quantities", quantities),
    ("patches", patches),
    ("manifests", manifests),
    ("definitions", definitions),
];

fn target<T: Into<Vec<u8>>, E: ToString>(
    samples: impl IntoIterator<Item = T>,
    run: impl Fn(&[u8]) -> Result<(), E> + 'static,
) -> Target {
    let run = Box::new(move |input: &[u8]| run(input).err().map(|error| error.to_string()).unwrap_or_default());
    Target { samples: samples.into_iter().map(Into::into).collect(), run }
}

fn writer(manager: &str) -> Writer<'_> {
    Writer { manager, subresource: "", now: Time::from_unix(1) }
}

fn conform(schema: &Schema, mut object: Value) -> Result<Value, Status> {
    schema.conform(&mut object, FieldValidation::Ignore, &mut Vec::new()).map(|()| object)
}

fn sample(generator: &Generator, random: &mut Rng) -> Value {
    conform(&generator.schema, generator.object(random)).expect("generated objects are well typed")
}

fn protobuf(random: &mut Rng) -> Target {
    let generator = Generator::of_any_kind(random);
    let samples = [(); 3].map(|()| generator.protobuf(&sample(&generator, random)));
    target(samples, move |input| {
        let object = generator.schema.decode(
            "application/vnd.kubernetes.protobuf",
            input,
            FieldValidation::Strict,
            &mut Vec::new(),
        )?;
        assert_eq!(conform(&generator.schema, object.clone()), Ok(object));
        Ok::<_, Status>(())
    })
}

fn selectors(_: &mut Rng) -> Target {
    target(["a=b,c!=d,!e,f", "a.b/c in (x, y),d notin (z)", "n>1,n<9", r"spec.nodeName==a\,b,c="], |input| {
        let text = String::from_utf8_lossy(input);
        let fields = text.parse::<FieldSelector>();
        let labels = text.parse::<Selector>().map(|selector| {
            let reprinted: Selector = selector.to_string().parse().expect("a printed selector parses");
            assert_eq!(reprinted.matches(&Default::default()), selector.matches(&Default::default()));
        });
        labels.map_err(|error| format!("{error} {}", fields.err().map(|error| error.to_string()).unwrap_or_default()))
    })
}

fn quantities(_: &mut Rng) -> Target {
    target(["100m", "1.5Gi", "-12e-3", "+.5E", "9223372036854775807", "0.000000001"], |input| {
        String::from_utf8_lossy(input).parse::<Quantity>().map(|amount| {
            assert_eq!(amount.to_string().parse(), Ok(amount));
            assert_eq!(amount.millis().signum(), amount.units().signum());
            assert_eq!(amount.round_to_millis().millis(), amount.millis());
        })
    })
}

fn patches(random: &mut Rng) -> Target {
    let generator = Generator::of_any_kind(random);
    let [mut live, other] = [(); 2].map(|()| sample(&generator, random));
    let content_type =
        pick(random, &["json-patch+json", "merge-patch+json", "strategic-merge-patch+json", "apply-patch+yaml"]);
    let mut samples = vec![other.to_string(), live.to_string()];
    generator.schema.record_update(None, &mut live, &writer("creator"));
    samples.push(live.to_string());
    if content_type.starts_with("json") {
        let moves = json!([
            {"op": "copy", "from": "/metadata", "path": "/spec"},
            {"op": "move", "from": "/spec", "path": "/status"},
        ]);
        samples = vec![json_patch::diff(&live, &other).to_string(), moves.to_string()];
    }
    target(samples, move |input| {
        let schema = &generator.schema;
        let patch = Patch::parse(schema, &format!("application/{content_type}"), input, FieldValidation::Ignore)?;
        let mut result;
        if patch.is_apply() {
            result = patch.server_side_apply(Some(&live), &writer("kubectl"), true, &mut Vec::new())?;
            patch.server_side_apply(Some(&result), &writer("other"), false, &mut Vec::new())?;
        } else {
            result = patch.apply_to(live.clone(), &mut Vec::new())?;
            schema.record_update(Some(&live), &mut result, &writer("patcher"));
        }
        assert_eq!(conform(schema, result.clone()), Ok(result));
        Ok::<_, Status>(())
    })
}

const DEFINITION: &str = r#"
metadata: {name: widgets.example.com}
spec:
  group: example.com
  scope: Cluster
  names: {kind: Widget, plural: widgets}
  versions:
  - name: v1
    storage: yes
    additionalPrinterColumns: [{name: A, type: string, jsonPath: '.spec.ports[?(@.name=="a")].name'}]
    schema:
      openAPIV3Schema:
        type: object
        x-kubernetes-validations: [{rule: "self.spec.ports.all(p, p.name.matches('^a+$') && self.?spec.at.hasValue())"}]
        properties:
          spec:
            type: object
            default: {ports: [{name: a}]}
            properties:
              at: &time {type: string, format: date-time, default: 2025-01-31T12:00:00Z}
              until:
                <<: *time
                x-kubernetes-validations:
                - {rule: "self + duration('1h') > oldSelf", messageExpression: "'%s'.format([1])"}
              ports:
                type: array
                maxItems: 9
                x-kubernetes-list-type: map
                x-kubernetes-list-map-keys: [name]
                items:
                  type: object
                  required: [name]
                  properties: {name: {type: string, maxLength: 9, pattern: '^[\w-]{1,9}$'}}
"#;

fn manifests(_: &mut Rng) -> Target {
    let list = "kind: List\r\nitems:\r\n- a: &a [0644, yes]\r\n  b: *a\r\n  c: |\r\n    text\r\n---\r\n";
    target([DEFINITION, list, "{\"a\": [1e3]}\n{\"b\": \"\\u00e9\"}"], |input| {
        manifest::parse(input).map(|objects| assert!(objects.iter().all(Value::is_object)))
    })
}

fn definitions(random: &mut Rng) -> Target {
    let sample = manifest::yaml_body(DEFINITION.as_bytes()).expect("the sample is YAML").value;
    let api_version = pick(random, &["apiextensions.k8s.io/v1", "apiextensions.k8s.io/v1beta1"]);
    let schema = Schema::builtin(api_version, "CustomResourceDefinition").expect("both versions are built in");
    target([sample.to_string()], move |input| {
        let mut written = schema.decode("", input, FieldValidation::Ignore, &mut Vec::new())?;
        if api_version.ends_with("beta1") {
            definition::from_v1beta1(&mut written, &mut Vec::new());
        }
        definition::set_defaults(&mut written);
        if let Some(cause) = definition::validate(&written, None).pop() {
            return Err(Status::bad_request(cause.message));
        }
        for version in definition::versions(&written) {
            let object = conform(&version.schema, json!({}))?;
            for old in [None, Some(&object)] {
                assert!(version.schema.validate(&object, old).iter().all(|cause| !cause.field.is_empty()));
            }
            version.columns.iter().for_each(|column| drop(column.cell(&object)));
            let resource = Resource {
                kind: version.kind,
                schema: version.schema,
                verbs: vec!["get".into()],
                subresources: Vec::new(),
            };
            assert!(!OpenApi::new(vec![resource]).v2_protobuf().is_empty());
        }
        definition::to_v1beta1(&mut written);
        Ok(())
    })
}
