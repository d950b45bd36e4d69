//! An SVG chart with a panel for each figure that has a unit, and a peer or a baseline.

use std::iter;

use super::report::{Figure, Report, number};

const COLUMNS: usize = 2;
const COLUMN_WIDTH: usize = 440;
const LONGEST_BAR: f64 = 150.0;
const LINE: usize = 18;
/// It has a background of its own, as a page's theme need not be the browser's.
const STYLE: &str = "svg { font-size: 12px; font-family: sans-serif } .heading { font-size: 15px; font-weight: bold }
.paper { fill: #fff } text { fill: #1f2328 } line { stroke: #1f2328 } .ours { fill: #4493f8 } .other { fill: #afb8c1 }
@media (prefers-color-scheme: dark) {
.paper { fill: #0d1117 } text { fill: #e6edf3 } line { stroke: #e6edf3 } .other { fill: #656c76 }
}";

pub(super) fn draw(reports: &[(&str, Report)]) -> String {
    let (mut shapes, mut y) = (String::new(), 2 * LINE);
    for (name, report) in reports {
        let figures = Vec::from_iter(report.figures.iter().filter(|it| !it.others.is_empty() && !it.unit.is_empty()));
        if !figures.is_empty() {
            shapes += &format!("<text class='heading' x='{LINE}' y='{y}'>{name}</text>\n");
            y += LINE * 4 / 3;
        }
        for row in figures.chunks(COLUMNS) {
            for (column, figure) in row.iter().enumerate() {
                let x = LINE + column * COLUMN_WIDTH;
                shapes += &format!("<g transform='translate({x} {y})'>\n{}</g>\n", panel(figure));
            }
            y += LINE * (row.iter().map(|figure| figure.others.len()).max().unwrap_or_default() + 3);
        }
    }
    let width = LINE + COLUMNS * COLUMN_WIDTH;
    let key = "A bar is the median, and its line spans the rounds. For rates, longer is better; for the rest, shorter.";
    format!(
        "<svg xmlns='http://www.w3.org/2000/svg' width='{width}' height='{height}' viewBox='0 0 {width} {height}'>\n\
         <style>{STYLE}</style>\n<rect class='paper' width='100%' height='100%' rx='6'/>\n\
         {shapes}<text x='{LINE}' y='{y}'>{key}</text>\n</svg>\n",
        height = y + LINE,
    )
}

/// A title, and below it bars that start at zero.
fn panel(figure: &Figure) -> String {
    let others = figure.others.iter().map(|(name, value)| ("other", name.as_str(), *value));
    let bars = Vec::from_iter(iter::once(("ours", "Weir", figure.ours)).chain(others));
    let scale = LONGEST_BAR / bars.iter().map(|(.., value)| value.most).fold(f64::EPSILON, f64::max);
    let mut shapes = format!("<text>{}, in {}</text>\n", escape(figure.name.trim()), escape(&figure.unit));
    for (index, (class, name, value)) in bars.into_iter().enumerate() {
        let [median, least, most] = [value.median, value.least, value.most].map(|value| value * scale);
        let (base, label) = (LINE * (index + 1), format!("{} {}", number(value.median), escape(name)));
        let (top, middle, end) = (base - 11, base - 4, most + 6.0);
        shapes += &format!(
            "<rect class='{class}' y='{top}' width='{median:.1}' height='14'/>\
             <line x1='{least:.1}' x2='{most:.1}' y1='{middle}' y2='{middle}'/>\
             <text x='{end:.1}' y='{base}'>{label}</text>\n"
        );
    }
    shapes
}

fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;")
}

#[cfg(test)]
mod tests {
    use super::{Report, draw};

    #[test]
    fn draws_what_has_a_peer_to_scale() {
        let mut report = Report::default();
        report.figure("time", vec![1.0, 2.0, 3.0], "s");
        report.beside("time", "<R&D>", 10.0);
        report.figure("alone", 1.0, "s");
        let chart = draw(&[("first", report), ("empty", Report::default())]);
        for shown in ["width='30.0'", "x1='15.0' x2='45.0'", "width='150.0'", ">10 &lt;R&amp;D></text>"] {
            assert!(chart.contains(shown), "no {shown} in {chart}");
        }
        assert!(!chart.contains("alone") && !chart.contains("empty"), "{chart}");
    }
}
