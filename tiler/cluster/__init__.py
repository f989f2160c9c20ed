"""`client=`: a plan's regions, run on the workers of a Dask cluster. docs/dask.md describes it."""
