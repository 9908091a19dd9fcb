//! Drawing. A picture carries its own style, so that it also works as a file.

use std::fmt::Display;

use super::Text;
use super::axis::Scale;

pub const INK: &str = "#1c2430";
pub const FAINT_INK: &str = "#5b6675";
pub const GRID: &str = "#e6e9ee";
/// Of a picture that stands beside another.
pub const HALF_WIDTH: f64 = 540.0;
pub const MARGIN: f64 = 16.0;
/// Nothing here can measure text. This is a little over the average of the usual fonts.
pub const CHARACTER_WIDTH: f64 = 6.8;
const LINE_HEIGHT: f64 = 18.0;
/// They differ for the colour-blind too.
const COLOURS: [&str; 8] = ["#0b6fb8", "#d9650d", "#12946f", "#b8508f", "#6b5bd0", "#a8860b", "#46a8d8", "#5b6675"];

pub fn colour(index: usize) -> &'static str {
    COLOURS[index % COLOURS.len()]
}

/// As much of `text` as fits in `width`.
pub fn clip(text: &str, width: f64) -> String {
    let room = (width / CHARACTER_WIDTH) as usize;
    if text.chars().count() <= room {
        return text.to_owned();
    }
    text.chars().take(room.saturating_sub(1)).chain(['…']).collect()
}

/// A picture that grows downwards.
pub struct Canvas {
    pub width: f64,
    /// Where the next part starts.
    pub bottom: f64,
    title: String,
    shapes: String,
}

impl Canvas {
    pub fn new(title: &str, width: f64) -> Self {
        let mut canvas = Self { width, bottom: 6.0, title: title.to_owned(), shapes: String::new() };
        canvas.heading(title);
        canvas
    }

    pub fn add(&mut self, markup: impl Display) {
        self.shapes += &markup.to_string();
    }

    pub fn heading(&mut self, text: &str) {
        let (y, text) = (self.bottom + LINE_HEIGHT, clip(text, (self.width - 2.0 * MARGIN) * 0.85));
        self.add(format_args!(
            r#"<text x="{MARGIN}" y="{y}" font-size="14" font-weight="600" fill="{INK}">{}</text>"#,
            Text(&text)
        ));
        self.bottom = y + 6.0;
    }

    /// `y` is the middle of the text, and `anchor` is `start`, `middle` or `end`.
    pub fn label(&mut self, x: f64, y: f64, anchor: &str, text: &str) {
        self.add(format_args!(r#"<text x="{x:.1}" y="{:.1}" text-anchor="{anchor}">{}</text>"#, y + 4.0, Text(text)));
    }

    pub fn grid_line(&mut self, (x1, y1): (f64, f64), (x2, y2): (f64, f64)) {
        self.add(format_args!(r#"<path d="M{x1:.1} {y1:.1}L{x2:.1} {y2:.1}" stroke="{GRID}"/>"#));
    }

    /// `hint` shows under the pointer.
    pub fn block(&mut self, (x, y): (f64, f64), (width, height): (f64, f64), fill: &str, opacity: f64, hint: &str) {
        self.add(format_args!(
            r#"<rect x="{x:.1}" y="{y:.1}" width="{width:.1}" height="{height:.1}" rx="2" fill="{fill}" opacity="{opacity}"><title>{}</title></rect>"#,
            Text(hint)
        ));
    }

    /// Each entry is a name and the attributes of its stroke.
    pub fn legend<'a>(&mut self, entries: impl IntoIterator<Item = (&'a str, String)>) {
        const SAMPLE_WIDTH: f64 = 26.0;
        let mut x = self.width;
        for (name, stroke) in entries {
            let name = clip(name, self.width - 2.0 * MARGIN - SAMPLE_WIDTH);
            let width = SAMPLE_WIDTH + name.chars().count() as f64 * CHARACTER_WIDTH + 10.0;
            if x + width > self.width {
                (x, self.bottom) = (MARGIN, self.bottom + LINE_HEIGHT);
            }
            let y = self.bottom - LINE_HEIGHT / 2.0;
            self.add(format_args!(r#"<path d="M{x:.1} {y:.1}h20" stroke-width="3" {stroke}/>"#));
            self.label(x + SAMPLE_WIDTH, y, "start", &name);
            x += width;
        }
    }

    /// Upright grid lines from `top` to the bottom, with their labels below.
    pub fn x_ticks(&mut self, scale: &Scale, top: f64) {
        for (value, name) in &scale.ticks {
            let x = scale.position(*value);
            self.grid_line((x, top), (x, self.bottom));
            self.label(x, self.bottom + 12.0, "middle", name);
        }
        self.bottom += LINE_HEIGHT + 2.0;
    }

    pub fn x_title(&mut self, scale: &Scale, title: &str) {
        self.label((scale.from + scale.to) / 2.0, self.bottom + 10.0, "middle", title);
        self.bottom += LINE_HEIGHT;
    }

    pub fn finish(self) -> String {
        let (width, height, title, shapes) = (self.width, self.bottom + 10.0, Text(&self.title), self.shapes);
        format!(
            r##"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" width="{width}" height="{height}" role="img" aria-label="{title}" font-family="system-ui, sans-serif" font-size="12" fill="{FAINT_INK}"><rect width="100%" height="100%" fill="#fff"/>{shapes}</svg>"##
        )
    }
}
