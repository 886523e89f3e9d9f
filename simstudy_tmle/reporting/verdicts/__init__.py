"""Why intervals fail, in sentences that come from rules on the stored numbers."""
