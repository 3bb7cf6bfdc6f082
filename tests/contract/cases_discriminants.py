from contract.case import Case

import lowdim as ld

CASES = [
    Case(ld.LDA(cv=2), "classes"),
    Case(ld.CCA(cv=2), "table"),
    Case(ld.Autoencoder(hidden_layer_sizes=(8,), max_iter=1), tolerance=1e-5),
]
