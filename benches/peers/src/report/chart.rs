//! Each row's worst ratio against its target, as an SVG bar chart.

use super::{Summary, format_ratio};

const WIDTH: f64 = 760.0;
const PLOT_LEFT: f64 = 170.0;
const PLOT_WIDTH: f64 = 430.0;
const PLOT_TOP: f64 = 60.0;
const ROW_HEIGHT: f64 = 22.0;
const MET: &str = "#2b7bba";
const MISSED: &str = "#e08a1e";

/// Logarithmic, so that targets of 0.9 and 10 are both legible. The ends are powers of two.
struct Axis {
    low: i32,
    high: i32,
}

impl Axis {
    fn covering(summaries: &[Summary]) -> Self {
        let powers = summaries.iter().flat_map(|row| [row.worst.log2(), row.target.log2()]);
        Self {
            low: powers.clone().fold(-1.0, f64::min).floor() as i32,
            high: powers.fold(1.0, f64::max).ceil() as i32,
        }
    }

    fn x(&self, ratio: f64) -> f64 {
        let share = (ratio.log2() - f64::from(self.low)) / f64::from(self.high - self.low);
        (PLOT_LEFT + PLOT_WIDTH * share).round()
    }
}

pub fn render(summaries: &[Summary]) -> Option<String> {
    if summaries.is_empty() {
        return None;
    }
    let axis = Axis::covering(summaries);
    let bottom = PLOT_TOP + ROW_HEIGHT * summaries.len() as f64;
    let height = bottom + 32.0;
    let grid: String =
        (axis.low..=axis.high).map(|power| grid_line(&axis, power, bottom)).collect();
    let bars: String = (0..).zip(summaries).map(|(index, row)| bar(&axis, index, row)).collect();
    Some(format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" viewBox="0 0 {WIDTH} {height}" font-family="sans-serif" font-size="12" fill="#222">
<rect width="100%" height="100%" fill="white"/>
<text x="16" y="24" font-size="15" font-weight="bold">Speed of lockset over the fastest peer, on each row's worst shape</text>
<text x="16" y="44">A black mark is the target: <tspan fill="{MET}" font-weight="bold">met</tspan> or <tspan fill="{MISSED}" font-weight="bold">missed</tspan>. Right of 1× lockset is faster. Logarithmic scale.</text>
{grid}{bars}</svg>
"##
    ))
}

fn grid_line(axis: &Axis, power: i32, bottom: f64) -> String {
    let ratio = 2_f64.powi(power);
    let (x, label_y) = (axis.x(ratio), bottom + 18.0);
    let colour = if power == 0 { "#888" } else { "#ddd" };
    format!(
        r#"<path d="M{x} {PLOT_TOP}V{bottom}" stroke="{colour}"/>
<text x="{x}" y="{label_y}" text-anchor="middle">{ratio}×</text>
"#
    )
}

/// Bars grow from 1×, since a logarithmic axis has no zero.
fn bar(axis: &Axis, index: u32, summary: &Summary) -> String {
    let y = PLOT_TOP + ROW_HEIGHT * (f64::from(index) + 0.5);
    let (start, end, target) = (axis.x(1.0), axis.x(summary.worst), axis.x(summary.target));
    let (name_x, value_x) = (PLOT_LEFT - 12.0, PLOT_LEFT + PLOT_WIDTH + 12.0);
    let colour = if summary.met() { MET } else { MISSED };
    let (name, shape, value) = (summary.row, summary.worst_shape, format_ratio(summary.worst));
    format!(
        r#"<text x="{name_x}" y="{y}" dy="4" text-anchor="end">{name}</text>
<path d="M{start} {y}H{end}" stroke="{colour}" stroke-width="12"/>
<path d="M{target} {y}m0 -9v18" stroke="black" stroke-width="2"/>
<text x="{value_x}" y="{y}" dy="4"><tspan fill="{colour}" font-weight="bold">{value}</tspan> {shape}</text>
"#
    )
}
