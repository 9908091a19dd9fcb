//! Lines and points on two axes.

use super::axis::Scale;
use super::svg::{self, Canvas, HALF_WIDTH, MARGIN};
use super::{Axis, Text, figure};

const LEFT: f64 = 72.0;
const HEIGHT: f64 = 210.0;
/// A line with no more points than this shows each of them.
const MAX_MARKED_POINTS: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Shape {
    Line,
    Steps,
    Points,
}

#[derive(Clone, Debug)]
pub struct Series {
    name: String,
    points: Vec<(f64, f64)>,
    shape: Shape,
    colour: Option<usize>,
    dashed: bool,
}

impl Series {
    /// The points must be in the order of x.
    pub fn line(name: &str, points: impl IntoIterator<Item = (f64, f64)>) -> Self {
        let points = points.into_iter().collect();
        Self { name: name.to_owned(), points, shape: Shape::Line, colour: None, dashed: false }
    }

    /// Each value holds until the next, as a count does.
    pub fn steps(name: &str, points: impl IntoIterator<Item = (f64, f64)>) -> Self {
        Self { shape: Shape::Steps, ..Self::line(name, points) }
    }

    pub fn points(name: &str, points: impl IntoIterator<Item = (f64, f64)>) -> Self {
        Self { shape: Shape::Points, ..Self::line(name, points) }
    }

    /// Series with the same number have the same colour. Without one, a series has the number of its place.
    pub fn colour(self, number: usize) -> Self {
        Self { colour: Some(number), ..self }
    }

    pub fn dashed(self, dashed: bool) -> Self {
        Self { dashed, ..self }
    }

    fn stroke(&self, place: usize) -> String {
        let dashes = if self.dashed { r#" stroke-dasharray="6 4""# } else { "" };
        format!(r#"stroke="{}"{dashes}"#, svg::colour(self.colour.unwrap_or(place)))
    }
}

#[derive(Clone, Debug)]
pub struct Plot {
    pub(super) title: String,
    x: Axis,
    y: Axis,
    series: Vec<Series>,
}

impl Plot {
    pub fn new(title: &str, x: Axis, y: Axis) -> Self {
        Self { title: title.to_owned(), x, y, series: Vec::new() }
    }

    pub fn with(mut self, series: Series) -> Self {
        self.series.push(series);
        self
    }

    /// A picture that also works as a file of its own.
    pub fn svg(&self) -> String {
        let mut canvas = Canvas::new(&self.title, HALF_WIDTH);
        let x = self.x.fit(self.points().map(|point| point.0), LEFT, HALF_WIDTH - 2.0 * MARGIN);
        self.draw(&mut canvas, &x, HEIGHT, |_, _| {});
        canvas.x_title(&x, &self.x.label);
        canvas.finish()
    }

    fn points(&self) -> impl Iterator<Item = (f64, f64)> {
        self.series.iter().flat_map(|series| self.shown(series))
    }

    fn shown(&self, series: &Series) -> impl Iterator<Item = (f64, f64)> {
        series.points.iter().copied().filter(|(x, y)| self.x.shows(*x) && self.y.shows(*y))
    }

    /// `backdrop` gets the top of the plotted area, and draws what lies under the series.
    pub(super) fn draw(&self, canvas: &mut Canvas, x: &Scale, height: f64, backdrop: impl Fn(&mut Canvas, f64)) {
        canvas.legend(self.series.iter().enumerate().map(|(place, series)| (&*series.name, series.stroke(place))));
        let top = canvas.bottom + 12.0;
        let y = self.y.fit(self.points().map(|point| point.1), top + height, top);
        backdrop(canvas, top);
        for (value, name) in &y.ticks {
            let level = y.position(*value);
            canvas.grid_line((x.from, level), (x.to, level));
            canvas.label(x.from - 6.0, level, "end", name);
        }
        canvas.add(format_args!(
            r#"<text transform="translate({:.1} {:.1}) rotate(-90)" text-anchor="middle">{}</text>"#,
            x.from - LEFT + MARGIN + 2.0,
            top + height / 2.0,
            Text(&svg::clip(&self.y.label, height + 20.0))
        ));
        canvas.bottom = top + height;
        canvas.x_ticks(x, top);
        for (place, series) in self.series.iter().enumerate() {
            self.draw_series(canvas, series, place, x, &y);
        }
    }

    fn draw_series(&self, canvas: &mut Canvas, series: &Series, place: usize, x: &Scale, y: &Scale) {
        let points: Vec<_> = self.shown(series).collect();
        let at = |&(across, up): &(f64, f64)| (x.position(across), y.position(up));
        if series.shape != Shape::Points && !points.is_empty() {
            let segment = |(index, (x, y)): (usize, (f64, f64))| match series.shape {
                _ if index == 0 => format!("M{x:.1} {y:.1}"),
                Shape::Steps => format!("H{x:.1}V{y:.1}"),
                _ => format!("L{x:.1} {y:.1}"),
            };
            let path: String = thin(points.iter().map(at).collect()).into_iter().enumerate().map(segment).collect();
            let (stroke, name) = (series.stroke(place), Text(&series.name));
            canvas.add(format_args!(
                r#"<path d="{path}" fill="none" stroke-width="1.8" stroke-linejoin="round" {stroke}><title>{name}</title></path>"#
            ));
        }
        if series.shape == Shape::Points || (series.shape == Shape::Line && points.len() <= MAX_MARKED_POINTS) {
            let (fill, name) = (svg::colour(series.colour.unwrap_or(place)), Text(&series.name));
            // One mark for each spot of the picture bounds its size.
            let mut taken = std::collections::BTreeSet::new();
            for point in &points {
                let ((cx, cy), value) = (at(point), figure(point.1));
                if taken.insert((cx as i32 / 2, cy as i32 / 2)) {
                    canvas.add(format_args!(
                        r#"<circle cx="{cx:.1}" cy="{cy:.1}" r="2.8" fill="{fill}"><title>{name}: {value}</title></circle>"#
                    ));
                }
            }
        }
    }
}

/// Keeps the first, lowest, highest and last point of each column of pixels: the same picture, of bounded size.
fn thin(points: Vec<(f64, f64)>) -> Vec<(f64, f64)> {
    let columns = points.chunk_by(|a, b| a.0 as i32 == b.0 as i32);
    let keep = |column: &[(f64, f64)]| {
        let by_height = |a: &usize, b: &usize| column[*a].1.total_cmp(&column[*b].1);
        let extremes = [(0..column.len()).min_by(by_height), (0..column.len()).max_by(by_height)];
        let kept: std::collections::BTreeSet<_> = extremes.into_iter().flatten().chain([0, column.len() - 1]).collect();
        kept.into_iter().map(|index| column[index]).collect::<Vec<_>>()
    };
    columns.flat_map(keep).collect()
}
