from ssel.method import Method


class ERM(Method):
    """Empirical risk minimisation: cross-entropy on the joined source domains, with one linear head."""

    name = "erm"
    paper = "Vapnik, Statistical Learning Theory, 1998"
