"""The minmax median-of-means (MOM) regressions.

Two players, the minimiser t and its opponent t', alternately take a descent step on the block of
rows that attains the median. A point t has p + 1 entries, the last of which is the intercept.

References:
    Lecué and Lerasle (2017), *Robust machine learning by median-of-means: theory and practice*.
    Zouhir and Durand (2022), *Introduction to robust estimation*.
"""
