use serde_json::{Value, json};

use super::*;
use crate::custom::Node;

fn node() -> Node {
    let short = json!({"type": "string", "maxLength": 9});
    let strings = |merge| json!({"type": "array", "maxItems": 9, "x-kubernetes-list-type": merge, "items": short});
    Node::new(&json!({"type": "object", "properties": {
        "name": {"type": "string"},
        "count": {"type": "integer"},
        "ratio": {"type": "number"},
        "missing": {"type": "object", "properties": {"deep": {"type": "integer"}}},
        "port": {"x-kubernetes-int-or-string": true},
        "at": {"type": "string", "format": "date-time"},
        "wait": {"type": "string", "format": "duration"},
        "max-size": {"type": "string"},
        "namespace": {"type": "string"},
        "tags": strings("set"),
        "steps": strings("atomic"),
        "numbers": {"type": "array", "items": {"type": "integer"}},
        "labels": {"type": "object", "additionalProperties": {"type": "string"}},
    }}))
}

fn object() -> Value {
    json!({
        "name": "café", "count": 3, "ratio": 2, "port": "50%", "at": "2025-01-31T12:00:00Z", "wait": "1h30m",
        "max-size": "1Gi", "namespace": "a", "tags": ["a", "b"], "steps": ["a", "b"], "numbers": [3, 1, 2],
        "labels": {"x": "1", "y": "2"},
    })
}

fn run(source: &str) -> Result<bool, Failure> {
    let (node, expression, mut evaluator) = (node(), Expression::parse(source).unwrap(), Evaluator::new());
    check(&expression, &node, false).unwrap_or_else(|problem| panic!("{source}: {problem}"));
    let subject = evaluator.subject(&node, &object(), None);
    evaluator.bind(&subject, false);
    evaluator.holds(&expression)
}

#[test]
fn rules_evaluate_as_upstream_does() {
    for source in [
        "self.count * 2 - 1 == 5 && -self.count < 0 && self.count % 2 == 1 && self.ratio / 4.0 == 0.5",
        "self.count > 2.5",
        "size(self.name) == 4 && self.name.startsWith('ca') && self.name.matches('^\\\\w+é$')",
        "self.name + '!' == 'café!'",
        "!has(self.missing) && has(self.labels.x) && 'y' in self.labels && self.labels['x'] == '1' && 'a' in self.tags",
        "self.?missing.deep.orValue(7) == 7 && self.labels[?'z'].or(optional.of('q')).value() == 'q'",
        "self.?count.hasValue()",
        "type(self.port) == string ? self.port.endsWith('%') : self.port < 100",
        "self.at + self.wait == timestamp('2025-01-31T13:30:00Z') && self.wait > duration('1.5s')",
        "self.at.getFullYear() == 2025",
        "quantity(self.max__dash__size).isGreaterThan(quantity('1G')) && self.__namespace__ == 'a'",
        "self.tags == ['b', 'a'] && self.steps != ['b', 'a'] && sets.contains(self.steps, ['a'])",
        "self.numbers.all(n, n > 0) && self.numbers.exists_one(n, n == 1)",
        "self.numbers.filter(n, n > 1).map(n, n * 2) == [6, 4]",
        "self.labels.all(k, v, k.size() == v.size()) && self.numbers.transformList(i, n, i + n) == [3, 2, 4]",
        "cel.bind(top, self.numbers.max(), top == 3) && self.numbers.sortBy(n, -n) == [3, 2, 1]",
        "self.numbers.sum() == 6",
        "self.missing.deep > 0 || true",
        &format!("0{} == 95", " + 1".repeat(95)),
        "type(self.at) == google.protobuf.Timestamp && type(self.ratio) == double",
        "[0, 1].exists(n, 1 / n == 1)",
        "cidr('10.0.0.0/8').containsIP('10.1.2.3') && url('https://a:80/b').getPort() == '80'",
        "ip('::1').family() == 6",
        "!format.dns1123Label().validate(self.__namespace__).hasValue()",
        "format.dns1123Label().validate(self.name).hasValue()",
        "'%s has %d'.format([self.name, self.count]) == 'café has 3' && string(self.count) == '3' && int('4') == 4",
        "'a,b'.split(',').join('-') == 'a-b' && self.steps.indexOf('b') == 1",
        "self.?count.optMap(n, n + 1).value() == 4",
    ] {
        assert_eq!(run(source), Ok(true), "{source}");
        assert_eq!(run(&format!("!({source})")), Ok(false), "{source}");
    }
}

#[test]
fn a_rule_that_cannot_be_evaluated_fails() {
    assert_eq!(run("self.missing.deep > 0"), Err(Failure::Other("no such key: missing".into())));
    for source in [
        "self.port > 1",
        "self.numbers[9] == 1",
        "1 / (self.count - 3) == 1",
        "9223372036854775807 + self.count > 0",
        "[0].all(n, 1 / n == 1)",
    ] {
        assert!(matches!(run(source), Err(Failure::Other(_))), "{source}");
    }
}

#[test]
fn runaway_rules_are_stopped() {
    let doubled =
        (0..24).fold("[x].flatten().size() > 0".to_owned(), |inner, _| format!("cel.bind(x, [x, x], {inner})"));
    for source in ["lists.range(1000000000).size() > 0", &format!("cel.bind(x, [1], {doubled})")] {
        assert_eq!(run(source), Err(Failure::TooCostly), "{source}");
    }
}

#[test]
fn mistakes_are_found_before_a_rule_runs() {
    for (source, problem) in [
        ("self.cuont > 0", "undefined field 'cuont'"),
        ("self.count == 'a'", "no matching overload for '_==_' applied to '(int, string)'"),
        ("self.count.startsWith('a')", "no matching overload"),
        ("self.numbers.all(n, n)", "no matching overload"),
        ("self.numbers.map(n, n)[0].x == 1", "does not support field selection"),
        ("self.name.startsWith(1)", "no matching overload"),
        ("self.name.matches('(')", "invalid matches argument"),
        ("other > 0", "undeclared reference to 'other'"),
        ("frob(self)", "undeclared reference to 'frob'"),
        ("Thing{a: 1} == self", "cannot construct"),
        ("self.count >", "Syntax error"),
        (&format!("{}1{}", "(".repeat(500), ")".repeat(500)), "ecursion"),
        (&format!("1{}", "+1".repeat(500)), "nested"),
    ] {
        let found = Expression::parse(source).and_then(|expression| check(&expression, &node(), false)).err().unwrap();
        assert!(found.contains(problem), "{source:.50}: {found}");
    }
}

#[test]
fn the_estimate_follows_the_bounds_of_the_schema() {
    let cost = |source| check(&Expression::parse(source).unwrap(), &node(), false).unwrap().cost;
    assert!(cost("self.tags.all(a, self.tags.all(b, a.contains(b)))") < 10_000);
    assert!(cost("self.numbers.all(n, n > 0)") < 10_000_000);
    assert!(cost("self.numbers.all(a, self.numbers.all(b, a <= b))") > 1 << 40);
}
