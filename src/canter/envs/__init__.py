"""The environment contract and its adapters. Private."""
