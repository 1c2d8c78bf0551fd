//! `--tune-out` with `--collective`: finds the best value of each limit of that collective.
//!
//! The limits count bytes or ranks, and choose between more than two algorithms, so no two curves
//! cross at one. Each value is therefore a job over all sizes, one parameter after another.

use std::fmt::Write;

use anyhow::{Result, ensure};
use mica::Settings;
use mica_framework::Value;
use mica_registry::{Kind, Parameter, Registry};

use super::contender::Contender;
use super::plan::{Collective, Plan, size_text};
use super::tune::TURNS;

/// Parameters above this level bound resources, and choose no algorithm.
const DEEPEST_LEVEL: u8 = 5;
/// A new value must save this share of one size's time, and this share of every size's on average.
const LEAST_GAIN: (f64, f64) = (0.15, 0.02);

/// A parameter file with the limits of the components that run the plan's collective.
pub fn limits(
    contenders: &[Contender],
    settings: &Settings,
    plan: &Plan,
    collective: Collective,
) -> Result<String> {
    let [contender] = contenders else {
        anyhow::bail!("a collective is tuned for one choice at a time; give --compare only one");
    };
    let mut contender = contender.clone();
    let prefix = crate::prefix::locate()?;
    let parameters = Registry::new(&contender.applied_to(settings), Some(&prefix))?.parameters();
    // Long data may go by messages whoever takes the call, so a word tells who does.
    let word = Plan {
        sizes: vec![8],
        ..plan.clone()
    };
    let by_sm = contender.run(settings, &word)?.samples[0].components == ["coll sm"];
    let serves = |component: &str| component != "han" && (component != "sm" || by_sm);

    let mut lines = String::new();
    for parameter in parameters.iter().filter(|it| it.owner.framework == "coll") {
        let declaration = &parameter.declaration;
        if serves(&parameter.owner.component)
            && declaration.level <= DEEPEST_LEVEL
            && matches!(declaration.kind, Kind::Size | Kind::Integer)
            && Collective::of_parameter(&declaration.name).is_none_or(|it| it == collective)
        {
            let best = best_value(parameter, &contender, settings, plan)?;
            eprintln!("{}: {best} (was {})", parameter.name, parameter.text());
            writeln!(lines, "{} = \"{best}\"", parameter.name)?;
            contender = contender.with(&parameter.name, &best);
        }
    }
    ensure!(
        !lines.is_empty(),
        "the chosen components have no limits for this collective"
    );
    Ok(format!(
        "# Limits for {} ranks, from `mica bench --tune-out`. Use them with --tune, or as mca-params.toml.\n{lines}",
        plan.ranks
    ))
}

/// The values to try, the present one first.
fn values(parameter: &Parameter, plan: &Plan) -> Vec<String> {
    let others: Vec<String> = match parameter.value {
        // Such a limit is either below the job's size or not.
        Value::Integer(most) if parameter.name.ends_with("_ranks") => {
            vec![(plan.ranks - u32::from(most >= plan.ranks.into())).to_string()]
        }
        Value::Integer(now) => {
            let scaled = [
                now / 16,
                now / 4,
                now.max(1).saturating_mul(4),
                now.max(1).saturating_mul(16),
            ];
            let show = |value: i64| match parameter.declaration.kind {
                Kind::Size => size_text(value as usize),
                _ => value.to_string(),
            };
            scaled.map(show).into()
        }
        _ => Vec::new(),
    };
    let mut values = vec![parameter.text()];
    for value in others {
        if parameter.declaration.parse(&value).is_some() && !values.contains(&value) {
            values.push(value);
        }
    }
    values
}

fn best_value(
    parameter: &Parameter,
    contender: &Contender,
    settings: &Settings,
    plan: &Plan,
) -> Result<String> {
    let mut values = values(parameter, plan);
    let mut times = vec![vec![f64::INFINITY; plan.sizes.len()]; values.len()];
    for turn in 1..=TURNS {
        for (value, best) in values.iter().zip(&mut times) {
            let label = format!("{}={value}, turn {turn} of {TURNS}", parameter.name);
            let job = contender
                .clone()
                .with(&parameter.name, value)
                .called(&label);
            for (best, sample) in best.iter_mut().zip(job.run(settings, plan)?.samples) {
                *best = best.min(sample.latency_us);
            }
        }
    }
    Ok(values.swap_remove(fastest(&times)))
}

/// The value with the least geometric mean of its `times`, unless the first is as good within noise.
fn fastest(times: &[Vec<f64>]) -> usize {
    let total = |value: usize| -> f64 { times[value].iter().map(|time| time.ln()).sum() };
    let least_gain = LEAST_GAIN.0.max(LEAST_GAIN.1 * times[0].len() as f64);
    let best = (0..times.len()).min_by(|&a, &b| total(a).total_cmp(&total(b)));
    best.filter(|&best| total(best) + least_gain < total(0))
        .unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use super::fastest;

    #[test]
    fn a_value_wins_by_its_mean_and_only_by_more_than_noise() {
        assert_eq!(
            fastest(&[vec![1.0, 100.0], vec![2.0, 70.0], vec![1.0, 80.0]]),
            2
        );
        assert_eq!(fastest(&[vec![1.0, 100.0], vec![0.97, 96.0]]), 0);
    }
}
