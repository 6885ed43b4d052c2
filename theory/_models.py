"""The data models that the bounds assume: the values of `Bound.model`."""

ADVERSARIAL_MODEL = "Gaussian rows, adversarial contamination"
OBLIVIOUS_MODEL = "Gaussian rows, Huber's or parameter contamination"
PARAMETER_MODEL = "Gaussian rows, parameter contamination"
FIXED_ROWS_MODEL = "Gaussian rows, any outliers in rows chosen independently of the data"
FINITE_VARIANCE_MODEL = "independent rows of variance at most sigma^2, adversarial contamination"
