"""The Numba kernels under fastreg: arrays and scalars in, a status out. Not a public interface."""
