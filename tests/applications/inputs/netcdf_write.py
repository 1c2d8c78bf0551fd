"""netCDF over HDF5 and over PnetCDF: each rank writes a column, and reads another's."""

import numpy as np
from mpi4py import MPI
from netCDF4 import Dataset

world = MPI.COMM_WORLD
want = np.arange(world.size * 100.0).reshape(100, world.size)
for form in "NETCDF4", "NETCDF3_64BIT_DATA":
    with Dataset(form, "w", parallel=True, comm=world, format=form) as file:
        file.createDimension("time", None)
        file.createDimension("rank", world.size)
        variable = file.createVariable("value", "f8", ("time", "rank"))
        variable.set_collective(True)
        variable[:100, world.rank] = want[:, world.rank]
    with Dataset(form, parallel=True, comm=world) as file:
        other = (world.rank + 1) % world.size
        file["value"].set_collective(True)
        assert (file["value"][:, other] == want[:, other]).all(), form
print("RIGHT")
