# Each check runs one application on a tiny input, and succeeds if the answer is right. `run` has the helpers.
check h5py           3 'python h5py_write.py'
check netcdf         3 'python netcdf_write.py'
check petsc-gamg     3 'petsc -pc_type gamg -log_view'
check petsc-rma      3 'petsc -pc_type jacobi -sf_type window -task ghosts'
check petsc-mpiio    3 'petsc -task binary -viewer_binary_mpiio'
check hypre          3 'petsc -pc_type hypre'
check mumps          3 'petsc -ksp_type preonly -pc_type lu -pc_factor_mat_solver_type mumps'
check parmetis       3 'petsc -task partition -mat_partitioning_type parmetis'
check dolfinx        3 'python dolfinx_poisson.py cg'
check dolfinx-xdmf   3 'python dolfinx_poisson.py xdmf'
check futures-static 3 'python -m mpi4py.futures futures.py'
check futures-spawn  1 'python futures.py'
check adios2         3 'job "$APPS/adios/bin/python" adios2_io.py && has RIGHT'
check neuron         3 'job "$APPS/wheels/bin/python" neuron_ring.py && has RIGHT'
check nwchem         2 'NWCHEM_BASIS_LIBRARY=$DEBIAN/share/nwchem/libraries/ debian "$DEBIAN/bin/nwchem.mpich" nwchem.nw &&
                        has "Total SCF energy = +-74\.96363"'
check scalapack      2 'debian "$LIBS/scalapack/mpich-tests/xdlu" && has "[1-9][0-9]* tests completed and passed" &&
                        has " 0 tests completed and failed"'
check coarrays       3 'gfortran -fcoarray=lib coarray.f90 -o ring "$LIBS"/open-coarrays/mpich/lib/libcaf_mpich.so.3 \
                        -Wl,-rpath-link,"$LIBS" && debian ./ring && has RIGHT'

# Compiled by Mica's mpicc, and handed its communicator by mpi4py's wheel.
check mpi4jax        3 '"$MICA" install --prefix site && PATH=$PWD/site/bin:$PATH "$APPS/wheels/bin/pip" -q install \
                        --no-cache-dir --no-build-isolation --no-deps --target . mpi4jax &&
                        job "$APPS/wheels/bin/python" jax_sum.py && has RIGHT'

# Built for Open MPI's own ABI.
check ompi-hpcc      4 'sed "6s/^[0-9]*/100/" "$DEBIAN/share/doc/hpcc/examples/_hpccinf.txt" >hpccinf.txt &&
                        debian "$DEBIAN/bin/hpcc" && has Success=1 hpccoutf.txt'
check ompi-gromacs   2 'argon >argon.gro && LD_LIBRARY_PATH=$DEBIAN_PATH "$DEBIAN/bin/gmx" grompp -f argon.mdp -c argon.gro -p argon.top &&
                        debian "$DEBIAN/bin/gmx_mpi" mdrun -ntomp 1 && grep -m1 -A1 "LJ (SR)" md.log >energy && has "^ +-4\.1689" energy'
check ompi-mpi4py    3 'debian_python -m mpi4py.futures futures.py'
check ompi-h5py      3 'debian_python h5py_write.py'
check ompi-meep      3 'debian_python meep_cavity.py'
check ompi-slepc     3 'debian_python slepc_laplacian.py'
check ompi-superlu   3 'debian_python petsc_solve.py -ksp_type preonly -pc_type lu -pc_factor_mat_solver_type superlu_dist'
check ompi-lammps    4 'openmpi "$OPENMPI/bin/lmp" -in melt.lmp && has "^ +50 +1\.6842865 +-4\.8082494 "'
check ompi-pnetcdf   2 '(ranks=1 openmpi "$OPENMPI/bin/ncmpigen" -o a.nc grid.cdl; cp a.nc b.nc) &&
                        openmpi "$OPENMPI/bin/ncmpidiff" a.nc b.nc && has "variables of two files are the same"'
check ompi-boost     3 'openmpi_cxx boost.cpp -DNDEBUG -lboost_mpi -lboost_serialization && openmpi ./a.out && has RIGHT'
check ompi-bindings  2 'openmpi_cxx "$here/../programs/bindings.cpp" && openmpi ./a.out && has "ok on Mica"'
check ompi5-petsc    3 'job "$APPS/openmpi/bin/python" petsc_solve.py -pc_type hypre && has RIGHT'
check ompi5-h5py     3 'job "$APPS/openmpi/bin/python" h5py_write.py && has RIGHT'
