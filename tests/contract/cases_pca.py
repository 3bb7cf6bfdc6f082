from contract.case import Case

import lowdim as ld

CASES = [
    Case(ld.PCA(3)),
    Case(ld.PCA(3, scale="unit", svd_solver="gram", whiten=True)),
    Case(ld.PCAOutliers(3)),
    Case(ld.ScreenedPCA(3)),
]
