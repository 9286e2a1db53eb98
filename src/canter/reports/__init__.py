"""Tables, charts and pages that compare runs. Private."""
