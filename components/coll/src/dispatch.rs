//! Offers a call on an intracommunicator to each selected component, until one takes it.

use mica_datatype::Result;

use crate::call::Call;
use crate::comm::Comm;
use crate::selection::Component;
use crate::{han, plugin, sm, tuned};

/// Like [`run`], but a short call on one host allocates nothing, whichever component takes it.
pub fn run_blocking(comm: &Comm<'_>, call: &Call<'_>) -> Result<()> {
    let engine = comm.engine;
    for component in comm.components {
        let is_taken = match component {
            Component::Sm => match sm::offer(comm, call) {
                Some(channel) => engine.block_on(sm::run(comm, channel, call))?,
                None => false,
            },
            Component::Han => match han::offer(comm, call) {
                Some(hosts) => return engine.block_on(Box::pin(han::run(comm, hosts, call))),
                None => false,
            },
            Component::Plugin(index) => engine.block_on(Box::pin(in_plugin(comm, *index, call)))?,
        };
        if is_taken {
            return Ok(());
        }
    }
    by_messages(comm, call)
}

/// Out of line, so that other calls do not pay for the stack that its requests take.
#[inline(never)]
fn by_messages(comm: &Comm<'_>, call: &Call<'_>) -> Result<()> {
    comm.engine.block_on(tuned::run(comm, call))
}

/// The futures of the components that use messages are boxed, which keeps a task small.
pub async fn run(comm: &Comm<'_>, call: &Call<'_>) -> Result<()> {
    for component in comm.components {
        match component {
            Component::Sm => {
                if let Some(channel) = sm::offer(comm, call)
                    && sm::run(comm, channel, call).await?
                {
                    return Ok(());
                }
            }
            Component::Han => {
                if let Some(hosts) = han::offer(comm, call) {
                    comm.instance.leave_queue();
                    return Box::pin(han::run(comm, hosts, call)).await;
                }
            }
            Component::Plugin(index) => {
                if Box::pin(in_plugin(comm, *index, call)).await? {
                    return Ok(());
                }
            }
        }
    }
    comm.instance.leave_queue();
    Box::pin(tuned::run(comm, call)).await
}

/// Offers the call to a plugin, and says whether that has run it.
async fn in_plugin(comm: &Comm<'_>, index: usize, call: &Call<'_>) -> Result<bool> {
    let plugin = &comm.selection.plugins[index];
    let Some(offer) = plugin::offer(comm, plugin, call)? else {
        return Ok(false);
    };
    comm.instance.leave_queue();
    plugin::run(comm, plugin, offer).await.map(|()| true)
}
