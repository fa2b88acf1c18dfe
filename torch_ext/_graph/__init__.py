"""CSR: its arrays, the forms that it builds when asked, and how it is stored."""
