//! What happened when, above plots that share its time axis.

use super::axis::Scale;
use super::svg::{self, Canvas, MARGIN};
use super::{Plot, Text, figure};

const WIDTH: f64 = 1100.0;
const LEFT: f64 = 170.0;
const LANE_HEIGHT: f64 = 24.0;
const PLOT_HEIGHT: f64 = 120.0;
/// So that a moment can be seen, and pointed at.
const MIN_SPAN_WIDTH: f64 = 3.0;
/// A narrower span has its label only as a hint.
const MIN_LABELLED_WIDTH: f64 = 34.0;

#[derive(Clone, Debug)]
pub struct Span {
    pub from_s: f64,
    pub to_s: f64,
    pub label: String,
    /// Spans with the same number have the same colour.
    pub colour: usize,
}

#[derive(Clone, Debug)]
pub struct Lane {
    pub name: String,
    pub spans: Vec<Span>,
    /// Whether its spans also tint the plots below.
    pub shades: bool,
}

#[derive(Clone, Debug)]
pub struct Timeline {
    pub title: String,
    pub duration_s: f64,
    pub lanes: Vec<Lane>,
    /// Their x is in seconds.
    pub plots: Vec<Plot>,
}

impl Timeline {
    /// A picture that also works as a file of its own.
    pub fn svg(&self) -> String {
        let mut canvas = Canvas::new(&self.title, WIDTH);
        let x = Scale::up_to(self.duration_s, LEFT, WIDTH - 2.0 * MARGIN);
        let extent = |span: &Span| {
            let left = x.position(span.from_s);
            (left, (x.position(span.to_s) - left).max(MIN_SPAN_WIDTH))
        };
        let top = canvas.bottom + 6.0;
        if !self.lanes.is_empty() {
            canvas.bottom = top + LANE_HEIGHT * self.lanes.len() as f64;
            canvas.x_ticks(&x, top);
        }
        for (row, lane) in self.lanes.iter().enumerate() {
            let y = top + LANE_HEIGHT * row as f64;
            canvas.label(LEFT - 8.0, y + LANE_HEIGHT / 2.0, "end", &svg::clip(&lane.name, LEFT - MARGIN));
            canvas.grid_line((x.from, y + LANE_HEIGHT), (x.to, y + LANE_HEIGHT));
            for span in &lane.spans {
                let (left, width) = extent(span);
                canvas.block((left, y + 3.0), (width, LANE_HEIGHT - 6.0), svg::colour(span.colour), 1.0, &span.hint());
                if width >= MIN_LABELLED_WIDTH {
                    canvas.add(format_args!(
                        r##"<text x="{:.1}" y="{:.1}" font-size="11" fill="#fff" pointer-events="none">{}</text>"##,
                        left + 4.0,
                        y + 16.0,
                        Text(&svg::clip(&span.label, width - 4.0))
                    ));
                }
            }
        }
        for plot in &self.plots {
            canvas.heading(&plot.title);
            plot.draw(&mut canvas, &x, PLOT_HEIGHT, |canvas, top| {
                for span in self.lanes.iter().filter(|lane| lane.shades).flat_map(|lane| &lane.spans) {
                    let (left, width) = extent(span);
                    canvas.block((left, top), (width, PLOT_HEIGHT), svg::colour(span.colour), 0.1, &span.hint());
                }
            });
        }
        canvas.x_title(&x, "seconds");
        canvas.finish()
    }
}

impl Span {
    fn hint(&self) -> String {
        format!("{} ({} s to {} s)", self.label, figure(self.from_s), figure(self.to_s))
    }
}
