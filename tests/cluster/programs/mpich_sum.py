"""Does what examples/mpi does, with MPICH's library alone. The constants are those of its mpi.h."""

import ctypes

WORLD, INT, SUM, IN_PLACE = 0x44000000, 0x4C000405, 0x58000003, ctypes.c_void_p(-1)

mpi = ctypes.CDLL("libmpich.so.12")
mpi.MPI_Init(None, None)
rank, size = ctypes.c_int(), ctypes.c_int()
mpi.MPI_Comm_rank(WORLD, ctypes.byref(rank))
mpi.MPI_Comm_size(WORLD, ctypes.byref(size))
values = (ctypes.c_int * 1_000_000)(*[rank.value + 1] * 1_000_000)
mpi.MPI_Allreduce(IN_PLACE, values, len(values), INT, SUM, WORLD)
print(f"rank {rank.value} of {size.value} has the sum {set(values)}")
mpi.MPI_Finalize()
