//! A table, for a page or for a terminal.

use std::fmt;

use super::{Text, figure};

#[derive(Clone, Debug, PartialEq)]
pub enum Cell {
    Text(String),
    /// Text that lines up on the right, as figures do.
    Number(String),
    Good(String),
    Bad(String),
}

impl Cell {
    fn parts(&self) -> (&'static str, &str) {
        match self {
            Self::Text(text) => ("", text),
            Self::Number(text) => ("number", text),
            Self::Good(text) => ("good", text),
            Self::Bad(text) => ("bad", text),
        }
    }
}

impl From<&str> for Cell {
    fn from(text: &str) -> Self {
        Self::Text(text.to_owned())
    }
}

impl From<String> for Cell {
    fn from(text: String) -> Self {
        Self::Text(text)
    }
}

impl From<f64> for Cell {
    fn from(value: f64) -> Self {
        Self::Number(figure(value))
    }
}

/// `Display` gives it as aligned plain text.
#[derive(Clone, Debug)]
pub struct Table {
    columns: Vec<String>,
    rows: Vec<Vec<Cell>>,
}

impl Table {
    pub fn new(columns: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { columns: columns.into_iter().map(Into::into).collect(), rows: Vec::new() }
    }

    /// Missing cells are empty, and those beyond the last column are left out.
    pub fn row(&mut self, cells: impl IntoIterator<Item = Cell>) -> &mut Self {
        let cells = cells.into_iter().chain(std::iter::repeat(Cell::from("")));
        self.rows.push(cells.take(self.columns.len()).collect());
        self
    }

    pub fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    /// Each title lines up as its column does.
    fn header(&self) -> Vec<Cell> {
        let is_numeric = |column: usize| self.rows.iter().any(|row| matches!(row[column], Cell::Number(_)));
        let cell = |(column, title)| if is_numeric(column) { Cell::Number(title) } else { Cell::Text(title) };
        self.columns.iter().cloned().enumerate().map(cell).collect()
    }

    pub(super) fn html(&self) -> String {
        let line = |tag: &str, cells: &[Cell]| {
            let cell = |(class, text)| format!("<{tag} class=\"{class}\">{}</{tag}>", Text(text));
            format!("<tr>{}</tr>\n", cells.iter().map(Cell::parts).map(cell).collect::<String>())
        };
        let rows: String = self.rows.iter().map(|row| line("td", row)).collect();
        format!("<div class=\"table\"><table>\n{}{rows}</table></div>", line("th", &self.header()))
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let header = self.header();
        let rows = || std::iter::once(&header).chain(&self.rows);
        let width = |column: usize| rows().map(|row| row[column].parts().1.chars().count()).max().unwrap_or_default();
        let widths: Vec<usize> = (0..header.len()).map(width).collect();
        for row in rows() {
            let cells = row.iter().zip(&widths).map(|(cell, &width)| {
                let text = cell.parts().1.replace(char::is_control, "\u{fffd}");
                if matches!(cell, Cell::Number(_)) { format!("{text:>width$}") } else { format!("{text:width$}") }
            });
            writeln!(f, "{}", cells.collect::<Vec<_>>().join("  ").trim_end())?;
        }
        Ok(())
    }
}
