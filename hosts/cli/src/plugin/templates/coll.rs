//! The coll `demo`: a short allreduce up a binomial tree and back down. It declines all other calls,
//! which then go to the components of lower priority.

use mica_framework::coll::prelude::*;

/// Each field is a parameter, such as `--mca coll_demo_limit 64k`.
#[derive(Params)]
pub struct Config {
    /// Longest allreduce that this component takes.
    #[param(default = "16KiB")]
    limit: Size,
}

pub struct Demo {
    limit: usize,
}

impl Coll for Demo {
    type Params = Config;

    fn open(config: &Config, _: &Host) -> Result<Self> {
        Ok(Self {
            limit: config.limit.0,
        })
    }

    /// Every rank is asked, and all must give the same answer.
    fn offers(&self, shape: &Shape) -> bool {
        shape.collective == Collective::ALLREDUCE && shape.bytes <= self.limit
    }

    async fn run(&self, call: Call<'_>) -> Result<()> {
        let Call {
            shape,
            rank,
            input,
            output,
            comm,
            op,
            ..
        } = call;
        tracing::debug!("allreduce of {} bytes", shape.bytes);
        // A rank heads the ranks up to its lowest set bit, and its parent lacks that bit.
        let span = 1 << (rank | shape.ranks.next_power_of_two()).trailing_zeros();
        let distances = (0..usize::BITS).map(|level| 1 << level);
        let children = (distances.take_while(|&distance| distance < span))
            .map(|distance| rank + distance)
            .filter(|&child| child < shape.ranks);

        let mut result = input.to_vec();
        for child in children.clone() {
            comm.receive(child, output).await?;
            // Lower ranks stay on the left, as the operation may not commute.
            op.combine(&result, output)?;
            result.copy_from_slice(output);
        }
        if rank > 0 {
            comm.send(rank - span, &result).await?;
            comm.receive(rank - span, &mut result).await?;
        }
        // A send starts when it is made, so these all go at once.
        let sends = Vec::from_iter(children.map(|child| comm.send(child, &result)));
        for send in sends {
            send.await?;
        }
        output.copy_from_slice(&result);
        Ok(())
    }
}

// The built-in `sm` has priority 50, `han` 35 and `tuned` 30.
mica_framework::export_coll!(Demo, name = "demo", priority = 60);
