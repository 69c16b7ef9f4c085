from ssel.method import Method


class ERM(Method):
    """Empirical risk minimisation: cross-entropy on the joined source domains, with one linear head."""

    name = "erm"
    version = 1
