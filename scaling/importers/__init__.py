"""Reads files that other programs and people made: timing tables, tables of training runs, and nccl-tests logs."""
