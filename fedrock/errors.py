"""The errors that users meet. A message names the file, the cause and the remedy."""


class FedrockError(Exception):
    """Base of every expected failure; the command line exits with `exit_code`."""

    exit_code = 1


class UsageError(FedrockError):
    """A command, option or setting is wrong."""

    exit_code = 2


class DataError(FedrockError):
    """A data file, model, ledger or bundle is bad, and trying again will not help."""

    exit_code = 65


class Waiting(FedrockError):
    """Something has not arrived or did not answer; try again later."""

    exit_code = 75


class Refused(FedrockError):
    """A site's policy or budget forbids this."""

    exit_code = 77
