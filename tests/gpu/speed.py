"""Times messages and allreduces of CuPy's arrays, beside what a program could do without Mica's help."""

import statistics
import time

import cupy
import cupyx
from mpi4py import MPI

world = MPI.COMM_WORLD
rank, stream = world.rank, cupy.cuda.Stream(non_blocking=True)


def microseconds(*works, rounds):
    """For each, the median of 15 batches, which take turns and last as long as their slowest rank."""
    batches = [[] for _ in works]
    for _ in range(17):
        for work, times in zip(works, batches, strict=True):
            work()  # The GPU may have to turn to another process.
            world.Barrier()
            start = time.perf_counter()
            for _ in range(rounds):
                work()
            times.append(world.allreduce(time.perf_counter() - start, MPI.MAX) / rounds * 1e6)
    return [statistics.median(times[2:]) for times in batches]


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

    plain, up, down, ping_pong, arrays = microseconds(
        copy,
        lambda: one_way(0),
        lambda: one_way(1),
        lambda: (one_way(0), one_way(1)),
        lambda: (one_way(0, out, into), one_way(1, out, into)),
        rounds=10,
    )
    ping_pong, arrays = ping_pong / 2, arrays / 2
    allreduce, by_hand = microseconds(lambda: world.Allreduce(out, into), through_host, rounds=2)
    if rank == 0:
        times = "".join(f"{it:11.1f}" for it in (plain, up, down, ping_pong, arrays, allreduce, by_hand))
        print(f"{size:9}{times}{max(up, down, ping_pong) / plain:9.2f}{allreduce / by_hand:7.2f}", flush=True)


if rank == 0:
    names = ["copy", "0 to 1", "1 to 0", "ping-pong", "of arrays", "allreduce", "by host"]
    print(cupy.cuda.runtime.getDeviceProperties(0)["name"].decode(), "; microseconds, then ratios")
    print(f"{'bytes':>9}" + "".join(f"{it:>11}" for it in names) + "  message reduce")
for size in [8, 16 << 10, 128 << 10, 1 << 20, 8 << 20, 64 << 20]:
    measure(size)
