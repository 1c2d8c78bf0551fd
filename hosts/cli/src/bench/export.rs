//! The results for other programs.

use anyhow::Result;

use super::plan::Series;

pub fn json(results: &[Series]) -> Result<String> {
    let document = serde_json::json!({ "version": env!("CARGO_PKG_VERSION"), "series": results });
    Ok(format!("{document:#}\n"))
}

pub fn csv(results: &[Series]) -> Result<String> {
    let mut writer = csv::Writer::from_writer(Vec::new());
    writer.write_record([
        "name",
        "bytes",
        "latency_us",
        "bandwidth_mb_per_s",
        "components",
        "protocols",
    ])?;
    for series in results {
        for sample in &series.samples {
            writer.serialize((
                &series.name,
                sample.bytes,
                sample.latency_us,
                sample.bandwidth_mb_per_s,
                sample.components.join(" "),
                sample.protocols.join(" "),
            ))?;
        }
    }
    Ok(String::from_utf8(writer.into_inner()?)?)
}
