//! A sweep as an SVG plot, with both axes logarithmic.

use crate::libraries::Family;
use crate::measure::Measurement;
use crate::rows::Sweep;
use crate::units::{bytes, round_number, time_unit};

const WIDTH: f64 = 720.0;
const HEIGHT: f64 = 420.0;
const LEFT: f64 = 80.0;
const RIGHT: f64 = WIDTH - 30.0;
const TOP: f64 = 70.0;
const BOTTOM: f64 = HEIGHT - 50.0;

/// The colours stay distinct for colour-blind readers. Later lines are drawn on top.
const STYLES: [(Family, &str, &str); 6] = [
    (Family::Floor, "#777777", r#"stroke-width="1.5" stroke-dasharray="5 4""#),
    (Family::FabricFloor, "#777777", r#"stroke-width="1.5" stroke-dasharray="5 4""#),
    (Family::Mpich, "#009e73", r#"stroke-width="1.5""#),
    (Family::OpenShmem, "#cc79a7", r#"stroke-width="1.5""#),
    (Family::OpenMpi, "#0072b2", r#"stroke-width="1.5""#),
    (Family::Ours, "#d55e00", r#"stroke-width="3""#),
];

/// A family's best value at each size: seconds, or bytes per second.
fn points(sweep: &Sweep, results: &[(usize, Measurement)], family: Family) -> Vec<(f64, f64)> {
    let point = |(size, result): &(usize, Measurement)| {
        let mut all = [&result.ours].into_iter().chain(&result.reference).chain(&result.peers);
        let (size, seconds) = (*size as f64, all.find(|it| it.family == family)?.median());
        Some((size, if sweep.shows_bandwidth { size / seconds } else { seconds }))
    };
    results.iter().filter_map(point).collect()
}

/// The values 1, 2, 5, 10, ... from just below `least` to just above `most`.
fn ticks(least: f64, most: f64) -> Vec<f64> {
    let steps: &[f64] = if most / least > 2000.0 { &[1.0] } else { &[1.0, 2.0, 5.0] };
    let all: Vec<_> =
        (-12..15).flat_map(|power| steps.iter().map(move |it| it * 10f64.powi(power))).collect();
    let first = all.iter().rposition(|it| *it < least).unwrap_or(0);
    let last = all.iter().position(|it| *it > most).unwrap_or(all.len() - 1);
    all[first..=last].to_vec()
}

fn tick_label(sweep: &Sweep, value: f64) -> String {
    let (value, unit) = match value {
        _ if !sweep.shows_bandwidth => time_unit(value),
        1e9.. => (value / 1e9, "GB/s"),
        _ => (value / 1e6, "MB/s"),
    };
    format!("{} {unit}", round_number(value))
}

fn scale(from: (f64, f64), to: (f64, f64)) -> impl Fn(f64) -> f64 {
    move |value| to.0 + (to.1 - to.0) * (value / from.0).ln() / (from.1 / from.0).ln()
}

fn text(x: f64, y: f64, anchor: &str, text: &str) -> String {
    format!(r#"<text x="{x:.1}" y="{y:.1}" text-anchor="{anchor}">{text}</text>"#)
}

/// `results` holds at least two sizes, in ascending order.
pub fn draw(sweep: &Sweep, results: &[(usize, Measurement)]) -> String {
    let lines = STYLES.map(|style| (style, points(sweep, results, style.0)));
    let lines: Vec<_> = lines.into_iter().filter(|(_, points)| !points.is_empty()).collect();
    let values = || lines.iter().flat_map(|(_, points)| points).map(|point| point.1);
    let ticks = ticks(values().fold(f64::MAX, f64::min), values().fold(0.0, f64::max));
    let x = scale((results[0].0 as f64, results[results.len() - 1].0 as f64), (LEFT, RIGHT));
    let y = scale((ticks[0], ticks[ticks.len() - 1]), (BOTTOM, TOP));

    let better = if sweep.shows_bandwidth { "higher" } else { "lower" };
    let title = format!("{} ({better} is better)", sweep.title);
    let mut svg = vec![
        format!(r#"<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{HEIGHT}""#),
        format!(r#"  viewBox="0 0 {WIDTH} {HEIGHT}" font-family="sans-serif" font-size="12">"#),
        format!("<title>{title}</title>"),
        r#"<rect width="100%" height="100%" fill="white"/>"#.into(),
        format!(r#"<text x="{LEFT}" y="26" font-size="15" font-weight="bold">{title}</text>"#),
        text((LEFT + RIGHT) / 2.0, HEIGHT - 10.0, "middle", "size of one transfer"),
    ];
    let grid = |path| format!(r##"<path d="{path}" stroke="#e4e4e4"/>"##);
    for tick in ticks {
        svg.push(grid(format!("M{LEFT} {:.1}H{RIGHT}", y(tick))));
        svg.push(text(LEFT - 8.0, y(tick) + 4.0, "end", &tick_label(sweep, tick)));
    }
    for (size, _) in results {
        svg.push(grid(format!("M{:.1} {TOP}V{BOTTOM}", x(*size as f64))));
        svg.push(text(x(*size as f64), BOTTOM + 18.0, "middle", &bytes(*size)));
    }
    for (index, ((family, colour, stroke), points)) in lines.iter().enumerate() {
        let line = |path| format!(r#"<path d="M{path}" fill="none" stroke="{colour}" {stroke}/>"#);
        let path: Vec<_> =
            points.iter().map(|it| format!("{:.1} {:.1}", x(it.0), y(it.1))).collect();
        svg.push(line(path.join("L")));
        let legend = LEFT + 122.0 * (lines.len() - 1 - index) as f64;
        svg.push(line(format!("{legend} 48h24")));
        svg.push(text(legend + 30.0, 52.0, "start", family.name()));
    }
    svg.join("\n") + "\n</svg>\n"
}
