"""The dashboard, the report and plots: HTML pages that hold all that they need."""

from slotwise.records.page.scatter import scatter_page

__all__ = ["scatter_page"]
