"""The service's periodic work on its records."""

from slotwise.controller.controller import Controller
from slotwise.controller.ticker import Ticker


def schedule_chores(controller: Controller, ticker: Ticker) -> None:
    pass
