"""Differential privacy: noise, the accountant, the budget controller and the ledger."""
