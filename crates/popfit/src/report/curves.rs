//! The losses and the accuracy of a training run, as plots.

use crate::{Explanation, RunRecord};

/// A longer run is drawn as the means of so many stretches.
const MAX_POINTS: usize = 600;
const SIZE: [f64; 2] = [560.0, 240.0];
/// For the labels, on the left and below. The other sides have half of the second.
const MARGINS: [f64; 2] = [64.0, 28.0];

/// Its name, the variable that has its colour, and its steps and values.
type Curve = (&'static str, &'static str, Vec<[f64; 2]>);

impl RunRecord {
    /// The [page](Explanation::to_html) of a step's plan, with plots of the run at its top.
    pub fn to_html(&self, plan: &Explanation, title: &str) -> String {
        let stretch = self.losses.len().div_ceil(MAX_POINTS).max(1);
        let losses = self.losses.chunks(stretch).enumerate().map(|(number, own)| {
            let step = self.resumed_steps + (number * stretch + own.len()) as u64;
            [step as f64, own.iter().copied().map(f64::from).sum::<f64>() / own.len() as f64]
        });
        let scores = |value: fn(&crate::Score) -> Option<f64>| {
            let points = self.validation.iter().filter_map(|(step, score)| {
                Some([*step as f64, value(score).filter(|own| own.is_finite())?])
            });
            ("validation", "peak", points.collect())
        };
        let plots = [
            plot("Loss", &[("training", "faint", losses.collect()), scores(|own| Some(own.loss()))]),
            plot("Accuracy", &[scores(crate::Score::accuracy)]),
        ];
        plan.page(
            title,
            &[],
            &format!(
                r#"<div id="curves" style="display: flex; flex-wrap: wrap; gap: 0 2em">{}</div>"#,
                plots.concat()
            ),
        )
    }
}

/// Nothing, if there are no points.
fn plot(title: &str, curves: &[Curve]) -> String {
    let curves = Vec::from_iter(curves.iter().filter(|(.., points)| !points.is_empty()));
    if curves.is_empty() {
        return String::new();
    }
    let ([width, height], [left, below]) = (SIZE, MARGINS);
    let [[first, last], [low, high]] = [0, 1].map(|axis| {
        let values = curves.iter().flat_map(|(.., points)| points).map(|point| point[axis]);
        values
            .fold([f64::INFINITY, f64::NEG_INFINITY], |[low, high], value| [low.min(value), high.max(value)])
    });
    let share = |value: f64, low: f64, high: f64| if high > low { (value - low) / (high - low) } else { 0.5 };
    let (right, top, bottom) = (width - below / 2.0, below / 2.0, height - below);
    let place = |&[step, value]: &[f64; 2]| {
        format!(
            "{:.1},{:.1}",
            left + share(step, first, last) * (right - left),
            bottom - share(value, low, high) * (bottom - top)
        )
    };
    let label = |x: f64, y: f64, anchor: &str, text: String| {
        format!(
            r#"<text x="{x}" y="{y}" text-anchor="{anchor}" font-size="12" style="fill: var(--faint)">{text}</text>"#
        )
    };
    let mut marks = vec![
        format!(r#"<path d="M{left},{top}V{bottom}H{right}" style="fill: none; stroke: var(--rule)"/>"#),
        label(left - 6.0, top + 4.0, "end", format!("{high:.3}")),
        label(left - 6.0, bottom + 4.0, "end", format!("{low:.3}")),
        label(left, height - 8.0, "start", format!("step {first}")),
        label(right, height - 8.0, "end", last.to_string()),
    ];
    let mut legend = String::new();
    for (name, colour, points) in curves {
        let (places, style) = (
            Vec::from_iter(points.iter().map(place)),
            format!("fill: none; stroke: var(--{colour}); stroke-linecap: round"),
        );
        marks
            .push(format!(r#"<polyline points="{}" stroke-width="1.5" style="{style}"/>"#, places.join(" ")));
        marks.extend(
            places.last().map(|end| format!(r#"<path d="M{end}h0" stroke-width="6" style="{style}"/>"#)),
        );
        legend += &format!(
            r#"<span style="color: var(--{colour})">{name} {:.4}</span>"#,
            points[points.len() - 1][1]
        );
    }
    let marks = marks.concat();
    format!(
        r#"<div><div class="bar"><h2>{title}</h2>{legend}</div><svg width="{width}" height="{height}" role="img" aria-label="{title} by step">{marks}</svg></div>"#
    )
}
