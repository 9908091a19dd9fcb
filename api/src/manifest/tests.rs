use serde_json::json;

use super::*;

const CLEAN: &str = "kind: ConfigMap\ndata:\n  text: |\n    é\n    two\n";

fn problem(text: &str) -> String {
    parse(text.as_bytes()).unwrap_err().to_string()
}

#[test]
fn a_file_means_the_same_however_it_was_saved() {
    let utf16 =
        |mark: &str, bytes: fn(u16) -> [u8; 2]| format!("{mark}{CLEAN}").encode_utf16().flat_map(bytes).collect();
    let json = r#"{"kind": "ConfigMap", "data": {"text": "\u00e9\ntwo\n"}}"#;
    let cases: [(&str, Vec<u8>); 9] = [
        ("clean", CLEAN.into()),
        ("byte order mark", format!("\u{feff}{CLEAN}").into()),
        ("CRLF", CLEAN.replace('\n', "\r\n").into()),
        ("UTF-16LE", utf16("\u{feff}", u16::to_le_bytes)),
        ("UTF-16BE", utf16("\u{feff}", u16::to_be_bytes)),
        ("UTF-16 without a mark", utf16("", u16::to_le_bytes)),
        ("empty documents", format!("---\n# nothing\n---\n{CLEAN}---\n").into()),
        ("JSON with tabs", format!("\u{feff}\n\t{json}\r\n").into()),
        ("List", format!("kind: List\nitems:\n- {json}\n").into()),
    ];
    for (case, bytes) in cases {
        assert_eq!(parse(&bytes), Ok(vec![json!({"kind": "ConfigMap", "data": {"text": "é\ntwo\n"}})]), "{case}");
    }
}

#[test]
fn scalars_follow_yaml_1_1() {
    let text = "[yes, Off, yEs, 'no', 0644, 0x1F, 1_000, -7, 1e3, 1.5, 089, ~, !!str 5, 1:30, 2001-02-03, 1.2.3, -inf]";
    let want = json!([
        true,
        false,
        "yEs",
        "no",
        420,
        31,
        1000,
        -7,
        1000,
        1.5,
        89,
        null,
        "5",
        "1:30",
        "2001-02-03",
        "1.2.3",
        "-inf"
    ]);
    assert_eq!(yaml_body(text.as_bytes()).unwrap().value, want);
    assert_eq!(yaml_body(b"80: a\nb:").unwrap().value, json!({"80": "a", "b": null}));
}

#[test]
fn a_map_overrides_what_it_merges() {
    let document = yaml_body(b"a: &a {p: 1, q: 1}\nb: {p: 2, <<: [*a, {q: 3, r: 3}]}").unwrap();
    assert_eq!(document.value["b"], json!({"p": 2, "q": 1, "r": 3}));
    assert!(document.duplicates.is_empty());
}

#[test]
fn streams_and_typed_lists_yield_each_object() {
    let objects =
        parse(b"{\"kind\": \"A\"}\n{\"kind\": \"PodList\", \"apiVersion\": \"v1\", \"items\": [{}]}").unwrap();
    assert_eq!(objects, [json!({"kind": "A"}), json!({"kind": "Pod", "apiVersion": "v1"})]);
    assert_eq!(yaml_body(b"a: 1\n---\nb: 2").unwrap_err().line, 3);
    assert_eq!(json_body(b"{}\n\n{}").unwrap_err().line, 3);
}

#[test]
fn duplicate_keys_are_reported_and_refused_only_if_they_differ() {
    for document in [json_body(br#"{"a": [{"b": 1, "b": 2}]}"#), yaml_body(b"a:\n- b: 1\n  b: 2")] {
        assert_eq!(document, Ok(Document { value: json!({"a": [{"b": 2}]}), duplicates: vec!["a[0].b".into()] }));
    }
    assert_eq!(parse(b"a: 1\na: 1"), Ok(vec![json!({"a": 1})]));
    assert!(problem("a: 1\na: 2").contains("gives a twice"));
}

#[test]
fn faults_are_named_by_line() {
    for (text, start, cause) in [
        ("a:\n  b: 1\nc:\n\td: 2\n", "line 4", "tab"),
        ("a: 1\n---\njust words\n", "line 3", "must be an object"),
        ("{\n\"a\": 1\n\"b\": 2}", "line 3", "expected `,`"),
        ("a: 1\nb: {{ .Values.b }}", "line 2", "template"),
        ("a:\u{a0}1\nb: 2\n", "line 2", "line 1 has a no-break space"),
        ("{a: 1,\n b: [}", "line 2", ""),
        ("a: &a [*a]", "line 1", "alias"),
        ("a: .inf", "line 1", "infinity"),
    ] {
        let problem = problem(text);
        assert!(problem.starts_with(start) && problem.contains(cause), "{text:?}: {problem}");
    }
    assert_eq!(parse(b"a: 1\nb: caf\xe9").unwrap_err().line, 2);
}

#[test]
fn depth_and_expansion_are_bounded() {
    let nested = |levels: usize| "[".repeat(levels) + &"]".repeat(levels);
    for read in [json_body, yaml_body] {
        assert!(read(nested(MAX_DEPTH).as_bytes()).is_ok());
        assert!(read(nested(MAX_DEPTH + 1).as_bytes()).unwrap_err().problem.contains("too deeply"));
        assert!(read(nested(100_000).as_bytes()).is_err());
    }
    let level = |n: usize| format!("k{}: &k{} [{}]\n", n + 1, n + 1, format!("*k{n},").repeat(9));
    assert!(problem(&format!("k0: &k0 lol\n{}", (0..20).map(level).collect::<String>())).contains("aliases"));
    assert!(problem(&format!("a: &a {}\nb: [{}]", "x".repeat(100_000), "*a,".repeat(2000))).contains("aliases"));
    assert!(problem(&format!("a: &a {0}\nb: [[[*a]]]", nested(MAX_DEPTH - 2))).contains("too deeply"));
    assert!(json_body(format!("[{}0]", "{},".repeat(200_000)).as_bytes()).is_err());
}
