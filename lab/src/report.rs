//! One self-contained HTML page of text, tables and plots. It has no script and loads nothing.
//!
//! Callers give plain text and numbers, never markup: all text is escaped here.

mod axis;
mod bars;
mod plot;
mod svg;
mod table;
#[cfg(test)]
mod tests;
mod timeline;

use std::fmt::{self, Display};

pub use self::axis::{Axis, figure};
pub use self::bars::Bars;
pub use self::plot::{Plot, Series};
pub use self::table::{Cell, Table};
pub use self::timeline::{Lane, Span, Timeline};

const STYLE: &str = include_str!("report/style.css");

/// Blocks appear in the order in which they are added.
pub struct Page {
    title: String,
    body: String,
}

impl Page {
    pub fn new(title: &str) -> Self {
        Self { title: title.to_owned(), body: String::new() }
    }

    /// A banner that says how it all went.
    pub fn verdict(&mut self, passed: bool, text: &str) -> &mut Self {
        let class = if passed { "good" } else { "bad" };
        self.add(format_args!("<p class=\"verdict {class}\">{}</p>", Text(text)))
    }

    pub fn heading(&mut self, text: &str) -> &mut Self {
        self.add(format_args!("<h2>{}</h2>", Text(text)))
    }

    pub fn text(&mut self, text: &str) -> &mut Self {
        self.add(format_args!("<p>{}</p>", Text(text)))
    }

    /// A command or a log, with its line breaks.
    pub fn code(&mut self, text: &str) -> &mut Self {
        self.add(format_args!("<pre>{}</pre>", Text(text)))
    }

    /// A row of tiles, each a name and a short value.
    pub fn facts<N: AsRef<str>, V: AsRef<str>>(&mut self, facts: impl IntoIterator<Item = (N, V)>) -> &mut Self {
        let tile = |(name, value): (N, V)| {
            format!("<div><dt>{}</dt><dd>{}</dd></div>", Text(name.as_ref()), Text(value.as_ref()))
        };
        self.add(format_args!("<dl>{}</dl>", facts.into_iter().map(tile).collect::<String>()))
    }

    pub fn table(&mut self, table: &Table) -> &mut Self {
        self.add(table.html())
    }

    /// Plots that follow each other stand two abreast.
    pub fn plot(&mut self, plot: &Plot) -> &mut Self {
        self.add(format_args!("<figure>{}</figure>", plot.svg()))
    }

    pub fn bars(&mut self, bars: &Bars) -> &mut Self {
        self.add(format_args!("<figure>{}</figure>", bars.svg()))
    }

    pub fn timeline(&mut self, timeline: &Timeline) -> &mut Self {
        self.add(format_args!("<figure class=\"wide\">{}</figure>", timeline.svg()))
    }

    pub fn html(&self) -> String {
        let (title, body) = (Text(&self.title), &self.body);
        format!(
            "<!doctype html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n\
             <meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n\
             <meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; style-src 'unsafe-inline'\">\n\
             <title>{title}</title>\n<style>\n{STYLE}</style>\n<main>\n<h1>{title}</h1>\n{body}</main>\n</html>\n"
        )
    }

    fn add(&mut self, markup: impl Display) -> &mut Self {
        self.body += &format!("{markup}\n");
        self
    }
}

/// Text that stays text, in an element or a quoted attribute, of HTML or XML.
struct Text<'a>(&'a str);

impl Display for Text<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.chars().try_for_each(|character| match character {
            '&' => f.write_str("&amp;"),
            '<' => f.write_str("&lt;"),
            '>' => f.write_str("&gt;"),
            '"' => f.write_str("&quot;"),
            '\'' => f.write_str("&#39;"),
            // XML forbids most of these, even escaped.
            control if control.is_control() && !matches!(control, '\n' | '\t') => f.write_str("\u{fffd}"),
            other => fmt::Write::write_char(f, other),
        })
    }
}
