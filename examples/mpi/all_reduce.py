"""Every rank adds its number, from 1, to each element of an array."""

from array import array

from mpi4py import MPI

world = MPI.COMM_WORLD
# Large enough that ranks on one node use MPI's path for big messages, which containers tend to break.
values = array("q", [world.rank + 1]) * 1_000_000
world.Allreduce(MPI.IN_PLACE, values, op=MPI.SUM)
nodes = set(world.allgather(MPI.Get_processor_name()))
print(f"rank {world.rank} of {world.size} on {len(nodes)} nodes has the sum {set(values)}")
