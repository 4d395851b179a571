"""The back ends behind the affinity manager: plain host memory, NUMA nodes and CUDA GPUs."""
