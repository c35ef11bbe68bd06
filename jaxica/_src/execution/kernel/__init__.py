"""Compile the jaxpr of one small mixture to a single GPU kernel, in which a block of threads takes a member.

XLA launches a kernel for every few operations and passes what lies between them through device memory. Here
it stays in shared memory, and each member ends its own loops. The steps:

    translate   follows calls and loops, and applies the rules of `indexing`, `sums` and `matrices`
    values      arrays, as formulas for one element, and when to store them
    scalars     those formulas
    program     the statements that result, with their barriers and their places in memory
    mosaic      the same statements for Mosaic GPU
"""
