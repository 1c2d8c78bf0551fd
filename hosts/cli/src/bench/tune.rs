//! `--tune-out`: finds the sizes at which this machine should change protocol.
//!
//! A threshold chooses between two protocols by a message's size. One job runs with it at the
//! bottom of its range and one with it at the top, which times both protocols at every size. The
//! best threshold is where the two curves cross.

use std::fmt::Write;

use anyhow::{Result, ensure};
use mica::Settings;
use mica_registry::{Parameter, Registry};

use super::contender::Contender;
use super::plan::{LARGEST_SIZE, Plan, Sample, parse_size, size_text};

/// The ends of the names of a btl's thresholds. Messages up to such a size take one protocol.
const THRESHOLDS: [&str; 1] = ["eager_limit"];
/// The jobs take this many turns, and the best figure counts, as a machine's speed drifts.
pub const TURNS: usize = 3;
/// A new value must save this share of one size's time, or the gain may be noise.
const LEAST_GAIN: f64 = 0.1;

/// A parameter file with the thresholds of each btl that carries one of `contenders`.
pub fn thresholds(contenders: &[Contender], settings: &Settings, plan: &Plan) -> Result<String> {
    let prefix = crate::prefix::locate()?;
    let (mut tuned, mut lines) = (Vec::new(), String::new());
    for contender in contenders {
        let parameters =
            Registry::new(&contender.applied_to(settings), Some(&prefix))?.parameters();
        let trial = contender.run(
            settings,
            &Plan {
                sizes: vec![1 << 20],
                ..plan.clone()
            },
        )?;
        let carriers = &trial.samples[0].components;
        for parameter in parameters {
            if parameter.owner.framework == "btl"
                && carriers.contains(&parameter.owner.component)
                && THRESHOLDS.contains(&parameter.declaration.name.as_str())
                && !tuned.contains(&parameter.name)
            {
                let best = size_text(best_value(&parameter, contender, settings, plan)?);
                eprintln!("{}: {best} (was {})", parameter.name, parameter.text());
                writeln!(lines, "{} = \"{best}\"", parameter.name)?;
                tuned.push(parameter.name);
            }
        }
    }
    ensure!(
        !tuned.is_empty(),
        "the chosen components have no thresholds; try --compare sm tcp"
    );
    Ok(format!(
        "# Thresholds from `mica bench --tune-out`. Use them with --tune, or as mca-params.toml.\n{lines}"
    ))
}

fn best_value(
    parameter: &Parameter,
    contender: &Contender,
    settings: &Settings,
    plan: &Plan,
) -> Result<usize> {
    let is_allowed = |size: &usize| parameter.declaration.parse(&size.to_string()).is_some();
    let sizes: Vec<usize> = (8..=20)
        .map(|power| 1 << power)
        .filter(is_allowed)
        .collect();
    let current = parse_size(&parameter.text()).unwrap_or(LARGEST_SIZE);
    let [bottom, .., top] = sizes[..] else {
        return Ok(current);
    };
    let plan = Plan {
        sizes,
        ..plan.clone()
    };

    let mut best = [bottom, top].map(|_| vec![[f64::INFINITY; 2]; plan.sizes.len()]);
    for turn in 1..=TURNS {
        for (value, best) in [bottom, top].iter().zip(&mut best) {
            let label = format!(
                "{}={}, turn {turn} of {TURNS}",
                parameter.name,
                size_text(*value)
            );
            let job = contender
                .clone()
                .with(&parameter.name, &value.to_string())
                .called(&label);
            for (best, sample) in best.iter_mut().zip(job.run(settings, &plan)?.samples) {
                let [alone, streamed] = microseconds(&sample);
                *best = [best[0].min(alone), best[1].min(streamed)];
            }
        }
    }
    let [above, up_to] = best;
    let penalty = |(above, up_to): (&[f64; 2], &[f64; 2])| {
        (up_to[0] / above[0] * up_to[1] / above[1]).ln() / 2.0
    };
    let penalties: Vec<_> = above.iter().zip(&up_to).map(penalty).collect();
    Ok(crossing(&plan.sizes, &penalties, current))
}

/// The time of a message alone, and in a stream.
fn microseconds(sample: &Sample) -> [f64; 2] {
    [
        sample.latency_us,
        sample.bytes as f64 / sample.bandwidth_mb_per_s,
    ]
}

/// The threshold with the least total penalty. A size's penalty is the logarithm of how much
/// slower it is under the threshold than over it.
fn crossing(sizes: &[usize], penalties: &[f64], current: usize) -> usize {
    let total = |threshold: usize| -> f64 {
        let under = sizes
            .iter()
            .zip(penalties)
            .filter(|(size, _)| **size <= threshold);
        under.map(|(_, penalty)| penalty).sum()
    };
    let best = sizes
        .iter()
        .copied()
        .min_by(|&a, &b| total(a).total_cmp(&total(b)));
    best.filter(|&best| total(best) + LEAST_GAIN < total(current))
        .unwrap_or(current)
}

#[cfg(test)]
mod tests {
    use super::crossing;

    const SIZES: [usize; 5] = [1, 2, 4, 8, 16];

    #[test]
    fn the_threshold_goes_where_the_curves_cross() {
        let penalties = [-0.5, -0.3, -0.2, 0.3, 0.6];
        assert_eq!(crossing(&SIZES, &penalties, 1), 4);
        assert_eq!(crossing(&SIZES, &penalties, 64), 4);
    }

    #[test]
    fn one_odd_figure_does_not_decide_it() {
        assert_eq!(crossing(&SIZES, &[-0.5, 0.1, -0.4, -0.3, 0.6], 1), 8);
    }

    #[test]
    fn a_gain_within_the_noise_changes_nothing() {
        assert_eq!(crossing(&SIZES, &[-0.5, -0.02, -0.03, 0.01, 0.02], 3), 3);
    }
}
