"""Guarantees for minmax median-of-means regression.

The numbers of theorems, lemmas and definitions in this package are those of Zouhir and Durand.

References:
    Zouhir and Durand (2022), *Introduction to robust estimation*, sections 3.4 and 5.
    Lecué and Lerasle (2017), *Robust machine learning by median-of-means: theory and practice*.
"""
