"""CuPy's and PyTorch's arrays through mpi4py, with every byte checked."""

from mpi4py import MPI  # isort: skip (first, so that CUDA is loaded after MPI_Init)

import cupy
import numpy
import torch

world = MPI.COMM_WORLD
rank, size = world.rank, world.size
after, before = (rank + 1) % size, (rank - 1) % size


def managed(host):
    with cupy.cuda.using_allocator(cupy.cuda.malloc_managed):
        return cupy.asarray(host)


# How to put an array on the GPU, and get it back.
LIBRARIES = [
    (cupy.asarray, cupy.asnumpy),
    (lambda host: torch.from_numpy(host).cuda(), lambda array: array.cpu().numpy()),
    (managed, cupy.asnumpy),
]


def values(owner, count, dtype):
    return numpy.random.default_rng([owner, count]).uniform(-1e4, 1e4, count).astype(dtype)


CALLS = {
    "Sendrecv": lambda out, into: world.Sendrecv(out, after, 0, into, before, 0),
    "Isend": lambda out, into: MPI.Request.Waitall([world.Irecv(into, before), world.Isend(out, after)]),
    "Bcast": lambda out, into: world.Bcast(into, size - 1),
    "Allreduce": lambda out, into: world.Allreduce(out, into),
    "in place": lambda out, into: world.Iallreduce(MPI.IN_PLACE, into, MPI.MAX).Wait(),
    "Reduce": lambda out, into: world.Reduce(out, into, MPI.SUM, 1),
    "Scan": lambda out, into: world.Scan(out, into),
    "Alltoall": lambda out, into: world.Alltoall(out, into),
    "Allgather": lambda out, into: world.Allgather(out[: len(out) // size], into),
    "Reduce_scatter": lambda out, into: world.Reduce_scatter_block(out, into[: len(out) // size]),
}

assert world.Get_info()["mpi_memory_alloc_kinds"] == "mpi,system,cuda"
for count, dtype in [(size, "f8"), (1001 * size, "i4"), (70_001 * size, "f8"), (1_300_003 * size, "f4")]:
    for name, call in CALLS.items():
        start = values(rank, count, dtype), values(rank + size, count, dtype)
        expected = [it.copy() for it in start]
        call(*expected)
        for put, get in LIBRARIES:
            arrays = [put(it) for it in start]
            torch.cuda.synchronize()
            call(*arrays)
            for array, host in zip(arrays, expected, strict=True):
                assert get(array).tobytes() == host.tobytes(), (name, count, dtype, type(array))
    # The next arrays then come from new allocations, some at the same addresses.
    del arrays, array
    cupy.get_default_memory_pool().free_all_blocks()
    torch.cuda.empty_cache()
if rank == 0:
    print("ok")
