from contract.case import Case

import lowdim as ld

CASES = [
    Case(ld.KMeans(3, n_init=3)),
    Case(ld.Hierarchical(3)),
    Case(ld.Hierarchical(3, linkage="ward", scale="unit")),
]
