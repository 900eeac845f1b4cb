"""Joins each Node with its Device."""
