//! Draws one report a second as an SVG: the lag, both rates and the verdict.

use lockset::{Report, Verdict};

const LEFT: f64 = 64.0;
const RIGHT: f64 = 856.0;
const PHASES_TOP: f64 = 14.0;
const VERDICT_TOP: f64 = 386.0;
const BAND_HEIGHT: f64 = 26.0;

/// The picture has a background of its own, so it is legible whatever the page's is.
const HEAD: &str = r##"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 880 448" role="img" font-family="system-ui, sans-serif" font-size="13">
<title>The lag, the rates of reading and release, and the verdict, as a pipeline meets four faults</title>
<style>
.page{fill:#fff} text{fill:#1f2328} .faint{fill:#59636e} .band{fill:#eaeef2} .grid{stroke:#d8dee4}
.heading,.verdict{font-weight:600} .verdict{fill:#fff;font-size:11px} polyline{fill:none;stroke-width:2;stroke-linejoin:round}
@media (prefers-color-scheme:dark){.page{fill:#0d1117} text{fill:#e6edf3} .faint{fill:#9198a1} .band{fill:#262c36} .grid{stroke:#30363d}}
</style>
<rect class="page" width="880" height="448" rx="8"/>"##;

/// The vertical extent of a plot, and the value at its top.
#[derive(Clone, Copy)]
struct Panel {
    top: f64,
    bottom: f64,
    max: f64,
}

impl Panel {
    fn y(self, value: f64) -> f64 {
        self.bottom - value / self.max * (self.bottom - self.top)
    }
}

struct Chart<'a> {
    reports: &'a [Report<u64>],
    elements: Vec<String>,
}

/// `phases` are names, with their lengths in seconds.
pub fn draw(reports: &[Report<u64>], phases: &[(&str, usize)]) -> String {
    let mut chart = Chart { reports, elements: vec![HEAD.to_owned()] };
    let lag = |report: &Report<u64>| report.lag.map_or(0.0, |lag| lag.records as f64);
    let furthest = reports.iter().map(lag).fold(1.0, f64::max);
    let depth = Panel { top: 76.0, bottom: 206.0, max: (furthest / 1e3).ceil() * 1e3 };
    let fastest = reports.iter().map(|report| report.arrival_rate).fold(1.0, f64::max);
    let rates = Panel { top: 246.0, bottom: 350.0, max: (fastest / 40.0).ceil() * 40.0 };

    chart.phases(phases, &[depth, rates]);
    chart.axis(depth, "Records behind the source");
    chart.plot(depth, r##"stroke="#9a6be8""##, lag);
    chart.axis(rates, "Records a second");
    let (solid, dashed) = (r##"stroke="#2f81f7""##, r##"stroke="#db6d28" stroke-dasharray="6 3""##);
    chart.plot(rates, solid, |report| report.arrival_rate);
    chart.plot(rates, dashed, |report| report.release_rate);
    for (x, name, stroke) in [(RIGHT - 200.0, "read", solid), (RIGHT - 90.0, "released", dashed)] {
        let y = rates.top - 14.0;
        chart.elements.push(format!(r#"<polyline points="{x},{y} {},{y}" {stroke}/>"#, x + 24.0));
        chart.text((x + 30.0, y + 4.0), "start", "", name);
    }
    chart.verdicts();
    chart.elements.join("\n") + "\n</svg>\n"
}

impl Chart<'_> {
    fn x(&self, second: usize) -> f64 {
        let last = self.reports.len() - 1;
        LEFT + (RIGHT - LEFT) * second.min(last) as f64 / last as f64
    }

    fn text(&mut self, (x, y): (f64, f64), anchor: &str, class: &str, text: &str) {
        self.elements.push(format!(
            r#"<text x="{x:.1}" y="{y:.1}" text-anchor="{anchor}" class="{class}">{text}</text>"#
        ));
    }

    fn grid_line(&mut self, (x1, y1): (f64, f64), (x2, y2): (f64, f64)) {
        self.elements.push(format!(r#"<path class="grid" d="M{x1:.1} {y1:.1}L{x2:.1} {y2:.1}"/>"#));
    }

    /// A box from one second to another, with its label if that fits.
    fn band(
        &mut self,
        (from, to): (usize, usize),
        top: f64,
        paint: &str,
        class: &str,
        label: &str,
    ) {
        let (x, width) = (self.x(from), self.x(to) - self.x(from) - 1.0);
        self.elements.push(format!(
            r#"<rect x="{x:.1}" y="{top}" width="{width:.1}" height="{BAND_HEIGHT}" rx="3" {paint}/>"#
        ));
        if width > 6.3 * label.len() as f64 {
            self.text((x + width / 2.0, top + 17.5), "middle", class, label);
        }
    }

    fn phases(&mut self, phases: &[(&str, usize)], panels: &[Panel]) {
        self.text((LEFT - 8.0, PHASES_TOP + 17.5), "end", "heading", "Load");
        let mut from = 0;
        for &(name, seconds) in phases {
            self.band((from, from + seconds), PHASES_TOP, r#"class="band""#, "", name);
            for panel in panels {
                self.grid_line((self.x(from), panel.top), (self.x(from), panel.bottom));
            }
            from += seconds;
        }
    }

    fn axis(&mut self, panel: Panel, heading: &str) {
        self.text((LEFT, panel.top - 10.0), "start", "heading", heading);
        for value in [0.0, panel.max / 2.0, panel.max] {
            let y = panel.y(value);
            self.grid_line((LEFT, y), (RIGHT, y));
            self.text((LEFT - 8.0, y + 4.0), "end", "faint", &value.to_string());
        }
    }

    fn plot(&mut self, panel: Panel, stroke: &str, value: impl Fn(&Report<u64>) -> f64) {
        // No time has passed at the first report, so it has no rates.
        let points: Vec<_> = (self.reports.iter().enumerate().skip(1))
            .map(|(second, report)| format!("{:.1},{:.1}", self.x(second), panel.y(value(report))))
            .collect();
        self.elements.push(format!(r#"<polyline points="{}" {stroke}/>"#, points.join(" ")));
    }

    fn verdicts(&mut self) {
        self.text((LEFT, VERDICT_TOP - 8.0), "start", "heading", "Verdict");
        let mut from = 0;
        for run in self.reports.chunk_by(|a, b| a.verdict.kind() == b.verdict.kind()) {
            let (colour, label) = match &run[0].verdict {
                Verdict::Stable => ("#1a7f37", "stable".to_owned()),
                Verdict::Saturated { .. } => ("#9a6700", "saturated".to_owned()),
                Verdict::HotKey { key, .. } => ("#8250df", format!("hot key: {key}")),
                other => ("#cf222e", other.kind().replace('_', " ")),
            };
            let paint = format!(r#"fill="{colour}""#);
            self.band((from, from + run.len()), VERDICT_TOP, &paint, "verdict", &label);
            from += run.len();
        }
        for second in (0..self.reports.len()).step_by(30) {
            let at = (self.x(second), VERDICT_TOP + BAND_HEIGHT + 20.0);
            self.text(at, "middle", "faint", &format!("{second} s"));
        }
    }
}
