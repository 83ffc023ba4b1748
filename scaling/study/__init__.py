"""The record of a study: specs, results and the store on disk. Standard library only."""
