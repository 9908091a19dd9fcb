//! Named quantities, as bars from left to right.

use super::svg::{self, CHARACTER_WIDTH, Canvas, HALF_WIDTH, MARGIN};
use super::{Axis, figure};

const BAR_HEIGHT: f64 = 15.0;
const GAP: f64 = 8.0;
const MAX_NAME_WIDTH: f64 = 190.0;
/// For the figure after the longest bar.
const RIGHT: f64 = 64.0;

#[derive(Clone, Debug)]
pub struct Bars {
    title: String,
    axis: Axis,
    series: Vec<String>,
    groups: Vec<(String, Vec<Option<f64>>)>,
}

impl Bars {
    /// Each group has a bar for each of `series`. A single series gets no legend.
    pub fn new(title: &str, axis: Axis, series: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { title: title.to_owned(), axis, series: series.into_iter().map(Into::into).collect(), groups: Vec::new() }
    }

    pub fn group(&mut self, name: &str, values: impl IntoIterator<Item = Option<f64>>) -> &mut Self {
        self.groups.push((name.to_owned(), values.into_iter().take(self.series.len()).collect()));
        self
    }

    pub fn is_empty(&self) -> bool {
        self.groups.is_empty()
    }

    /// A picture that also works as a file of its own.
    pub fn svg(&self) -> String {
        let mut canvas = Canvas::new(&self.title, HALF_WIDTH);
        if self.series.len() > 1 {
            let stroke = |place| format!(r#"stroke="{}""#, svg::colour(place));
            canvas.legend(self.series.iter().enumerate().map(|(place, name)| (name.as_str(), stroke(place))));
        }
        let longest = self.groups.iter().map(|(name, _)| name.chars().count()).max().unwrap_or_default();
        let left = MARGIN + ((longest + 1) as f64 * CHARACTER_WIDTH).min(MAX_NAME_WIDTH) + 6.0;
        let values = self.groups.iter().flat_map(|(_, values)| values).flatten().copied();
        let x = self.axis.fit(values, left, HALF_WIDTH - RIGHT);
        let (top, pitch) = (canvas.bottom + GAP, self.series.len() as f64 * BAR_HEIGHT + GAP);
        canvas.bottom = top + pitch * self.groups.len() as f64;
        canvas.x_ticks(&x, top);
        canvas.x_title(&x, &self.axis.label);
        for (row, (name, values)) in self.groups.iter().enumerate() {
            let start = top + pitch * row as f64;
            canvas.label(left - 6.0, start + pitch / 2.0, "end", &svg::clip(name, MAX_NAME_WIDTH));
            for (place, value) in values.iter().enumerate().filter_map(|(place, value)| Some((place, (*value)?))) {
                let (y, end) = (start + GAP / 2.0 + BAR_HEIGHT * place as f64, x.position(value));
                let (size, hint) =
                    (((end - left).max(1.0), BAR_HEIGHT - 2.0), format!("{name}, {}", self.series[place]));
                canvas.block((left, y), size, svg::colour(place), 1.0, &hint);
                canvas.label(end + 5.0, y + BAR_HEIGHT / 2.0 - 1.0, "start", &figure(value));
            }
        }
        canvas.finish()
    }
}
