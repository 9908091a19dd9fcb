//! Regular expressions in Go's dialect, in which definitions are written.

use regex::Regex;

pub fn compile(pattern: &str) -> Result<Regex, String> {
    Regex::new(&translate(pattern)).map_err(|error| {
        // The last line says what is wrong; those above it draw the translated pattern.
        error.to_string().lines().last().unwrap_or_default().trim_start_matches("error: ").to_owned()
    })
}

/// Go's `\d`, `\w`, `\s` and `\b` are ASCII, and it takes literally some characters that are syntax here.
fn translate(pattern: &str) -> String {
    let (mut out, mut rest, mut in_class) = (String::new(), pattern, false);
    while let Some(first) = rest.chars().next() {
        let through = |end: &str| rest.find(end).map_or(rest.len(), |at| at + end.len());
        let (length, replacement) = match (first, rest[first.len_utf8()..].chars().next()) {
            ('\\', Some('Q')) => {
                let length = through(r"\E");
                (length, Some(regex::escape(rest[2..length].trim_end_matches(r"\E"))))
            }
            ('\\', Some('p' | 'P' | 'x')) if rest[2..].starts_with('{') => (through("}"), None),
            ('\\', Some(escaped)) => (1 + escaped.len_utf8(), ascii_escape(escaped).map(str::to_owned)),
            ('[', Some(':')) if in_class && is_named_class(rest) => (through(":]"), None),
            ('[' | '&' | '~', _) if in_class => (1, Some(format!("\\{first}"))),
            ('-', Some('-')) if in_class => (2, Some(if out.ends_with('[') { r"\--" } else { r"-\-" }.into())),
            ('[', _) => {
                in_class = true;
                (
                    ["[^]", "[]", "[^"].iter().find(|start| rest.starts_with(**start)).map_or(1, |start| start.len()),
                    None,
                )
            }
            (']', _) => {
                in_class = false;
                (1, None)
            }
            ('{', _) if !in_class && !is_repetition(rest) => (1, Some(r"\{".into())),
            _ => (first.len_utf8(), None),
        };
        let (piece, after) = rest.split_at(length);
        out.push_str(replacement.as_deref().unwrap_or(piece));
        rest = after;
        // After a class such as `\w`, a dash cannot make a range.
        if in_class && piece.len() == 2 && out.ends_with(":]]") && rest.starts_with('-') {
            out.push('\\');
        }
    }
    out
}

fn ascii_escape(escaped: char) -> Option<&'static str> {
    Some(match escaped {
        'd' => "[[:digit:]]",
        'D' => "[[:^digit:]]",
        'w' => "[[:word:]]",
        'W' => "[[:^word:]]",
        's' => "[[:space:]]",
        'S' => "[[:^space:]]",
        'b' => r"(?-u:\b)",
        '<' => "<",
        '>' => ">",
        _ => return None,
    })
}

/// Whether the text starts with something like `[:alpha:]`.
fn is_named_class(text: &str) -> bool {
    text[2..].trim_start_matches(|next: char| next.is_ascii_lowercase() || next == '^').starts_with(":]")
}

/// Whether the text starts with `{n}`, `{n,}` or `{n,m}`.
fn is_repetition(text: &str) -> bool {
    let counts = &text[1..];
    counts.starts_with(|first: char| first.is_ascii_digit())
        && counts.trim_start_matches(|next: char| next.is_ascii_digit() || next == ',').starts_with('}')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_mean_what_they_mean_to_go() {
        for (pattern, accepted, refused) in [
            (r"^\d+$", "42", "٤٢"),
            (r"^[\w-.]{1,253}$", "a-b.c", "é"),
            (r"^{{.*}}$", "{{x}}", "x"),
            (r"^[a[]+$", "a[", "b"),
            (r"^[]&&~]+$", "]&~", "a"),
            (r"^[+--]$", ",", "."),
            (r"^\<\Qa.b\E\>$", "<a.b>", "<axb>"),
            (r"^[[:alpha:]]\p{Greek}$", "aλ", "ab"),
        ] {
            let regex = compile(pattern).unwrap();
            assert!(regex.is_match(accepted) && !regex.is_match(refused), "{pattern}");
        }
        assert!(compile("(?=x)").unwrap_err().contains("look-around"));
    }
}
