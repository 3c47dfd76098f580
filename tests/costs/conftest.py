import pytest


@pytest.fixture
def priced(ledger, model):
    """Configures prices at which each scripted reply costs a cent: 60 fresh tokens, 40 cached and 10 written."""

    def configure(**limits):
        ledger.configure(llm={"prices": {"scripted": {"input": 100, "cached": 50, "output": 200}}}, limits=limits)

    configure()
    return configure
