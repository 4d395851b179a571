"""Other libraries' formats: `pyws convert`, and the xarray engine."""
