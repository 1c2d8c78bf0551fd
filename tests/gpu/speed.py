"""Times messages and allreduces of CuPy's arrays, beside what a program could do without Mica's help."""

import statistics
import time

import cupy
import cupyx
from mpi4py import MPI

world = MPI.COMM_WORLD
rank, stream = world.rank, cupy.cuda.Stream(non_blocking=True)


def microseconds(work, rounds):
    """The median of 9 batches, each as long as its slowest rank took."""
    batches = []
    for _ in range(11):
        world.Barrier()
        start = time.perf_counter()
        for _ in range(rounds):
            work()
        batches.append(world.allreduce(time.perf_counter() - start, MPI.MAX) / rounds * 1e6)
    return statistics.median(batches[2:])


def measure(size):
    out, into = (cupy.random.random(size // 4, dtype="f4") for _ in range(2))
    host = cupyx.empty_pinned(size // 4, dtype="f4")
    cupy.cuda.Device().synchronize()

    def copy():
        if rank == 0:
            into.data.copy_from_device_async(out.data, size, stream)
            stream.synchronize()

    # The buffers are described once, as mpi4py takes some microseconds to ask CuPy for one.
    source, target = ([MPI.buffer.fromaddress(it.data.ptr, size), MPI.FLOAT] for it in (out, into))

    def one_way(sender, source=source, target=target):
        if rank == sender:
            world.Send(source, 1 - sender)
        elif rank == 1 - sender:
            world.Recv(target, sender)

    def through_host():
        out.get(out=host)
        world.Allreduce(MPI.IN_PLACE, host)
        into.set(host)
        cupy.cuda.get_current_stream().synchronize()

    plain = microseconds(copy, 20)
    up, down = (microseconds(lambda sender=sender: one_way(sender), 20) for sender in (0, 1))
    ping_pong = microseconds(lambda: (one_way(0), one_way(1)), 10) / 2
    arrays = microseconds(lambda: (one_way(0, out, into), one_way(1, out, into)), 10) / 2
    allreduce, by_hand = microseconds(lambda: world.Allreduce(out, into), 3), microseconds(through_host, 3)
    if rank == 0:
        times = "".join(f"{it:11.1f}" for it in (plain, up, down, ping_pong, arrays, allreduce, by_hand))
        print(f"{size:9}{times}{max(up, down, ping_pong) / plain:9.2f}{allreduce / by_hand:7.2f}", flush=True)


if rank == 0:
    names = ["copy", "0 to 1", "1 to 0", "ping-pong", "of arrays", "allreduce", "by host"]
    print(cupy.cuda.runtime.getDeviceProperties(0)["name"].decode(), "; microseconds, then ratios")
    print(f"{'bytes':>9}" + "".join(f"{it:>11}" for it in names) + "  message reduce")
for size in [8, 16 << 10, 128 << 10, 1 << 20, 8 << 20, 64 << 20]:
    measure(size)
