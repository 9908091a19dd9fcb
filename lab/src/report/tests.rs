use super::*;

/// A page with every kind of block, with `text` wherever text can go and `points` in every plot.
fn page(text: &str, points: &[(f64, f64)]) -> String {
    let plot = |x: Axis, y: Axis| {
        let shapes = [Series::line(text, points.to_vec()), Series::steps(text, points.to_vec())];
        shapes.into_iter().fold(Plot::new(text, x, y), Plot::with).with(Series::points(text, points.to_vec()))
    };
    let mut table = Table::new([text; 4]);
    table.row([Cell::Text, Cell::Number, Cell::Good, Cell::Bad].map(|cell| cell(text.to_owned())));
    let mut bars = Bars::new(text, Axis::logarithmic(text), [text, text]);
    bars.group(text, points.iter().map(|point| Some(point.1)));
    let span = |&(from_s, to_s): &(f64, f64)| Span { from_s, to_s, label: text.to_owned(), colour: 9 };
    let timeline = Timeline {
        title: text.to_owned(),
        duration_s: points.last().map_or(0.0, |point| point.1),
        lanes: vec![Lane { name: text.to_owned(), spans: points.iter().take(9).map(span).collect(), shades: true }],
        plots: vec![plot(Axis::linear(text), Axis::linear(text))],
    };
    let mut page = Page::new(text);
    page.verdict(false, text).heading(text).text(text).code(text).facts([(text, text)]).table(&table);
    page.plot(&plot(Axis::linear(text).ticks([(0.0, text), (1.0, text)]), Axis::logarithmic(text)));
    page.bars(&bars).timeline(&timeline).html()
}

#[test]
fn text_never_becomes_markup() {
    let points = [(0.0, 1.0), (1.0, 2.0)];
    let (plain, hostile) = (page("plain", &points), page("<b a='\"&\u{1b}>", &points));
    for markup in ['<', '>', '"', '\'', '\u{1b}'] {
        assert_eq!(hostile.matches(markup).count(), plain.matches(markup).count(), "{markup:?}");
    }
    assert!(hostile.contains("<h2>&lt;b a=&#39;&quot;&amp;\u{fffd}&gt;</h2>"));
}

#[test]
fn any_numbers_can_be_drawn() {
    let odd = [(f64::NAN, 1.0), (1.0, f64::INFINITY), (2.0, -3.0), (3.0, f64::NAN)];
    for points in [&[][..], &[(0.0, 0.0)], &[(5.0, 5.0), (5.0, 5.0)], &[(1e-30, 1e-30), (1e30, 1e30)], &odd] {
        let html = page("plain", points);
        assert!(!html.contains("NaN") && !html.contains("inf"), "{points:?}");
    }
}

#[test]
fn a_long_line_is_thinned_and_keeps_its_peak() {
    let svg = |peak: f64| {
        let points = (0..100_000).map(|x| (f64::from(x), if x == 54_321 { peak } else { f64::from(x % 7) }));
        Plot::new("", Axis::linear(""), Axis::linear("").ticks([(0.0, "0"), (100.0, "100")]))
            .with(Series::line("", points))
            .svg()
    };
    assert!(svg(100.0).len() < 40_000);
    assert_ne!(svg(100.0), svg(90.0));
}

#[test]
fn figures_have_three_digits_and_commas() {
    for (value, want) in
        [(0.0, "0"), (0.012345, "0.0123"), (1.5, "1.5"), (99.96, "100"), (-1234.5, "-1,234"), (2e6, "2,000,000")]
    {
        assert_eq!(figure(value), want);
    }
}

#[test]
fn a_table_lines_up_in_a_terminal_and_sends_it_no_commands() {
    let mut table = Table::new(["name", "ms"]);
    table.row(["a\u{1b}[2J".into(), 1234.0.into()]).row(["b".into()]);
    assert_eq!(table.to_string(), "name      ms\na\u{fffd}[2J  1,234\nb\n");
}
