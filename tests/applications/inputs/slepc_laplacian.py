"""The largest eigenvalue of the second-difference matrix, which is known in closed form."""

import math

from petsc4py import PETSc
from slepc4py import SLEPc

size = 40
matrix = PETSc.Mat().createAIJ([size, size], nnz=(3, 2))
for row in range(*matrix.getOwnershipRange()):
    for column in range(max(row - 1, 0), min(row + 2, size)):
        matrix[row, column] = 2 if row == column else -1
matrix.assemble()
solver = SLEPc.EPS().create()
solver.setOperators(matrix)
solver.setProblemType(SLEPc.EPS.ProblemType.HEP)
solver.solve()
assert abs(solver.getEigenvalue(0) - (2 + 2 * math.cos(math.pi / (size + 1)))) < 1e-8
print("RIGHT")
