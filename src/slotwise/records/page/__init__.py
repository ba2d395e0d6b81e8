"""The dashboard, the report and plots: HTML pages that hold all that they need."""

from slotwise.records.page.html import LIVE_POLICY, error_page
from slotwise.records.page.overview import Dashboard, report_page
from slotwise.records.page.saving import Saving, Use
from slotwise.records.page.scatter import scatter_page
from slotwise.records.page.task_page import task_page
from slotwise.records.page.view import View

__all__ = [
    "LIVE_POLICY",
    "Dashboard",
    "Saving",
    "Use",
    "View",
    "error_page",
    "report_page",
    "scatter_page",
    "task_page",
]
