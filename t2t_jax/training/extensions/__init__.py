"""Objectives from later work, which change or replace the paper's likelihood."""
